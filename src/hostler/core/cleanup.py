"""What a finished runner leaves at its forge: its registration, and perhaps a job."""

from hostler.core import backoff, moves
from hostler.core import events as e
from hostler.core.actions import DeregisterRunner, FailJob, RerunJobs
from hostler.core.calls import call, may_call, read_every
from hostler.core.model import Cleanup, Runner
from hostler.core.reports import UNREGISTERED, JobReport, JobState, Presence
from hostler.core.state import State

VERIFY_TIMEOUT = 600.0
LOSS_TIMEOUT = 6 * 3600.0  # for a run to end, so that it can be cancelled or run again
LOSS_INTERVAL = 30.0
STEADY_FOR = 900.0  # after a re-run, its pool avoids capacity that can be taken back
RERUNS_KEPT = 1000
JOB_FACTS = ("id", "handle", "attempt", "repo", "run", "workflow", "name", "url", "counted")


def review(state: State, runner: Runner) -> None:
    step = runner.cleanup
    if step is Cleanup.DONE or runner.calling:
        return
    if step is Cleanup.DEREGISTER:
        if may_call(state, runner):
            call(state, runner, DeregisterRunner(runner.reason, runner.forge, runner.as_ref()))
    elif step is Cleanup.VERIFY:
        _verify(state, runner)
    elif _too_late(state, runner, LOSS_TIMEOUT):
        runner.lost = False
        moves.set_cleanup(
            state, runner, Cleanup.DONE if step is Cleanup.RERUN else Cleanup.DEREGISTER
        )
    elif step is Cleanup.FAIL_JOB:
        if may_call(state, runner):
            action = FailJob(runner.reason, runner.forge, runner.as_ref(), _lost_job(runner))
            call(state, runner, action)
    else:
        _rerun(state, runner)


def _lost_job(runner: Runner) -> JobReport:
    return JobReport(state=JobState.RUNNING, runner=runner.id, **runner.lost_job)


def _too_late(state: State, runner: Runner, limit: float) -> bool:
    return state.now >= state.deadline(runner.since, limit)


def _verify(state: State, runner: Runner) -> None:
    job = state.jobs.get(runner.job)
    # A machine that halts by itself may do so just before the forge shows the result.
    halted = runner.exit_code is None and runner.lost and not runner.calls_home
    due = runner.since + (state.forges[runner.forge].spec.settle if halted else 0.0)
    verified = runner.read_at >= due
    running = job is not None and job.state is JobState.RUNNING and job.runner in ("", runner.id)
    if job is not None and verified and running and runner.presence is not Presence.SPENT:
        moves.note_runner(state, runner, "job.lost", f"its job is lost: {runner.reason}", True)
        report = job.as_report()
        runner.lost_job = {name: getattr(report, name) for name in JOB_FACTS}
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
            # The verdict is late, which must not make failures in a row look simultaneous.
            began = runner.created_at + (state.now - runner.since)
            backoff.fail(state, key, message, began, pool=runner.pool)
            state.forges[runner.forge].claims.pop(runner.id, None)
        else:
            backoff.clear(state, key)
    if not event.unused and _held_a_job_unseen(state, runner):
        runner.job = runner.pin
        moves.note_runner(state, runner, "job.lost", f"its job is lost: {runner.reason}", True)
    moves.note_runner(state, runner, "runner.deregistered", "its registration is gone")
    again = runner.lost and runner.lost_job and _may_rerun(state, runner)
    moves.set_cleanup(state, runner, Cleanup.RERUN if again else Cleanup.DONE)


def _held_a_job_unseen(state: State, runner: Runner) -> bool:
    """Whether a runner that turns out to have had a job must have left it unfinished.

    A forge with handles never names a job's runner, but deletes the runner as its job ends.
    """
    outlived = runner.read_at >= runner.since and runner.presence not in UNREGISTERED
    return state.forges[runner.forge].has_handles and outlived and not runner.job


def _may_rerun(state: State, runner: Runner) -> bool:
    allowed = state.forges[runner.forge].spec.reruns
    return allowed > 0 and state.memo("reruns", []).value.count(_rerun_key(runner)) < allowed


def _rerun_key(runner: Runner) -> str:
    job = _lost_job(runner)
    return f"{runner.forge}/{job.repo}/{job.run}/{job.name}"  # a re-run may have a new id


def _run_of(state: State, runner: Runner) -> tuple[str, str]:
    job = _lost_job(runner) if runner.lost_job else state.jobs.get(runner.job)
    return (job.repo, job.run) if job and job.run else ("", runner.id)


def _lost_with(state: State, runner: Runner) -> list[Runner]:
    """The runners that lost a job of the same run. Forges re-run those in one attempt."""
    run, others = _run_of(state, runner), state.forges[runner.forge].runners.values()
    return [other for other in others if other.lost and _run_of(state, other) == run]


def _rerun(state: State, runner: Runner) -> None:
    if not may_call(state, runner):
        return
    group = _lost_with(state, runner)
    if group[0] is not runner or any(other.cleanup is not Cleanup.RERUN for other in group):
        runner.next_call_at = state.now + LOSS_INTERVAL
        state.due_runners[runner] = None
        return
    for other in group:
        other.commanded = True
        state.pools[other.pool].steady_until = state.now + STEADY_FOR
    jobs = tuple(map(_lost_job, group))
    call(state, runner, RerunJobs("their machines died", runner.forge, runner.as_ref(), jobs))


def loss_handled(state: State, runner: Runner, event: e.LossHandled) -> None:
    if not event.done:
        runner.next_call_at = state.now + LOSS_INTERVAL
    elif runner.cleanup is Cleanup.FAIL_JOB:
        moves.set_cleanup(state, runner, Cleanup.DEREGISTER)
    else:
        memo = state.memo("reruns", [])
        for other in _lost_with(state, runner):
            if other.commanded and other.cleanup is Cleanup.RERUN:
                memo.value = [*memo.value[-RERUNS_KEPT:], _rerun_key(other)]
                moves.note_runner(state, other, "job.rerun", "its lost job is run again")
                moves.set_cleanup(state, other, Cleanup.DONE)
        state.save(memo)
