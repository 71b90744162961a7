"""A caller's lease: its deadlines, its heartbeat, and clearing its slot."""

from hostler.core.accounting import capacity, mutations
from hostler.core.actions import ClearSlot, PingGuest
from hostler.core.lifecycle import draining
from hostler.core.model.ids import spell
from hostler.core.model.records import Ending, Lease, LeaseState, Machine, MachineState
from hostler.core.model.state import State

CLEAR_TIMEOUT = 60.0
PING_TIMEOUT = 10.0


def review(state: State, lease: Lease) -> None:
    stage = lease.state
    if stage is LeaseState.ENDED:
        return
    if stage is LeaseState.RELEASING:
        _releasing(state, lease, state.machines[lease.machine])
    elif _overdue(state, lease, max(lease.renewed_at, state.interrupted_at), lease.ttl):
        give_up(state, lease, f"its caller did not renew it for {lease.ttl:g} s", Ending.EXPIRED)
    elif stage is LeaseState.RESERVED or stage is LeaseState.WAITING:
        _waiting(state, lease)
    elif lease.ending is None:
        _on_machine(state, lease, state.machines[lease.machine])


def expire_wait(state: State, lease: Lease) -> None:
    """Called once placing has had its chance, so that a time-out of zero still gets a free slot."""
    if lease.state is LeaseState.WAITING and _overdue(state, lease, lease.asked_at, lease.timeout):
        give_up(state, lease, f"no slot within {lease.timeout:g} s", Ending.TIMED_OUT)


def _overdue(state: State, lease: Lease, since: float, limit: float) -> bool:
    return not state.wait_until(state.deadline(since, limit), "lease", lease.id)


def _waiting(state: State, lease: Lease) -> None:
    if not state.pools[lease.pool].configured:
        give_up(state, lease, "its pool has left the config", Ending.LOST)
    elif state.pools[lease.pool].spec.repos:
        give_up(state, lease, "its pool now serves only some repositories' jobs", Ending.LOST)
    elif lease.state is LeaseState.WAITING and _overdue(
        state, lease, lease.asked_at, lease.timeout
    ):
        state.expiring[lease] = None


def _on_machine(state: State, lease: Lease, machine: Machine) -> None:
    limit = state.pools[lease.pool].spec.longest_job
    if lease.state is LeaseState.SUSPENDED:
        if lease.waking and machine.state not in draining.ASLEEP:
            lease.waking = False
            mutations.move_lease(state, lease, LeaseState.HELD, "resumed")
    elif not lease.confirmed:
        if machine.silent or (
            not lease.answered and _overdue(state, lease, lease.since, PING_TIMEOUT)
        ):
            machine.heard, machine.silent = False, True
            machine.unheard_since = max(machine.unheard_since, lease.since)
            draining.requeue(state, lease, f"{machine.id} did not answer its heartbeat")
            mutations.touch_machine(state, machine)
        elif machine.state is not MachineState.READY or not capacity.is_healthy(state, machine):
            draining.requeue(state, lease, f"{machine.id} became unfit during its heartbeat")
        elif lease.answered:
            lease.confirmed, machine.health_failures = True, 0
            state.save(lease)
            state.save(machine)
        elif not lease.commanded:
            lease.commanded = True
            state.act(PingGuest("heartbeat", machine.id))
    elif state.pools[lease.pool].configured and _overdue(state, lease, lease.since, limit):
        draining.drain(state, machine, "a lease on it passed max_job_time")
        give_up(state, lease, f"held past max_job_time ({limit:.10g} s)", Ending.EXPIRED)


def needs_clearing(state: State, machine: Machine, leaving: int) -> bool:
    """Whether the machine outlives the `leaving` leases, so their processes must be ended."""
    if len(state.tenants[machine.id]) > leaving:
        return True
    used_up = machine.max_uses and machine.uses >= machine.max_uses
    return not used_up and machine.state is not MachineState.DRAINING


def give_up(state: State, lease: Lease, reason: str, ending: Ending) -> None:
    on_machine = lease.state is LeaseState.HELD or lease.state is LeaseState.SUSPENDED
    if not on_machine or lease.ending is not None or not lease.confirmed:
        mutations.end_lease(state, lease, reason, ending, used=lease.confirmed)
        return
    machine = state.machines[lease.machine]
    if needs_clearing(state, machine, 1):
        lease.outcome = ending
        mutations.move_lease(state, lease, LeaseState.RELEASING, reason)
        return
    mutations.end_lease(state, lease, reason, ending)
    if machine.state in draining.ASLEEP:
        draining.drain(state, machine, "its suspended lease has ended")


def keep_for_clearing(state: State, lease: Lease, machine: Machine, slot: int) -> None:
    """Hold the slot that `lease` has just left, until what it ran there has been ended."""
    place, now = state.ids.serial(), state.now
    reason = f"the slot that {lease.id} gave up"
    holder = Lease("l" + spell(place), lease.pool, LeaseState.RELEASING, now, reason, now, place)
    holder.machine, holder.slot, holder.tenancy = machine.id, slot, lease.directory
    lease.tenancy = holder.id  # it may come back to this machine while that is being cleared
    mutations.add_lease(state, holder)


def _releasing(state: State, lease: Lease, machine: Machine) -> None:
    if machine.state in draining.ASLEEP:
        return  # it is being woken for this
    if machine.silent or _overdue(state, lease, lease.since, CLEAR_TIMEOUT):
        draining.drain(state, machine, "a slot on it could not be cleared")
        mutations.end_lease(state, lease, "its slot could not be cleared", lease.outcome)
    elif not lease.commanded:
        lease.commanded = True
        state.act(ClearSlot(lease.reason, machine.id, lease.slot, lease.id, lease.directory))
