"""Keep what hostler believes about each job, from polls and webhooks that may disagree.

Newer evidence wins, and a webhook only ever moves a job forward. A job that a runner of ours has is
not over because a list lacks it or a read gives 404, and is not queued because a list says so. Such
a report is *disputed*, and the runner is read by id.
"""

from hostler.core.accounting import claims, indexes
from hostler.core.lifecycle import other_runners, overlapping_forges, runner_cleanup, runners
from hostler.core.lifecycle.job_states import RANK, move, refresh_runner, wake_pinned
from hostler.core.model.reasons import Reason
from hostler.core.model.records import NEVER, Job, Runner
from hostler.core.model.records import RunnerState as R
from hostler.core.model.state import ForgeState, State
from hostler.core.reports import UNREGISTERED, JobReport, JobState, Presence

CATCH_UP = 300.0  # after a start, for first polls and for webhooks that are sent again


def apply_read(state: State, forge: ForgeState, report: JobReport, began: float) -> Job:
    """Apply one job of a poll or a read by id that began at `began`, and return its record."""
    job = _find(forge, report)
    if job is None:
        job = _record(state, forge, report)
    elif began < job.seen_at and not _overtaken_by_a_late_webhook(state, job, report):
        _identify(state, forge, job, report.runner)
        return job
    elif _is_outweighed(state, job, report):
        _dispute(state, job)
        return job
    else:
        _update(state, forge, job, report)
    job.seen_at, job.provisional = max(began, job.seen_at), False
    return job


def _overtaken_by_a_late_webhook(state: State, job: Job, report: JobReport) -> bool:
    """Whether only a webhook has the job queued, and a read shows it running."""
    first_attempt = not job.former_runner and report.attempt >= job.attempt
    ours = report.state is JobState.RUNNING and report.runner in state.runners
    return ours and first_attempt and job.provisional and job.state is JobState.QUEUED


def missing(state: State, forge: ForgeState, job: Job) -> None:
    """End a job that nothing shows any more, unless a runner of ours still has it."""
    if _runs_here(state, job):
        _dispute(state, job)
    else:
        move(state, forge, job, JobState.DONE)


def _is_outweighed(state: State, job: Job, report: JobReport) -> bool:
    """Whether a report that a job is over or queued counts for less than its runner's word."""
    if report.state is JobState.RUNNING or not _runs_here(state, job):
        return False
    if report.state is JobState.DONE:
        return not report.conclusion  # the adapter has only inferred it
    if report.handle != job.handle or report.attempt > job.attempt:
        return False
    # The list is stale, or the id is in use again. A job that waits must not wait for the answer.
    runner = state.runners[job.runner]
    if job.disputed_at is None:
        return True
    if runner.read_at >= job.disputed_at and runner.presence in UNREGISTERED:
        return False
    has_evidence = runner.presence is Presence.BUSY and runner.read_at >= job.disputed_at
    return has_evidence or state.now < job.disputed_at + runner.agentless_confirmation


def _dispute(state: State, job: Job) -> None:
    if job.disputed_at is None:
        job.disputed_at = state.now
        state.review_runner(state.runners[job.runner])


def apply_notification(state: State, forge: ForgeState, report: JobReport) -> bool:
    """Apply one job of a webhook. Return False on a conflict that a poll must settle."""
    job = _find(forge, report)
    agreed = True
    if job is None:
        job = _record(state, forge, report)
    elif (
        report.attempt > job.attempt
        or RANK[report.state] > RANK[job.state]
        or _was_not_over(state, job, report)
    ):
        _update(state, forge, job, report)
    elif report.state is job.state and job.state is JobState.DONE:
        _update(state, forge, job, report)
        return True
    elif RANK[job.state] == 0 and report.state is not job.state and report.attempt == job.attempt:
        job.needs_refresh, agreed = True, False
        if report.state is JobState.BLOCKED and not job.provisional:
            return False
        _update(state, forge, job, report)
    else:
        _identify(state, forge, job, report.runner)
        return False
    may_be_late = report.created_at is not None and _is_catching_up(state, forge)
    if job.queued_at == state.now and not may_be_late:
        job.ready_at = state.now  # a webhook is taken to be prompt
    job.seen_at, job.provisional = state.now, True
    return agreed


def _was_not_over(state: State, job: Job, report: JobReport) -> bool:
    """Whether only its absence from a list ended the job, and a runner of ours works on it."""
    inferred = job.state is JobState.DONE and not job.conclusion
    return _is_working(state, report.runner) and inferred and report.state is JobState.RUNNING


def _find(forge: ForgeState, report: JobReport) -> Job | None:
    key = f"{forge.spec.name}/{report.id}"
    return forge.jobs.get(key) or forge.done.get(key)


def _runs_here(state: State, job: Job) -> bool:
    return _is_working(state, job.runner) and job.state is JobState.RUNNING


def _is_working(state: State, name: str) -> bool:
    runner = state.runners.get(name)
    return runner is not None and runner.state is R.WORKING and runner.spent_at is None


def _record(state: State, forge: ForgeState, report: JobReport) -> Job:
    name, now = forge.spec.name, state.now
    job = Job(f"{name}/{report.id}", name, report.id, report.state, now, now)
    _describe(state, forge, job, report)
    _date(state, forge, job, report)
    if forge.same_server:
        overlapping_forges.first_seen(state, forge, job)
    move(state, forge, job, report.state)
    _identify(state, forge, job, report.runner)
    return job


def _date(state: State, forge: ForgeState, job: Job, report: JobReport) -> None:
    """Note the earliest time at which a job can have been queued, for the report on its wait."""
    if report.state is JobState.QUEUED:
        earliest = max(forge.complete_at, job.seen_at)
        if report.created_at is not None and (earliest != NEVER or _is_catching_up(state, forge)):
            # A job is created with its run, which may be long before the jobs that it needs end.
            unwatched_since = state.stopped_at - forge.spec.poll
            earliest = max(earliest, report.created_at - state.wall_offset, unwatched_since)
        job.ready_at = None if earliest == NEVER else min(earliest, state.now)


def _is_catching_up(state: State, forge: ForgeState) -> bool:
    """Whether a new job may be from before hostler started."""
    return forge.complete_at == NEVER and state.now < state.started_at + CATCH_UP


def _update(state: State, forge: ForgeState, job: Job, report: JobReport) -> None:
    if not RANK[report.state] and (RANK[job.state] or report.handle != job.handle):
        refresh_runner(state, forge, job)
        job.former_runner = job.runner or job.former_runner
        job.runner = job.conclusion = ""  # a new attempt
        job.started_at = None
    described = _describe(state, forge, job, report)
    if report.state is not job.state:
        if RANK[report.state]:
            job.runner = job.runner or report.runner
        _date(state, forge, job, report)
        move(state, forge, job, report.state)
    elif described:
        state.save(job)
        indexes.index_job(state, job)
        wake_pinned(state, job)
    _identify(state, forge, job, report.runner)


def _describe(state: State, forge: ForgeState, job: Job, report: JobReport) -> bool:
    """Copy the report's details to the job. Return True if any of them is new."""
    old = (
        job.labels, job.handle, job.attempt, job.repo, job.run, job.workflow, job.name, job.url,
        job.conclusion, job.counted, job.origin, job.ran, job.scheduled,
    )  # fmt: skip
    new = (
        report.labels if report.labels or not RANK[report.state] else job.labels,
        report.handle or job.handle,
        max(report.attempt, job.attempt),
        report.repo or job.repo,
        report.run or job.run,
        report.workflow or job.workflow,
        report.name or job.name,
        report.url or job.url,
        report.conclusion or job.conclusion,
        report.counted,
        report.origin or job.origin,
        (report.ran or job.ran) if report.state is JobState.DONE else None,
        report.scheduled or job.scheduled,
    )
    if new == old:
        return False
    if (new[0], new[3]) != (job.labels, job.repo):
        indexes.unindex_job(state, job)
    (
        job.labels, job.handle, job.attempt, job.repo, job.run, job.workflow, job.name, job.url,
        job.conclusion, job.counted, job.origin, job.ran, job.scheduled,
    ) = new  # fmt: skip
    forge.has_handles = forge.has_handles or bool(job.handle)
    return True


def _identify(state: State, forge: ForgeState, job: Job, name: str) -> None:
    """Link a job and the runner that the forge says has it, or had it."""
    if not name:
        return
    runner = state.runners.get(name)
    if RANK[job.state] == 0:
        # A report on an earlier attempt, or overtaken by a late webhook. Its runner is used.
        if runner is not None:
            runners.mark_working(state, runner, Reason.JOB_NAMED_BY_FORGE())
        return
    claims.identified(state, forge, job, name)
    if runner is None:
        other_runners.took(state, forge, job, name)
    for earlier in (job.former_runner, job.runner):
        if earlier and earlier != name and (old := state.runners.get(earlier)):
            _supersede(state, old, job, runner)
    if job.runner != name and (not job.runner or runner is not None):
        job.runner = name
        state.save(job)
        indexes.index_job(state, job)
    # Another forge on the same server may list it too, but the runner follows its own forge.
    if runner is not None and runner.job != job.id and runner.forge == job.forge:
        runner.job = job.id
        state.save(runner)
        state.review_runner(runner)
        runners.mark_working(state, runner, Reason.JOB_NAMED_BY_FORGE())
        if not job.live:
            refresh_runner(state, forge, job)
        else:
            runner_cleanup.named_late(state, runner)


def _supersede(state: State, old: Runner, job: Job, new: Runner | None) -> None:
    """Have a runner read by id because the forge names another for its job.

    Either the job's id is in use again, or the report is about an earlier attempt.
    """
    later = new is None or new.working_at is None or new.working_at >= (old.working_at or 0.0)
    if old.job == job.id and old.state is R.WORKING and later and not old.superseded:
        old.superseded = old.needs_refresh = True
        state.save(old)
        state.review_runner(old)
