"""What operators ask for. Nothing here ends a job, unless it is forced."""

from hostler.core import events as e
from hostler.core.handlers import lease_api
from hostler.core.lifecycle import draining, job_stops
from hostler.core.model import job_messages
from hostler.core.model.records import Decision
from hostler.core.model.state import PoolMode, State

ANNOUNCEMENTS = {
    PoolMode.ACTIVE: "resumed by an operator",
    PoolMode.PAUSED: "paused by an operator: it starts nothing new",
    PoolMode.DRAINING: "drained by an operator: its machines go as their jobs end",
}


def set_pool_mode(state: State, request: e.SetPoolMode) -> None:
    pool, mode = lease_api.find_pool(state, request.pool), PoolMode(request.mode)
    if mode is pool.mode:
        return
    pool.mode = mode
    state.keep(f"mode/{request.pool}", mode.value)
    state.decisions.append(Decision(state.now, f"pool.{mode}", ANNOUNCEMENTS[mode], request.pool))
    state.due_pools[pool] = None
    state.due_machines.update(dict.fromkeys(pool.machines.values()))


def remove_machine(state: State, request: e.RemoveMachine) -> None:
    machine = lease_api.find_machine(state, request.machine)
    reason = "removed by an operator" + (", by force" if request.force else "")
    draining.forbid_keeping(state, machine)
    draining.drain(state, machine, reason)
    if request.force:
        for lease in state.tenants[machine.id].values():
            runner = state.runner_of.get(lease.id)
            if runner and runner.working_at is not None and not runner.stop_reason:
                job_stops.begin(state, machine, runner, reason, job_messages.REMOVED)
        draining.evict(state, machine, reason, job_messages.REMOVED, died=False)


def noted(state: State, note: e.Noted) -> None:
    state.decisions.append(
        Decision(
            state.now, note.kind, note.message, note.pool, note.machine, note.lease, note.runner,
            note.job,
        )
    )  # fmt: skip
