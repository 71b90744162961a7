"""Poll a forge for jobs, and choose the jobs that the poll must also read by id.

A list may be partial, and a webhook may be lost, so a job that nothing mentions is asked about.
"""

from heapq import nsmallest

from hostler.core.accounting import routing
from hostler.core.actions import ReadDemand
from hostler.core.lifecycle import polling, unassigned_jobs
from hostler.core.model.records import NEVER, Job
from hostler.core.model.state import ForgeState, State
from hostler.core.reports import JobReport, JobState

MAX_RECHECKS = 50  # in one read


def read_demand(state: State, forge: ForgeState) -> None:
    """Ask for a poll of the forge's jobs, if one is due."""
    name = forge.spec.name
    if polling.begin(state, forge.reading):
        state.act(ReadDemand("poll", name, _recheck(state, forge)))


def _recheck(state: State, forge: ForgeState) -> tuple[JobReport, ...]:
    """Return the jobs that matter to hostler and that nothing has mentioned for too long."""
    quiet_since = state.now - forge.spec.recheck_after
    if forge.claims:
        _refresh_claimed(state, forge)
    if not forge.complete:
        unassigned_jobs.refresh_overdue(state, forge)
    overdue = [
        job
        for job in forge.jobs.values()
        if (job.needs_refresh or job.seen_at <= quiet_since) and _is_overdue(state, forge, job)
    ]
    if not overdue:
        return ()
    chosen = nsmallest(
        MAX_RECHECKS, overdue, key=lambda job: (not job.needs_refresh, job.checked_at)
    )
    for job in chosen:
        job.checked_at, job.needs_refresh = state.now, False
    return tuple(job.as_report() for job in chosen)


def _refresh_claimed(state: State, forge: ForgeState) -> None:
    """Have queued jobs read by id while a runner's job is unnamed, since any may be it."""
    settled = state.now - forge.spec.settle
    claimed_at = max((c.at for c in forge.claims.values() if c.at < settled), default=NEVER)
    for queue in forge.queues.values() if claimed_at != NEVER and not forge.complete else ():
        for job in queue.jobs:
            job.needs_refresh = job.needs_refresh or job.read_at <= claimed_at


def _is_overdue(state: State, forge: ForgeState, job: Job) -> bool:
    # No message ends a counted job that was cancelled in the queue, which shows as blocked.
    if job.anonymous or (job.counted and job.state is not JobState.BLOCKED):
        return False
    # The longer a job stays as it is, the less often it is worth a request.
    usual = forge.spec.recheck_after
    interval = min(max(usual, (state.now - job.since) / 4), 5 * usual)
    if not job.needs_refresh and max(job.seen_at, job.checked_at) > state.now - interval:
        return False
    if job.state is JobState.RUNNING:
        return job.runner in state.runners or bool(job.quotas)
    if job.state is JobState.BLOCKED and forge.complete and not (job.needs_refresh or job.counted):
        return False
    return bool(job.queue.fits if job.queue else routing.fitting(state, forge, job))
