"""What we believe about each job. Newer evidence wins, and hints only ever move a job forward."""

from hostler.core import backoff, index, overlap, runners, shares
from hostler.core.forecast import learning
from hostler.core.model import NEVER, Decision, Job
from hostler.core.model import RunnerState as R
from hostler.core.reports import JobReport, JobState
from hostler.core.state import ForgeState, State

RANK = {JobState.BLOCKED: 0, JobState.QUEUED: 0, JobState.RUNNING: 1, JobState.DONE: 2}
DONE_KEPT_FOR = 3600.0
DONE_KEPT = 20_000
EXIT_ALLOWANCE = 5.0  # for a runner to exit by itself before its job's end is looked into


def learn(state: State, forge: ForgeState, report: JobReport, began: float) -> Job:
    """Take in what a read says."""
    job = _find(forge, report)
    if job is None:
        job = _record(state, forge, report)
    elif began < job.seen_at or (report.state is JobState.QUEUED and _runs_here(state, job)):
        _identify(state, forge, job, report.runner)
        return job
    else:
        _update(state, forge, job, report)
    job.seen_at, job.provisional = began, False
    return job


def hint(state: State, forge: ForgeState, report: JobReport) -> bool:
    """Take in pushed news. False if it conflicts with what we believe, so a read must settle it."""
    job = _find(forge, report)
    agreed = True
    if job is None:
        job = _record(state, forge, report)
    elif report.attempt > job.attempt or RANK[report.state] > RANK[job.state]:
        _update(state, forge, job, report)
    elif report.state is job.state and job.state is JobState.DONE:
        _update(state, forge, job, report)
        return True
    elif RANK[job.state] == 0 and report.state is not job.state and report.attempt == job.attempt:
        job.doubted, agreed = True, False
        if report.state is JobState.BLOCKED and not job.provisional:
            return False
        _update(state, forge, job, report)
    else:
        _identify(state, forge, job, report.runner)
        return False
    if job.queued_at == state.now and report.created_at is None:
        job.ready_at = state.now  # pushed news is taken to be prompt
    job.seen_at, job.provisional = state.now, True
    return agreed


def _find(forge: ForgeState, report: JobReport) -> Job | None:
    key = f"{forge.spec.name}/{report.id}"
    return forge.jobs.get(key) or forge.done.get(key)


def _runs_here(state: State, job: Job) -> bool:
    runner = state.runners.get(job.runner)
    return job.state is JobState.RUNNING and runner is not None and runner.state is R.WORKING


def _record(state: State, forge: ForgeState, report: JobReport) -> Job:
    name, now = forge.spec.name, state.now
    job = Job(f"{name}/{report.id}", name, report.id, report.state, now, now)
    _describe(state, forge, job, report)
    _date(state, forge, job, report)
    if forge.same_server:
        overlap.first_seen(state, forge, job)
    move(state, forge, job, report.state)
    _identify(state, forge, job, report.runner)
    return job


def _date(state: State, forge: ForgeState, job: Job, report: JobReport) -> None:
    """A job that is about to be filed as queued was not so at any of these times."""
    if report.state is JobState.QUEUED:
        created = NEVER if report.created_at is None else report.created_at - state.wall_offset
        earliest = max(created, forge.complete_at, job.seen_at)
        job.ready_at = None if earliest == NEVER else min(earliest, state.now)


def _update(state: State, forge: ForgeState, job: Job, report: JobReport) -> None:
    if report.state is JobState.QUEUED and (RANK[job.state] or report.handle != job.handle):
        job.runner = job.conclusion = ""  # a new attempt
        job.started_at = None
    described = _describe(state, forge, job, report)
    if report.state is not job.state:
        _date(state, forge, job, report)
        move(state, forge, job, report.state)
    elif described:
        state.save(job)
        index.file_job(state, job)
        _wake_pinned(state, job)
    _identify(state, forge, job, report.runner)


def _describe(state: State, forge: ForgeState, job: Job, report: JobReport) -> bool:
    """Copy what the report knows. True if any of it is new."""
    old = (
        job.labels, job.handle, job.attempt, job.repo, job.run, job.workflow, job.name, job.url,
        job.conclusion, job.counted,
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
    )
    if new == old:
        return False
    index.unfile_job(state, job)
    (
        job.labels, job.handle, job.attempt, job.repo, job.run, job.workflow, job.name, job.url,
        job.conclusion, job.counted,
    ) = new  # fmt: skip
    forge.has_handles = forge.has_handles or bool(job.handle)
    return True


def move(state: State, forge: ForgeState, job: Job, to: JobState) -> None:
    now = state.now
    index.unfile_job(state, job)
    job.state, job.since, job.held_until, job.live = to, now, None, to is not JobState.DONE
    message = job.conclusion if to is JobState.DONE else ""
    if to is JobState.QUEUED:
        shares.undefer(job)  # it is filed there by its old place
        job.place, job.queued_at = state.ids.serial(), now
    index.file_job(state, job)
    if to is JobState.QUEUED:
        message = f"labels {', '.join(sorted(job.labels)) or '(none)'}"
        if job.filed is not None and not job.filed.fits:
            fenced = any(index.offering(each, job.labels) for each in (forge, *forge.same_server))
            message += (
                f"; no pool with them serves {job.repo}" if fenced else "; no pool has them all"
            )
    elif to is JobState.RUNNING and job.started_at is None:
        job.started_at = now
    if job.live:
        forge.done.pop(job.id, None)
        state.jobs[job.id] = forge.jobs[job.id] = job
    else:
        _bury(state, forge, job)
    if to is not JobState.QUEUED and job.id in forge.struck:
        del forge.struck[job.id]
        if not forge.struck:
            backoff.clear(state, f"unserved/{job.forge}")
    if forge.jobless and RANK[to]:  # it may be the job for which a runner came and went
        for pool in index.fitting(forge, job):
            forge.jobless.pop(pool.spec.name, None)
    _wake_pinned(state, job)
    learning.job_moved(state, job)
    if not job.anonymous:
        state.save(job)
    if not (job.anonymous or job.duplicate_of):
        state.decisions.append(Decision(now, "job." + to, message or to, job=job.id))


def _bury(state: State, forge: ForgeState, job: Job) -> None:
    state.jobs.pop(job.id, None)
    forge.jobs.pop(job.id, None)
    state.timers.cancel(("job", job.id))
    if job.anonymous:
        return
    forge.done[job.id] = job
    while True:
        oldest = next(iter(forge.done.values()))
        if len(forge.done) <= DONE_KEPT and oldest.since > state.now - DONE_KEPT_FOR:
            break
        if oldest.runner in state.runners:  # its loss is still being handled
            forge.done.move_to_end(oldest.id)
            break
        forge.done.popitem(last=False)
    _doubt_runner(state, forge, job)


def _doubt_runner(state: State, forge: ForgeState, job: Job) -> None:
    runner = state.runners.get(job.runner)
    if runner is not None:
        state.due_runners[runner] = None
        if runner.state is R.WORKING and not runner.suspect:
            runner.suspect = True
            allowance = min(EXIT_ALLOWANCE, forge.spec.settle, forge.spec.exit_allowance)
            runner.next_call_at = max(runner.next_call_at, state.now + allowance)


def _wake_pinned(state: State, job: Job) -> None:
    if job.id in state.pins:
        state.due_runners[state.pins[job.id]] = None


def _identify(state: State, forge: ForgeState, job: Job, name: str) -> None:
    """The forge names the runner that has, or had, this job."""
    if not name:
        return
    runner = state.runners.get(name)
    if RANK[job.state] == 0:
        # Old news of an earlier attempt, or overtaken by a late hint: its runner is used even so.
        if runner is not None:
            runners.mark_working(state, runner, "the forge names it as a job's runner")
        return
    if claim := forge.claims.pop(name, None):
        state.rematch(forge, state.pools[claim.pool])
    if job.runner != name and (not job.runner or runner is not None):
        job.runner = name
        state.save(job)
        index.file_job(state, job)
    # Another forge on the same server may list it too, but the runner follows its own forge.
    if runner is not None and runner.job != job.id and runner.forge == job.forge:
        runner.job = job.id
        state.save(runner)
        state.due_runners[runner] = None
        runners.mark_working(state, runner, "the forge names it as a job's runner")
        if not job.live:
            _doubt_runner(state, forge, job)
