"""Clean up at the forge after a runner has finished.

The steps are those of `Cleanup`. If the runner may have left a job running, that is verified, and
the job is failed so that it does not hang until the forge times it out. The runner is then
deregistered, and a lost job is run again if `reruns` allows, as is one that `growth.py` gives more
memory.
"""

from hostler.core import events as e
from hostler.core.accounting import backoff, mutations
from hostler.core.actions import DeregisterRunner, FailJob, RerunJobs
from hostler.core.lifecycle import draining, failed_jobs, growth, oom_kills
from hostler.core.lifecycle.runner_calls import before, call, may_call, read_every
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.reasons import NO_MESSAGE, Reason
from hostler.core.model.records import NEVER, Cleanup, Job, Runner
from hostler.core.model.state import State
from hostler.core.reports import CANCELLED, UNREGISTERED, JobReport, JobState, Presence

VERIFY_TIMEOUT = 600.0
LOSS_TIMEOUT = 6 * 3600.0  # for a run to end, so that it can be cancelled or run again
LOSS_INTERVAL = 30.0
STEADY_FOR = 900.0  # after a re-run, its pool avoids capacity that can be taken back
RERUNS_KEPT = 1000
JOB_FACTS = ("id", "handle", "attempt", "repo", "run", "workflow", "name", "url", "counted")


def review(state: State, runner: Runner) -> None:
    """Take a finished runner's next cleanup step."""
    step = runner.cleanup
    if step is Cleanup.DONE or runner.calling:
        return
    if step is Cleanup.DEREGISTER:
        if runner.out_of_memory:
            oom_kills.judge(state, runner, conclusion(state, runner))
        failed_jobs.judge(state, runner, conclusion(state, runner))
        if may_call(state, runner):
            call(state, runner, DeregisterRunner(runner.reason, runner.forge, runner.as_ref()))
    elif step is Cleanup.AWAIT_END:
        _await_end(state, runner)
    elif step is Cleanup.VERIFY:
        _verify(state, runner)
    elif _too_late(state, runner, LOSS_TIMEOUT):
        runner.lost = runner.outgrown = False
        mutations.set_cleanup(
            state, runner, Cleanup.DONE if step is Cleanup.RERUN else Cleanup.DEREGISTER
        )
    elif step is Cleanup.FAIL_JOB:
        if may_call(state, runner):
            action = FailJob(runner.reason, runner.forge, runner.as_ref(), _lost_job(runner))
            call(state, runner, action)
    else:
        _rerun(state, runner)


def named_late(state: State, runner: Runner) -> None:
    """Verify again if the forge has only now named the job of a runner that died."""
    if runner.cleanup is Cleanup.DEREGISTER and runner.exit_code and runner.stop_sent_at is None:
        runner.lost, runner.read_at = True, NEVER
        mutations.set_cleanup(state, runner, Cleanup.VERIFY)


def _lost_job(runner: Runner) -> JobReport:
    return JobReport(state=JobState.RUNNING, runner=runner.id, **runner.lost_job)


def _too_late(state: State, runner: Runner, limit: float) -> bool:
    return state.now >= state.deadline(runner.since, limit)


def conclusion(state: State, runner: Runner) -> str:
    """Return how the forge says that the runner's job ended. One that only left a list has none."""
    job = state.forges[runner.forge].done.get(runner.job)
    return job.conclusion if job and job.runner == runner.id else ""


def _running_job(state: State, runner: Runner) -> Job | None:
    job = state.jobs.get(runner.job)
    running = job is not None and job.state is JobState.RUNNING and job.runner in ("", runner.id)
    return job if running else None


def _await_end(state: State, runner: Runner) -> None:
    """Wait for the forge to show the end of a job whose runner exited with 0.

    Such an exit can hide a death. Only a job that outlasts the usual delay costs a read by id.
    """
    forge = state.forges[runner.forge]
    running = _running_job(state, runner)
    unnamed = not runner.job and (runner.deleted_by_cordon or runner.id in forge.claims)
    timeout = min(forge.spec.settle + 2 * forge.spec.poll, VERIFY_TIMEOUT / 2)
    due = state.deadline(runner.since, timeout)
    if (running or unnamed) and not state.stopping and before(state, runner, due):
        return
    if (running and not state.stopping) or (runner.deleted_by_cordon and runner.job):
        runner.lost, runner.read_at = True, NEVER
        mutations.set_cleanup(state, runner, Cleanup.VERIFY)
    elif _needs_conclusion(state, runner) and not conclusion(state, runner):
        runner.read_at = NEVER  # only a read by id says whether the job failed
        mutations.set_cleanup(state, runner, Cleanup.VERIFY)
    else:
        runner.cause = NO_MESSAGE if runner.job and not running else runner.cause
        mutations.set_cleanup(state, runner, Cleanup.DEREGISTER)


def _needs_conclusion(state: State, runner: Runner) -> bool:
    return growth.may_follow(state, runner) or failed_jobs.is_awaited(state, runner)


def _verify(state: State, runner: Runner) -> None:
    """Read the runner by id, to learn whether it has left its job running."""
    # A machine that halts by itself may do so just before the forge shows the result.
    halted = runner.exit_code is None and runner.lost and not runner.calls_home
    halted = halted and runner.cause.code is not Reason.LOG_UNDELIVERED
    due = runner.since + (state.forges[runner.forge].spec.settle if halted else 0.0)
    verified = runner.read_at >= due
    job = _running_job(state, runner)
    # A job that is being cancelled may be missing from the lists, and still run.
    unlisted = (
        halted and runner.job and runner.job not in state.jobs and not runner.deleted_by_cordon
    )
    # Growth needs its conclusion, which only the read by id gives.
    ended = (unlisted and not growth.may_follow(state, runner)) or conclusion(state, runner)
    if job is not None and verified and _left_behind(runner, job):
        if runner.reason.code is Reason.JOB_ENDED:
            runner.reason = Reason.LEFT_JOB_RUNNING(code=runner.exit_code)
        _lose(state, runner, job)
        mutations.set_cleanup(state, runner, Cleanup.FAIL_JOB)
    elif verified or ended or _too_late(state, runner, VERIFY_TIMEOUT):
        runner.lost = False
        mutations.set_cleanup(state, runner, Cleanup.DEREGISTER)
    else:
        runner.needs_refresh = False
        read_every(state, runner, due, "did it leave a job behind?")


def _left_behind(runner: Runner, job: Job) -> bool:
    """Whether a job that still reads as running is lost, and not only reported late."""
    if (
        runner.presence is Presence.GONE
        and runner.reason.code is Reason.JOB_ENDED
        and not runner.deleted_by_cordon
    ):
        return job.read_at >= runner.read_at  # or else the report of its end is only late
    return runner.presence is not Presence.SPENT


def _lose(state: State, runner: Runner, job: Job) -> None:
    """Record a job as lost, with the facts that are needed to fail it and run it again."""
    mutations.note_runner(state, runner, "job.lost", Reason.JOB_LOST(runner.reason), True)
    _keep_facts(runner, job)


def _keep_facts(runner: Runner, job: Job) -> None:
    report = job.as_report()
    runner.lost_job = {name: getattr(report, name) for name in JOB_FACTS}


def _check_start_failure(state: State, runner: Runner, unused: bool) -> None:
    """Count a runner that ended with no sign of a job as a failure, if it had none.

    Only its deregistration tells whether its registration was ever used.
    """
    key = ProblemKind.RUNNER_START(runner.forge, runner.subpool)
    # The verdict is late, which must not make failures in a row look simultaneous.
    began = runner.created_at + (state.now - runner.since)
    if unused and not runner.job:
        message = Reason.MACHINES_END_EARLY(runner.reason, pool=runner.subpool)
        if runner.calls_home:
            message = Reason.RUNNERS_FAIL(runner.reason, pool=runner.subpool, forge=runner.forge)
            if machine := state.machines.get(runner.machine):
                machine.failed = True
                state.save(machine)
                draining.drain(state, machine, Reason.RUNNER_FAILED())
        backoff.fail(state, key, message, began, of=runner)
        state.forges[runner.forge].claims.pop(runner.id, None)
    elif runner.job or not (runner.calls_home or backoff.too_many_jobless(state, runner)):
        backoff.clear(state, key)


def deregistered(state: State, runner: Runner, event: e.RunnerDeregistered) -> None:
    """Conclude a runner's cleanup, with what its deregistration has revealed."""
    backoff.clear(state, ProblemKind.DEREGISTER(runner.id))
    if runner.may_have_failed:
        _check_start_failure(state, runner, event.unused)
    if _cancelled_by_cordon(state, runner):
        runner.lost, runner.cause = True, NO_MESSAGE
        runner.reason = Reason.CANCELLED_BY_CORDON()
        _lose(state, runner, state.forges[runner.forge].done[runner.job])
    if not event.unused and _held_a_job_unseen(state, runner):
        runner.job = runner.pin
        if runner.cause.code is Reason.LOG_UNDELIVERED:
            runner.reason = Reason.UNDELIVERED()
        mutations.note_runner(state, runner, "job.lost", Reason.JOB_LOST(runner.reason), True)
    mutations.note_runner(state, runner, "runner.deregistered", Reason.DEREGISTERED())
    allowed = state.forges[runner.forge].spec.reruns if runner.lost and runner.lost_job else 0
    if outgrown := growth.grow(state, runner):
        _keep_facts(runner, outgrown)
        runner.outgrown, allowed = True, max(allowed, growth.MAX_RERUNS)
    again = allowed and state.memo("reruns", []).value.count(_rerun_key(runner)) < allowed
    if runner.outgrown and not again:
        message = Reason.NOT_RERUN(f"this run has had {allowed} further attempts")
        mutations.note_runner(state, runner, "job.not_rerun", message, True)
    mutations.set_cleanup(state, runner, Cleanup.RERUN if again else Cleanup.DONE)


def _cancelled_by_cordon(state: State, runner: Runner) -> bool:
    """Whether the cordon deleted the runner just as it got a job, as GitHub can."""
    accounted_for = runner.lost_job or runner.stop_reason
    return runner.deleted_by_cordon and not accounted_for and conclusion(state, runner) in CANCELLED


def _held_a_job_unseen(state: State, runner: Runner) -> bool:
    """Whether a runner that turns out to have had a job must have left it unfinished.

    Forgejo never names a job's runner, but it deletes the runner as the job ends.
    """
    fresh = runner.read_at >= runner.since or runner.stop_sent_at is not None  # a stop follows one
    outlived = fresh and runner.presence not in UNREGISTERED
    return state.forges[runner.forge].has_handles and outlived and not runner.job


def _rerun_key(runner: Runner) -> str:
    job = _lost_job(runner)
    return f"{runner.forge}/{job.repo}/{job.run}/{job.name}"  # a re-run may have a new id


def _run_of(state: State, runner: Runner) -> tuple[str, str]:
    job = _lost_job(runner) if runner.lost_job else state.jobs.get(runner.job)
    return (job.repo, job.run) if job and job.run else ("", runner.id)


def _may_be_rerun(state: State, runner: Runner) -> bool:
    return (
        runner.lost
        or runner.outgrown
        or (runner.cleanup is not None and growth.may_follow(state, runner))
    )


def _lost_with(state: State, runner: Runner) -> list[Runner]:
    """Return the runners that lost a job of the same run. Forges re-run those in one attempt."""
    run, others = _run_of(state, runner), state.forges[runner.forge].runners.values()
    return [
        other for other in others if _may_be_rerun(state, other) and _run_of(state, other) == run
    ]


def _rerun(state: State, runner: Runner) -> None:
    """Ask for a run's lost jobs to be run again, once all of them have been failed."""
    if not may_call(state, runner):
        return
    group = _lost_with(state, runner)
    if group[0] is not runner or any(other.cleanup is not Cleanup.RERUN for other in group):
        runner.next_call_at = state.now + LOSS_INTERVAL
        state.review_runner(runner)
        return
    for other in group:
        other.in_rerun = True
        if not other.outgrown:
            pool = state.pools[other.pool]  # its subpool may be dropped before the job is back
            pool.memory.steady_until = state.now + STEADY_FOR
            state.remember(pool)
    jobs = tuple(map(_lost_job, group))
    reason = "they ran out of memory" if runner.outgrown else "their machines died"
    call(state, runner, RerunJobs(reason, runner.forge, runner.as_ref(), jobs))


def loss_handled(state: State, runner: Runner, event: e.LossHandled) -> None:
    """Move on after a job was failed or re-run, or try later if the forge was not ready."""
    if not event.done:
        runner.next_call_at = state.now + LOSS_INTERVAL
    elif runner.cleanup is Cleanup.FAIL_JOB:
        mutations.set_cleanup(state, runner, Cleanup.DEREGISTER)
    else:
        memo = state.memo("reruns", [])
        for other in _lost_with(state, runner):
            if other.in_rerun and other.cleanup is Cleanup.RERUN:
                memo.value = [*memo.value[-RERUNS_KEPT:], _rerun_key(other)]
                if event.refusal:
                    message = Reason.NOT_RERUN(event.refusal)
                    mutations.note_runner(state, other, "job.not_rerun", message, True)
                else:
                    mutations.note_runner(state, other, "job.rerun", Reason.JOB_RERUN())
                mutations.set_cleanup(state, other, Cleanup.DONE)
        state.save(memo)
