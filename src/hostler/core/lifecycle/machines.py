"""A machine's next step: its calls to the provider, and the deadline of each stage."""

from hostler.core.accounting import backoff, capacity, mutations
from hostler.core.actions import (
    CreateMachine,
    DeleteMachine,
    MachineCall,
    PingGuest,
    ReadMachine,
    ResumeMachine,
    SuspendMachine,
)
from hostler.core.lifecycle import draining, drift
from hostler.core.model.records import Decision, LeaseState, Machine, MachineState, RunnerState
from hostler.core.model.state import PoolMode, State

PATIENCE = 15.0  # for a guest's first call after our restart
SILENCE_LIMIT = 60.0
DELETE_TIMEOUT = 600.0  # then an accepted delete is sent again


def review(state: State, machine: Machine) -> None:
    stage = machine.state
    if stage is MachineState.GONE:
        return
    if machine.sent_at is None:
        _unsent(state, machine)
        return
    if machine.landed_at is None and not machine.calling and not machine.suspect:
        horizon = state.providers[machine.provider].spec.horizon
        machine.suspect = not _before(state, machine, machine.unsure_since + horizon)
    if machine.suspect and not _changing_power(machine) and _may_call(state, machine):
        _call(state, machine, ReadMachine("confirm by id", machine.provider, machine.as_ref()))
    if machine.ping_due:
        machine.ping_due = False
        state.act(PingGuest("its provider denies it", machine.id))
    if machine.calls_home and not machine.heard and machine.ready_at is not None:
        _unheard(state, machine)
    STAGES[machine.state](state, machine)


def _changing_power(machine: Machine) -> bool:
    """Its suspend or resume goes before any read, whose failures would count against it."""
    resuming = machine.state is MachineState.RESUMING and not machine.commanded
    return resuming or machine.state is MachineState.SUSPENDING


def _unsent(state: State, machine: Machine) -> None:
    forge, runner_ref = "", None
    tenants = state.tenants[machine.id]
    if not tenants and (machine.state is MachineState.DRAINING or not machine.calls_home):
        mutations.move_machine(state, machine, MachineState.GONE, "not needed after all")
        return
    if not machine.calls_home:
        runner = state.runner_of[tenants[0].id]
        if runner.state is not RunnerState.STARTING:
            return
        forge, runner_ref = runner.forge, runner.as_ref()
    if capacity.over_cap(state, machine):
        reason = "a cap was lowered before it was made"
        draining.evict(state, machine, reason)
        mutations.move_machine(state, machine, MachineState.GONE, reason)
        return
    machine.sent_at = state.now
    state.save(machine)
    mutations.touch_machine(state, machine)
    steady = state.pools[machine.pool].memory.steady_until > state.now
    ref = machine.as_ref()
    _call(
        state,
        machine,
        CreateMachine(machine.reason, machine.provider, ref, forge, runner_ref, steady),
    )


def _booting(state: State, machine: Machine) -> None:
    # Where no guest reports, the runner's deadline is the machine's.
    if not machine.calls_home:
        return
    if reason := _unwanted(state, machine):
        draining.drain(state, machine, reason)
    elif _overdue(state, machine):
        timeout = state.pools[machine.pool].spec.boot_timeout
        draining.fail(state, machine, f"it did not call home within {timeout:g} s")


def _unheard(state: State, machine: Machine) -> None:
    if machine.state is not MachineState.READY and machine.state is not MachineState.DRAINING:
        return
    if not machine.silent and not _before(state, machine, machine.unheard_since + PATIENCE):
        machine.silent = machine.suspect = True
        mutations.touch_machine(state, machine)
    if machine.silent and not _before(state, machine, machine.unheard_since + SILENCE_LIMIT):
        draining.fail(state, machine, f"its guest has been silent for {SILENCE_LIMIT:g} s")


def _ready(state: State, machine: Machine) -> None:
    tenants = state.tenants[machine.id]
    if not tenants and machine.max_uses and machine.uses >= machine.max_uses:
        draining.drain(state, machine, f"used {machine.uses} of {machine.max_uses} times")
    elif not tenants and (
        machine.health_failures >= state.pools[machine.pool].spec.failure_threshold
    ):
        draining.fail(state, machine, f"{machine.health_failures} health failures in a row")
    elif reason := _outdated(state, machine):
        draining.drain(state, machine, reason)
    elif tenants and _can_sleep(state, machine):
        mutations.move_machine(
            state, machine, MachineState.SUSPENDING, "all its leases are suspended"
        )


def _can_sleep(state: State, machine: Machine) -> bool:
    return state.providers[machine.provider].spec.can_suspend and all(
        lease.state is LeaseState.SUSPENDED and not lease.waking
        for lease in state.tenants[machine.id].values()
    )


def _unwanted(state: State, machine: Machine) -> str:
    pool = state.pools[machine.pool]
    if not pool.configured:
        return "its pool has left the config"
    if pool.mode is PoolMode.DRAINING:
        return "its pool is being drained"
    if state.stopping and pool.spec.delete_on_shutdown:
        return "hostler is shutting down"
    return ""


def _outdated(state: State, machine: Machine) -> str:
    if reason := _unwanted(state, machine) or drift.outdated(state, machine):
        return reason
    spec = state.pools[machine.pool].spec
    if not _before(state, machine, machine.created_at + spec.max_age):
        return f"it is older than {spec.max_age:g} s"
    return ""


def _suspending(state: State, machine: Machine) -> None:
    if _overdue(state, machine) or _keeps_failing(machine):
        message = f"{machine.provider} fails to suspend machines of pool {machine.pool}"
        backoff.fail(state, f"suspend/{machine.pool}", message, machine.created_at)
        draining.drain(state, machine, "it could not be suspended", warning=True)
    elif _may_call(state, machine):
        _call(state, machine, SuspendMachine(machine.reason, machine.provider, machine.as_ref()))


def _suspended(state: State, machine: Machine) -> None:
    if not state.tenants[machine.id]:
        if reason := _outdated(state, machine):
            draining.drain(state, machine, reason)
    elif not _can_sleep(state, machine):
        resume(state, machine, "a lease on it is wanted again")


def resume(state: State, machine: Machine, reason: str) -> None:
    machine.power, machine.heard, machine.silent = None, False, False
    mutations.move_machine(state, machine, MachineState.RESUMING, reason)


def _resuming(state: State, machine: Machine) -> None:
    if _overdue(state, machine) or (_keeps_failing(machine) and not machine.commanded):
        draining.drain(state, machine, "it could not be resumed", warning=True)
    elif not machine.commanded and _may_call(state, machine):
        _call(state, machine, ResumeMachine(machine.reason, machine.provider, machine.as_ref()))


def _draining(state: State, machine: Machine) -> None:
    # A delete that overtook an unsettled create would leave a machine behind.
    if state.tenants[machine.id] or machine.landed_at is None:
        return
    limit = state.pools[machine.pool].spec.longest_job
    if machine.strays and _before(state, machine, machine.since + limit):
        return
    if not (machine.failed and _kept_for_a_look(state, machine)):
        mutations.move_machine(state, machine, MachineState.DELETING, machine.reason)


def _kept_for_a_look(state: State, machine: Machine) -> bool:
    pool = state.pools[machine.pool]
    spec = pool.spec
    if not spec.keep_failed or pool.mode is PoolMode.DRAINING:
        return False
    if state.stopping and spec.delete_on_shutdown:
        return False
    if machine.kept_until is None:
        if len(pool.kept) >= spec.max_kept:
            return False
        machine.kept_until = state.now + spec.keep_failed
        state.save(machine)
        capacity.recount(state, machine)
        message = f"kept for a look, for up to {spec.keep_failed:g} s: {machine.reason}"
        state.decisions.append(Decision(state.now, "machine.kept", message, spec.name, machine.id))
    return _before(state, machine, machine.kept_until)


def _deleting(state: State, machine: Machine) -> None:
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
    return state.wait_until(at, "machine", machine.id)


def _overdue(state: State, machine: Machine) -> bool:
    timeout = state.pools[machine.pool].spec.boot_timeout
    since = max(machine.since, machine.throttled_until)
    return not _before(state, machine, state.deadline(since, timeout))


def _keeps_failing(machine: Machine) -> bool:
    """A throttled call says nothing about the machine, and must not cost callers their files."""
    return machine.call_failures >= 3 and machine.throttled_until < machine.next_call_at


def _may_call(state: State, machine: Machine) -> bool:
    return not machine.calling and not _before(state, machine, machine.next_call_at)


def _call(state: State, machine: Machine, call: MachineCall) -> None:
    machine.calling, machine.called_at = True, state.now
    state.act(call)
