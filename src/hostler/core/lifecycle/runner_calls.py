"""Allow one forge call at a time about each runner, with delays after failures."""

from hostler.core.actions import ReadRunner, RunnerCall
from hostler.core.model.records import Runner
from hostler.core.model.state import State
from hostler.core.model.structures import Wake


def before(state: State, runner: Runner, at: float) -> bool:
    """Whether `at` is still ahead. If so, the runner is reviewed again then."""
    return state.wait_until(at, Wake.RUNNER, runner.id)


def may_call(state: State, runner: Runner) -> bool:
    """Whether no call about the runner is under way, and no retry delay holds."""
    return not runner.calling and not before(state, runner, runner.next_call_at)


def call(state: State, runner: Runner, action: RunnerCall) -> None:
    runner.calling = True
    state.act(action)


def read_every(state: State, runner: Runner, due: float, reason: str) -> None:
    """Read the runner by id at `due`, or at once if it needs a refresh."""
    if (runner.needs_refresh or not before(state, runner, due)) and may_call(state, runner):
        job = state.jobs.get(runner.job) or state.forges[runner.forge].done.get(runner.job)
        report = job.as_report() if job else None
        call(state, runner, ReadRunner(reason, runner.forge, runner.as_ref(), report))
