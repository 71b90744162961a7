"""The life of a caller's lease: its time limits, its heartbeat, and clearing its slot at the end.

A runner's lease needs none of this. It ends with its runner.
"""

from hostler.core.accounting import capacity, mutations
from hostler.core.actions import ClearSlot, PingGuest
from hostler.core.lifecycle import draining
from hostler.core.model.ids import spell
from hostler.core.model.reasons import Message, Reason
from hostler.core.model.records import ASLEEP, Ending, Lease, LeaseState, Machine, MachineState
from hostler.core.model.state import State
from hostler.core.model.structures import Wake
from hostler.core.model.transitions import Trigger

CLEAR_TIMEOUT = 60.0
PING_TIMEOUT = 35.0  # the hub reports a loss sooner: within 5 s, or 30 s for a slow guest


def review(state: State, lease: Lease) -> None:
    """Give a caller's lease its next move."""
    stage = lease.state
    if stage is LeaseState.ENDED:
        return
    if stage is LeaseState.RELEASING:
        _releasing(state, lease, state.machines[lease.machine])
    elif _overdue(state, lease, max(lease.renewed_at, state.interrupted_at), lease.ttl):
        give_up(state, lease, Reason.NOT_RENEWED(ttl=lease.ttl), Ending.EXPIRED)
    elif stage is LeaseState.RESERVED or stage is LeaseState.WAITING:
        _waiting(state, lease)
    elif lease.ending is None:
        _on_machine(state, lease, state.machines[lease.machine])


def expire_wait(state: State, lease: Lease) -> None:
    """End a wait whose time is up.

    This runs after the place pass, so that a time-out of zero still gets a free slot.
    """
    if lease.state is LeaseState.WAITING and _overdue(state, lease, lease.asked_at, lease.timeout):
        give_up(state, lease, Reason.ACQUIRE_TIMEOUT(timeout=lease.timeout), Ending.TIMED_OUT)


def _overdue(state: State, lease: Lease, since: float, limit: float) -> bool:
    return not state.wait_until(state.deadline(since, limit), Wake.LEASE, lease.id)


def _waiting(state: State, lease: Lease) -> None:
    if not state.pool_of(lease).configured:
        give_up(state, lease, Reason.POOL_REMOVED(), Ending.LOST)
    elif state.pool_of(lease).spec.repos:
        give_up(state, lease, Reason.POOL_FENCED(), Ending.LOST)
    elif lease.state is LeaseState.WAITING and _overdue(
        state, lease, lease.asked_at, lease.timeout
    ):
        state.expiring[lease] = None


def _on_machine(state: State, lease: Lease, machine: Machine) -> None:
    """Resume a held lease, confirm it by a heartbeat, or end it at its time limit."""
    limit = state.pool_of(lease).spec.lease_time_limit
    if lease.state is LeaseState.SUSPENDED:
        if lease.waking and machine.state not in ASLEEP:
            lease.waking = False
            mutations.move_lease(state, lease, Trigger.RESUME, Reason.RESUMED())
    elif not lease.confirmed:
        if machine.silent or (
            not lease.answered and _overdue(state, lease, lease.since, PING_TIMEOUT)
        ):
            machine.connected, machine.silent = False, True
            machine.disconnected_since = max(machine.disconnected_since, lease.since)
            draining.requeue(state, lease, Reason.HEARTBEAT_MISSED(machine=machine.id))
            mutations.touch_machine(state, machine)
        elif machine.state is not MachineState.READY or not capacity.is_healthy(state, machine):
            draining.requeue(state, lease, Reason.UNFIT_IN_HEARTBEAT(machine=machine.id))
        elif lease.answered:
            lease.confirmed, machine.health_failures = True, 0
            state.save(lease)
            state.save(machine)
        elif not lease.command_sent:
            lease.command_sent = True
            state.act(PingGuest("heartbeat", machine.id))
    elif state.pool_of(lease).configured and _overdue(state, lease, lease.since, limit):
        draining.drain(state, machine, Reason.LEASE_TIME_LIMIT())
        give_up(state, lease, Reason.HELD_TOO_LONG(limit=limit), Ending.EXPIRED)


def needs_clearing(state: State, machine: Machine, leaving: int) -> bool:
    """Whether the machine outlives the `leaving` leases, so their processes must be ended."""
    if len(state.leases_on[machine.id]) > leaving:
        return True
    used_up = machine.max_uses and machine.uses >= machine.max_uses
    return not used_up and machine.state is not MachineState.DRAINING


def give_up(state: State, lease: Lease, reason: Message, ending: Ending) -> None:
    """End a lease, after its slot has been cleared if the machine will be used again."""
    on_machine = lease.state is LeaseState.HELD or lease.state is LeaseState.SUSPENDED
    if not on_machine or lease.ending is not None or not lease.confirmed:
        mutations.end_lease(state, lease, reason, ending, used=lease.confirmed)
        return
    machine = state.machines[lease.machine]
    if needs_clearing(state, machine, 1):
        lease.outcome = ending
        mutations.move_lease(state, lease, Trigger.RELEASE, reason)
        return
    mutations.end_lease(state, lease, reason, ending)
    if machine.state in ASLEEP:
        draining.drain(state, machine, Reason.SUSPENDED_LEASE_ENDED())


def keep_for_clearing(state: State, lease: Lease, machine: Machine, slot: int) -> None:
    """Hold the slot that `lease` has just left, until its processes there are ended."""
    sequence, now = state.ids.serial(), state.now
    reason = Reason.LEFT_SLOT(lease=lease.id)
    holder = Lease(
        "l" + spell(sequence),
        lease.pool,
        LeaseState.RELEASING,
        since=now,
        reason=reason,
        created_at=now,
        sequence=sequence,
        shape=lease.shape,
    )
    holder.machine, holder.slot, holder.tenancy = machine.id, slot, lease.directory
    lease.tenancy = holder.id  # it may come back to this machine while that is being cleared
    mutations.add_lease(state, holder)


def _releasing(state: State, lease: Lease, machine: Machine) -> None:
    """Have the guest clear the slot. If it cannot, the machine is drained."""
    if machine.state in ASLEEP:
        return  # it is being woken for this
    # A silent guest gets the whole time too, since removing a job's files can be what slows it.
    if _overdue(state, lease, lease.since, CLEAR_TIMEOUT):
        draining.drain(state, machine, Reason.SLOT_STUCK())
        mutations.end_lease(state, lease, Reason.SLOT_NOT_CLEARED(), lease.outcome)
    elif not lease.command_sent:
        lease.command_sent = True
        state.act(ClearSlot(lease.reason, machine.id, lease.slot, lease.id, lease.directory))
