"""What a finished runner leaves at its forge: its registration, and perhaps a job."""

from hostler.core import backoff, moves
from hostler.core import events as e
from hostler.core.actions import DeregisterRunner, FailJob, RerunJobs
from hostler.core.calls import call, may_call, read_every
from hostler.core.model import Cleanup, Job, Runner
from hostler.core.reports import JobState, Presence
from hostler.core.state import State

VERIFY_TIMEOUT = 600.0
LOSS_TIMEOUT = 6 * 3600.0  # for a run to end, so that it can be cancelled or run again
LOSS_INTERVAL = 30.0
STEADY_FOR = 900.0  # after a re-run, its pool avoids capacity that can be taken back
RERUNS_KEPT = 1000


def review(state: State, runner: Runner) -> None:
    step = runner.cleanup
    if step is Cleanup.DONE or runner.calling:
        return
    if step is Cleanup.DEREGISTER:
        if may_call(state, runner):
            call(state, runner, DeregisterRunner(runner.reason, runner.forge, runner.as_ref()))
    elif step is Cleanup.VERIFY:
        _verify(state, runner)
    elif (job := _job(state, runner)) is None or _too_late(state, runner, LOSS_TIMEOUT):
        runner.lost = False
        moves.set_cleanup(
            state, runner, Cleanup.DONE if step is Cleanup.RERUN else Cleanup.DEREGISTER
        )
    elif step is Cleanup.FAIL_JOB:
        if may_call(state, runner):
            action = FailJob(runner.reason, runner.forge, runner.as_ref(), job.as_report())
            call(state, runner, action)
    else:
        _rerun(state, runner, job)


def _job(state: State, runner: Runner) -> Job | None:
    return state.jobs.get(runner.job) or state.forges[runner.forge].done.get(runner.job)


def _too_late(state: State, runner: Runner, limit: float) -> bool:
    return state.now >= state.deadline(runner.since, limit)


def _verify(state: State, runner: Runner) -> None:
    job = state.jobs.get(runner.job)
    # A machine that halts by itself may do so just before the forge shows the result.
    halted = runner.exit_code is None and runner.lost and not runner.calls_home
    due = runner.since + (state.forges[runner.forge].spec.settle if halted else 0.0)
    verified = runner.read_at >= due
    running = job is not None and job.state is JobState.RUNNING and job.runner in ("", runner.id)
    if verified and running and runner.presence is not Presence.SPENT:
        moves.note_runner(state, runner, "job.lost", f"its job is lost: {runner.reason}", True)
        moves.set_cleanup(state, runner, Cleanup.FAIL_JOB)
    elif verified or (runner.job and job is None) or _too_late(state, runner, VERIFY_TIMEOUT):
        runner.lost = False
        moves.set_cleanup(state, runner, Cleanup.DEREGISTER)
    else:
        runner.suspect = False
        read_every(state, runner, due, "did it leave a job behind?")


def deregistered(state: State, runner: Runner, event: e.RunnerDeregistered) -> None:
    backoff.clear(state, f"deregister/{runner.id}")
    if runner.suspected:
        key = f"start/{runner.forge}/{runner.pool}"
        if event.unused and not runner.job:
            message = f"machines of pool {runner.pool} end before any job: {runner.reason}"
            backoff.fail(state, key, message, runner.created_at, pool=runner.pool)
            state.forges[runner.forge].claims.pop(runner.id, None)
        else:
            backoff.clear(state, key)
    moves.note_runner(state, runner, "runner.deregistered", "its registration is gone")
    job = _job(state, runner)
    again = runner.lost and job is not None and _may_rerun(state, job)
    moves.set_cleanup(state, runner, Cleanup.RERUN if again else Cleanup.DONE)


def _may_rerun(state: State, job: Job) -> bool:
    allowed = state.forges[job.forge].spec.reruns
    return allowed > 0 and state.memo("reruns", []).value.count(_rerun_key(job)) < allowed


def _rerun_key(job: Job) -> str:
    return f"{job.forge}/{job.repo}/{job.run}/{job.name}"  # a re-run may have a new id


def _lost_with(state: State, job: Job) -> list[tuple[Runner, Job]]:
    """The runners that lost a job of the same run. Forges re-run those in one attempt."""
    lost = (runner for runner in state.forges[job.forge].runners.values() if runner.lost)
    pairs = ((runner, _job(state, runner)) for runner in lost)
    return [
        (runner, other)
        for runner, other in pairs
        if other is job or (other and job.run and (other.repo, other.run) == (job.repo, job.run))
    ]


def _rerun(state: State, runner: Runner, job: Job) -> None:
    if not may_call(state, runner):
        return
    group = _lost_with(state, job)
    if group[0][0] is not runner or any(other.cleanup is not Cleanup.RERUN for other, _ in group):
        runner.next_call_at = state.now + LOSS_INTERVAL
        state.due_runners[runner] = None
        return
    for other, _ in group:
        other.commanded = True
        state.pools[other.pool].steady_until = state.now + STEADY_FOR
    jobs = tuple(other.as_report() for _, other in group)
    call(state, runner, RerunJobs("their machines died", runner.forge, runner.as_ref(), jobs))


def loss_handled(state: State, runner: Runner, event: e.LossHandled) -> None:
    job = _job(state, runner)
    if not event.done:
        runner.next_call_at = state.now + LOSS_INTERVAL
    elif runner.cleanup is Cleanup.FAIL_JOB:
        moves.set_cleanup(state, runner, Cleanup.DEREGISTER)
    elif job is not None:
        memo = state.memo("reruns", [])
        for other, lost in _lost_with(state, job):
            if other.commanded and other.cleanup is Cleanup.RERUN:
                memo.value = [*memo.value[-RERUNS_KEPT:], _rerun_key(lost)]
                moves.note_runner(state, other, "job.rerun", "its lost job is run again")
                moves.set_cleanup(state, other, Cleanup.DONE)
        state.save(memo)
