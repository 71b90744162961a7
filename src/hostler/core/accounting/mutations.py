"""The only code that changes a record's state. Each move is checked, saved and explained."""

from hostler.core.accounting import budget, capacity, indexes
from hostler.core.model import transitions
from hostler.core.model.ids import spell
from hostler.core.model.records import (
    NEVER,
    Cleanup,
    Decision,
    Ending,
    Lease,
    LeaseState,
    Machine,
    MachineState,
    Runner,
    RunnerState,
)
from hostler.core.model.state import PoolState, State
from hostler.core.model.transitions import IllegalMove


def add_machine(state: State, machine: Machine) -> None:
    state.pool(machine.pool)
    state.machines[machine.id] = machine
    state.tenants[machine.id] = {}
    _machine_moved(state, machine, warning=False)


def move_machine(
    state: State, machine: Machine, to: MachineState, reason: str, warning: bool = False
) -> None:
    if to not in transitions.MACHINE[machine.state]:
        raise IllegalMove(machine.id, machine.state, to)
    machine.state, machine.since, machine.reason = to, state.now, reason
    machine.call_failures, machine.next_call_at, machine.commanded = 0, NEVER, False
    _machine_moved(state, machine, warning)
    if to is MachineState.GONE:
        del state.machines[machine.id], state.tenants[machine.id]
        state.timers.cancel(("machine", machine.id))
        period = state.providers[machine.provider].spec.billing_period
        if period and machine.landed_at is not None:
            unused = -(state.now - machine.landed_at) % period
            budget.accrue(state, state.pools[machine.pool], machine.price * unused / 3600)


def _machine_moved(state: State, machine: Machine, warning: bool) -> None:
    state.changed[machine] = None
    touch_machine(state, machine)
    kind = "machine." + machine.state
    state.decisions.append(
        Decision(state.now, kind, machine.reason, machine.pool, machine.id, warning=warning)
    )


def touch_machine(state: State, machine: Machine) -> None:
    """Something about the machine has changed: count it again, and review it and its tenants."""
    capacity.recount(state, machine)
    state.due_machines[machine] = None
    for lease in state.tenants[machine.id].values():
        runner = state.runner_of.get(lease.id)
        if runner is not None:
            state.due_runners[runner] = None
        else:
            state.due_leases[lease] = None


def open_lease(
    state: State,
    pool: PoolState,
    to: LeaseState,
    reason: str,
    *,
    forge: str = "",
    key: str = "",
    admitted: bool = True,
    repo: str = "",
) -> Lease:
    place, now = state.ids.serial(), state.now
    lease = Lease("l" + spell(place), pool.spec.name, to, now, reason, now, place, forge, key)
    lease.admitted, lease.repo = admitted, repo
    add_lease(state, lease)
    return lease


def add_lease(state: State, lease: Lease) -> None:
    state.leases[lease.id] = lease
    if lease.key:
        state.pools[lease.pool].keys[lease.key] = lease
    _lease_moved(state, lease)


def move_lease(state: State, lease: Lease, to: LeaseState, reason: str) -> None:
    if to not in transitions.LEASE[lease.state]:
        raise IllegalMove(lease.id, lease.state, to)
    lease.state, lease.since, lease.reason, lease.commanded = to, state.now, reason, False
    lease.answered = False
    if to is LeaseState.RELEASING or to is LeaseState.ENDED:
        keys = state.pools[lease.pool].keys
        if keys.get(lease.key) is lease:
            del keys[lease.key]
    _lease_moved(state, lease)
    if to is LeaseState.ENDED:
        del state.leases[lease.id]
        state.timers.cancel(("lease", lease.id))


def _lease_moved(state: State, lease: Lease) -> None:
    state.changed[lease] = None
    indexes.file_lease(state, lease)
    if not lease.forge:
        state.due_leases[lease] = None
        if lease.machine in state.machines:
            state.due_machines[state.machines[lease.machine]] = None
    kind = "lease." + lease.state
    state.decisions.append(
        Decision(state.now, kind, lease.reason, lease.pool, lease.machine, lease.id)
    )


def vacate(state: State, lease: Lease, *, used: bool) -> None:
    """Settle the machine's account for a lease that is about to leave its slot."""
    if lease.filed is indexes.Shelf.ON_MACHINE:
        machine = state.machines[lease.machine]
        machine.idle_since = state.now
        machine.uses -= not used
        if not machine.uses:
            machine.dedicated_to = ""
        state.changed[machine] = None


def end_lease(
    state: State, lease: Lease, reason: str, ending: Ending = Ending.RELEASED, *, used: bool = True
) -> None:
    vacate(state, lease, used=used)
    lease.ending = ending
    move_lease(state, lease, LeaseState.ENDED, reason)


def add_runner(state: State, runner: Runner) -> None:
    state.pool(runner.pool)
    state.runners[runner.id] = state.forges[runner.forge].runners[runner.id] = runner
    if runner.lease:
        state.runner_of[runner.lease] = runner
    _runner_moved(state, runner, warning=False)


def move_runner(
    state: State, runner: Runner, to: RunnerState, reason: str, warning: bool = False
) -> None:
    if to not in transitions.RUNNER[runner.state]:
        raise IllegalMove(runner.id, runner.state, to)
    runner.state, runner.since, runner.reason = to, state.now, reason
    runner.commanded, runner.idle_since = False, None
    _runner_moved(state, runner, warning)


def _runner_moved(state: State, runner: Runner, warning: bool) -> None:
    state.changed[runner] = state.due_runners[runner] = None
    indexes.file_runner(state, runner)
    note_runner(state, runner, "runner." + runner.state, runner.reason, warning)


def note_runner(
    state: State, runner: Runner, kind: str, message: str, warning: bool = False
) -> None:
    state.decisions.append(
        Decision(
            state.now, kind, message, runner.pool, runner.machine, runner.lease, runner.id,
            runner.job, warning,
        )
    )  # fmt: skip


def finish_runner(
    state: State,
    runner: Runner,
    reason: str,
    cleanup: Cleanup,
    *,
    used: bool = True,
    warning: bool = False,
) -> None:
    """Its process has ended, or its machine is going. An unused slot counts as never leased."""
    move_runner(state, runner, RunnerState.FINISHED, reason, warning)
    del state.runner_of[runner.lease]
    end_lease(state, state.leases[runner.lease], "its runner has finished", used=used)
    set_cleanup(state, runner, cleanup)


def set_cleanup(state: State, runner: Runner, cleanup: Cleanup) -> None:
    runner.cleanup, runner.call_failures, runner.next_call_at = cleanup, 0, NEVER
    state.changed[runner] = state.due_runners[runner] = None
    if cleanup is Cleanup.RERUN or cleanup is Cleanup.DONE:
        runner.credentials = {}
    if cleanup is Cleanup.DONE:
        del state.runners[runner.id], state.forges[runner.forge].runners[runner.id]
        state.timers.cancel(("runner", runner.id))
