"""The next move of a machine: its calls to the provider, and the deadline of each state.

A machine is drained here when it is used up, has failed, has drifted or has expired. One that is
merely idle is deleted by `scaling/scale_down.py`. A used-up one may go to `rebuilds.py` instead.
"""

from hostler.core.accounting import backoff, capacity, caps, mutations
from hostler.core.actions import (
    CreateMachine,
    DeleteMachine,
    MachineCall,
    PingGuest,
    ReadMachine,
    ResumeMachine,
    SuspendMachine,
)
from hostler.core.lifecycle import draining, drift, oom_kills, rebuilds
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.reasons import Message, Reason
from hostler.core.model.records import Decision, LeaseState, Machine, MachineState, RunnerState
from hostler.core.model.state import PoolMode, State
from hostler.core.model.structures import Wake
from hostler.core.model.transitions import Trigger

RECONNECT_TIMEOUT = 15.0  # for a guest's first call after our restart
SILENCE_LIMIT = 60.0
DELETE_TIMEOUT = 600.0  # then an accepted delete is sent again


def review(state: State, machine: Machine) -> None:
    """Give a machine its next move."""
    stage = machine.state
    if stage is MachineState.GONE:
        return
    if machine.sent_at is None:
        _unsent(state, machine)
        return
    if machine.confirmed_at is None and not machine.calling and not machine.needs_refresh:
        horizon = state.providers[machine.provider].spec.horizon
        machine.needs_refresh = not _before(state, machine, machine.uncertain_since + horizon)
    if machine.needs_refresh and not _changing_power(machine) and _may_call(state, machine):
        _call(state, machine, ReadMachine("confirm by id", machine.provider, machine.as_ref()))
    if machine.ping_due:
        machine.ping_due = False
        state.act(PingGuest("its provider denies it", machine.id))
    if machine.calls_home and not machine.connected and machine.ready_at is not None:
        _disconnected(state, machine)
    STAGES[machine.state](state, machine)


def _changing_power(machine: Machine) -> bool:
    """Whether a suspend or resume is due. It goes before reads, whose failures would count."""
    resuming = machine.state is MachineState.RESUMING and not machine.resume_accepted
    return resuming or machine.state is MachineState.SUSPENDING


def _unsent(state: State, machine: Machine) -> None:
    """Send a machine's create, or drop the machine if it is no longer needed or allowed.

    A machine with no guest boots with its runner's credentials, so it waits for the registration.
    """
    forge, runner_ref = "", None
    tenants = state.leases_on[machine.id]
    if not tenants and (machine.state is MachineState.DRAINING or not machine.calls_home):
        mutations.move_machine(state, machine, Trigger.NOT_CREATED, Reason.NOT_NEEDED())
        return
    if not machine.calls_home:
        runner = state.runner_of[tenants[0].id]
        if runner.state is not RunnerState.STARTING:
            return
        forge, runner_ref, machine.only_runner = runner.forge, runner.as_ref(), runner
    if capacity.over_cap(state, machine):
        reason = Reason.CAP_LOWERED()
        draining.evict(state, machine, reason)
        mutations.move_machine(state, machine, Trigger.NOT_CREATED, reason)
        return
    pool = state.pool_of(machine)
    sizes = caps.sizes_to_try(state, pool, machine) if machine.shape else ()
    if machine.shape and not sizes:
        reason = Reason.SHAPE_REFUSED()
        draining.evict(state, machine, reason)
        mutations.move_machine(state, machine, Trigger.NOT_CREATED, reason)
        return
    machine.sent_at = state.now
    state.save(machine)
    mutations.touch_machine(state, machine)
    steady = pool.root.memory.steady_until > state.now
    ref = machine.as_ref()
    _call(
        state,
        machine,
        CreateMachine(
            machine.reason, machine.provider, ref, forge, runner_ref, steady, sizes, pool.image
        ),
    )


def _booting(state: State, machine: Machine) -> None:
    """Give up a machine whose guest does not connect within `boot_timeout`."""
    # Where no guest reports, the runner's deadline is the machine's.
    if not machine.calls_home:
        return
    if reason := _unwanted(state, machine):
        draining.drain(state, machine, reason)
    elif _overdue(state, machine):
        timeout = state.pool_of(machine).spec.boot_timeout
        draining.fail(state, machine, Reason.BOOT_TIMEOUT(timeout=timeout))


def _disconnected(state: State, machine: Machine) -> None:
    """Stop counting on a machine whose guest is out of touch, and fail it if that lasts."""
    if machine.state is not MachineState.READY and machine.state is not MachineState.DRAINING:
        return
    if not machine.silent and not _before(
        state, machine, machine.disconnected_since + RECONNECT_TIMEOUT
    ):
        machine.silent = machine.needs_refresh = True
        mutations.touch_machine(state, machine)
    if machine.silent and not _before(state, machine, machine.disconnected_since + SILENCE_LIMIT):
        draining.fail(state, machine, Reason.GUEST_SILENT(seconds=SILENCE_LIMIT))


def _ready(state: State, machine: Machine) -> None:
    """Drain a ready machine that should get no more leases, or suspend it with its leases."""
    tenants = state.leases_on[machine.id]
    if not tenants and machine.max_uses and machine.uses >= machine.max_uses:
        used_up = Reason.USED_UP(uses=machine.uses, max_uses=machine.max_uses)
        if not rebuilds.is_worthwhile(state, machine):
            draining.drain(state, machine, used_up)
        elif not (machine.calling or _awaits_verdict(state, machine)):
            rebuilds.rebuild(state, machine, used_up)
    elif not tenants and (machine.health_failures >= state.pool_of(machine).spec.failure_threshold):
        draining.fail(state, machine, Reason.UNHEALTHY(failures=machine.health_failures))
    elif reason := _reason_to_drain(state, machine):
        draining.drain(state, machine, reason)
    elif tenants and _can_sleep(state, machine):
        mutations.move_machine(state, machine, Trigger.SUSPEND, Reason.LEASES_SUSPENDED())


def _can_sleep(state: State, machine: Machine) -> bool:
    return state.providers[machine.provider].spec.can_suspend and all(
        lease.state is LeaseState.SUSPENDED and not lease.waking
        for lease in state.leases_on[machine.id].values()
    )


def _unwanted(state: State, machine: Machine) -> Message | None:
    """Return why the machine's whole pool is going, if it is."""
    pool = state.pool_of(machine)
    if not pool.configured:
        return Reason.SHAPE_REFUSED() if pool.root.configured else Reason.POOL_REMOVED()
    if pool.mode is PoolMode.DRAINING:
        return Reason.POOL_DRAINED()
    if state.stopping and pool.spec.delete_on_shutdown:
        return Reason.SHUTDOWN()
    return None


def _reason_to_drain(state: State, machine: Machine) -> Message | None:
    """Return why a sound machine must go: its pool is going, or it drifted or expired."""
    if reason := _unwanted(state, machine) or drift.reason_to_replace(state, machine):
        return reason
    spec = state.pool_of(machine).spec
    if not _before(state, machine, machine.created_at + spec.max_age):
        return Reason.EXPIRED(max_age=spec.max_age)
    return None


def _suspending(state: State, machine: Machine) -> None:
    if _overdue(state, machine) or _keeps_failing(machine):
        message = Reason.CANNOT_SUSPEND(provider=machine.provider, pool=machine.subpool)
        backoff.fail(state, ProblemKind.SUSPEND(machine.subpool), message, machine.created_at)
        draining.drain(state, machine, Reason.SUSPEND_FAILED(), warning=True)
    elif _may_call(state, machine):
        _call(state, machine, SuspendMachine(machine.reason, machine.provider, machine.as_ref()))


def _suspended(state: State, machine: Machine) -> None:
    if not state.leases_on[machine.id]:
        if reason := _reason_to_drain(state, machine):
            draining.drain(state, machine, reason)
    elif not _can_sleep(state, machine):
        resume(state, machine, Reason.LEASE_WANTED_AGAIN())


def resume(state: State, machine: Machine, reason: Message) -> None:
    machine.power, machine.connected, machine.silent = None, False, False
    mutations.move_machine(state, machine, Trigger.RESUME, reason)


def _resuming(state: State, machine: Machine) -> None:
    if _overdue(state, machine) or (_keeps_failing(machine) and not machine.resume_accepted):
        draining.drain(state, machine, Reason.RESUME_FAILED(), warning=True)
    elif not machine.resume_accepted and _may_call(state, machine):
        _call(state, machine, ResumeMachine(machine.reason, machine.provider, machine.as_ref()))


def _draining(state: State, machine: Machine) -> None:
    """Delete a draining machine once it is empty, unless it is kept for inspection."""
    # A delete that overtook an unsettled create would leave a machine behind.
    if state.leases_on[machine.id] or machine.confirmed_at is None:
        return
    limit = state.pool_of(machine).spec.lease_time_limit
    if machine.unknown_runners and _before(state, machine, machine.since + limit):
        return
    if _awaits_verdict(state, machine):
        return
    if not (machine.failed and _kept_for_inspection(state, machine)):
        mutations.move_machine(state, machine, Trigger.EMPTIED, machine.reason)


def _awaits_verdict(state: State, machine: Machine) -> bool:
    """Whether the machine stays until the forge says how its last job has ended."""
    emptied_at = max(machine.since, machine.idle_since)
    return bool(machine.judged_by) and _before(
        state, machine, emptied_at + oom_kills.VERDICT_TIMEOUT
    )


def _kept_for_inspection(state: State, machine: Machine) -> bool:
    """Whether a failed machine stays for now, under `keep_failed` and `max_kept`."""
    pool = state.pool_of(machine)
    spec = pool.spec
    if not spec.keep_failed or pool.mode is PoolMode.DRAINING:
        return False
    if state.stopping and spec.delete_on_shutdown:
        return False
    if machine.kept_until is None:
        if sum(len(each.kept) for each in pool.root.with_subpools) >= spec.max_kept:
            return False
        machine.kept_until = state.now + spec.keep_failed
        state.save(machine)
        capacity.recount(state, machine)
        message = Reason.KEPT_FOR_INSPECTION(machine.reason, seconds=spec.keep_failed)
        state.decisions.append(
            Decision(state.now, "machine.kept", message, machine.pool, machine.id)
        )
    return _before(state, machine, machine.kept_until)


def _deleting(state: State, machine: Machine) -> None:
    """Send the delete, and send it again if the machine is still there long afterwards."""
    accepted = machine.delete_accepted_at
    if accepted is not None and _before(state, machine, state.deadline(accepted, DELETE_TIMEOUT)):
        return
    if _may_call(state, machine):
        call = DeleteMachine(machine.reason, machine.provider, machine.as_ref(), machine.failed)
        _call(state, machine, call)


STAGES = {
    MachineState.CREATING: _booting,
    MachineState.BOOTING: _booting,
    MachineState.READY: _ready,
    MachineState.SUSPENDING: _suspending,
    MachineState.SUSPENDED: _suspended,
    MachineState.RESUMING: _resuming,
    MachineState.DRAINING: _draining,
    MachineState.DELETING: _deleting,
}


def _before(state: State, machine: Machine, at: float) -> bool:
    """Whether `at` is still ahead. If so, the machine is reviewed again then."""
    return state.wait_until(at, Wake.MACHINE, machine.id)


def _overdue(state: State, machine: Machine) -> bool:
    timeout = state.pool_of(machine).spec.boot_timeout
    since = max(machine.since, machine.throttled_until, machine.unplaced_at)
    return not _before(state, machine, state.deadline(since, timeout))


def _keeps_failing(machine: Machine) -> bool:
    """Whether three calls in a row have failed, and the last was not only throttled.

    Throttling says nothing about the machine, and must not cost callers their suspended files.
    """
    return machine.call_failures >= 3 and machine.throttled_until < machine.next_call_at


def _may_call(state: State, machine: Machine) -> bool:
    return not machine.calling and not _before(state, machine, machine.next_call_at)


def _call(state: State, machine: Machine, call: MachineCall) -> None:
    machine.calling, machine.called_at = True, state.now
    state.act(call)
