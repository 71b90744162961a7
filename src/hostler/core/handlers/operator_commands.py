"""Handle operators' commands. Nothing here ends a job, unless it is forced."""

from hostler.core import events as e
from hostler.core import job_messages
from hostler.core.handlers import lease_api
from hostler.core.lifecycle import draining, job_stops
from hostler.core.model.reasons import Reason
from hostler.core.model.records import Decision
from hostler.core.model.state import PoolMode, State

ANNOUNCEMENTS = {
    PoolMode.ACTIVE: Reason.OPERATOR_RESUMED(),
    PoolMode.PAUSED: Reason.OPERATOR_PAUSED(),
    PoolMode.DRAINING: Reason.OPERATOR_DRAINED(),
}


def set_pool_mode(state: State, request: e.SetPoolMode) -> None:
    """Pause, drain or resume a pool. The mode survives a restart."""
    pool, mode = lease_api.find_pool(state, request.pool), PoolMode(request.mode)
    if mode is pool.mode:
        return
    state.keep(f"mode/{request.pool}", mode.value)
    state.decisions.append(Decision(state.now, f"pool.{mode}", ANNOUNCEMENTS[mode], request.pool))
    for each in pool.with_subpools:
        each.mode = mode
        state.replan(each)
        state.due_machines.update(dict.fromkeys(each.machines.values()))


def remove_machine(state: State, request: e.RemoveMachine) -> None:
    """Drain a machine or, with force, end its jobs and leases now."""
    machine = lease_api.find_machine(state, request.machine)
    reason = Reason.REMOVED_BY_FORCE() if request.force else Reason.REMOVED()
    draining.forbid_keeping(state, machine)
    draining.drain(state, machine, reason)
    if request.force:
        for lease in state.leases_on[machine.id].values():
            runner = state.runner_of.get(lease.id)
            if runner and runner.working_at is not None and not runner.stop_reason:
                job_stops.begin(state, machine, runner, reason, job_messages.REMOVED)
        draining.evict(state, machine, reason, job_messages.REMOVED, died=False)


def noted(state: State, note: e.Noted) -> None:
    """Add a line to the history."""
    subjects = note.pool, note.machine, note.lease, note.runner, note.job
    message = Reason.OTHER(text=note.message)
    state.decisions.append(Decision(state.now, note.kind, message, *subjects))
