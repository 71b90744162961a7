"""When forges and providers are read."""

from heapq import nsmallest
from math import inf

from hostler.core.accounting import backoff, indexes
from hostler.core.actions import ListMachines, ListRunners, ReadDemand
from hostler.core.lifecycle import unassigned_jobs
from hostler.core.model.reasons import Message
from hostler.core.model.records import NEVER, Job
from hostler.core.model.state import ForgeState, Poll, ProviderState, State
from hostler.core.reports import Fault, JobReport, JobState

MIN_READ_GAP = 1.0  # after the last began, however many hints ask for one
EXPECTING_INTERVAL = 3.0  # between lists while a removal is awaited
MAX_RETRY_DELAY = 60.0
RECHECKS_A_READ = 50


def read_demand(state: State, forge: ForgeState) -> None:
    name = forge.spec.name
    if _begin(state, forge.reading):
        state.act(ReadDemand("poll", name, _recheck(state, forge)))


def list_runners(state: State, forge: ForgeState) -> None:
    if _begin(state, forge.listing):
        state.act(ListRunners("sweep", forge.spec.name))


def list_machines(state: State, provider: ProviderState) -> None:
    if _begin(state, provider.listing):
        state.act(ListMachines("sweep", provider.spec.name))


def read_soon(state: State, forge: ForgeState) -> None:
    _hasten(state, forge.reading, MIN_READ_GAP)


def list_soon(state: State, provider: ProviderState, awaited_for: float = 0.0) -> None:
    """The longer that something has been awaited, the less likely it is to come this moment."""
    gap = max(EXPECTING_INTERVAL, awaited_for / 2)
    _hasten(state, provider.listing, gap)


def apply_intervals(state: State) -> None:
    """A new config may have shortened them."""
    for forge in state.forges.values():
        _hasten(state, forge.reading, forge.spec.poll)
        _hasten(state, forge.listing, forge.spec.sweep_interval)
    for provider in state.providers.values():
        _hasten(state, provider.listing, provider.spec.list_interval)


def succeeded(state: State, poll: Poll, interval: float, problem: Message | None = None) -> None:
    """Schedule the next read. `problem` describes a part of this one that failed."""
    if problem:
        backoff.report(state, poll.problem, problem)
    elif state.problems:
        backoff.clear(state, poll.problem)
    poll.in_flight, poll.failures = False, 0
    poll.due = min(poll.due, poll.began + interval)
    state.timers.set(poll.timer, poll.due)


def failed(state: State, poll: Poll, interval: float, fault: Fault, what: Message | None) -> None:
    """Schedule a retry. `what` begins the problem's message; with none, none is reported."""
    poll.in_flight = False
    poll.failures += 1
    wait = backoff.delay(poll.failures, min(interval, 5.0), max(interval, MAX_RETRY_DELAY))
    poll.due = state.now + max(wait, fault.retry_after)
    state.timers.set(poll.timer, poll.due)
    if what:
        problem = backoff.report(state, poll.problem, what.with_detail(fault.message))
        problem.failures, problem.fault = poll.failures, fault.kind.value
        state.save(problem)
        backoff.pause(state, problem, poll.due)


def _begin(state: State, poll: Poll) -> bool:
    if poll.in_flight or state.stopping or state.wait_until(poll.due, *poll.timer):
        return False
    poll.in_flight, poll.began, poll.due = True, state.now, inf
    return True


def _hasten(state: State, poll: Poll, gap: float) -> None:
    if not poll.failures:
        poll.due = min(poll.due, poll.began + gap)
        if not poll.in_flight:
            state.timers.set(poll.timer, poll.due)


def _recheck(state: State, forge: ForgeState) -> tuple[JobReport, ...]:
    """The jobs that matter to us and that nothing has mentioned for too long."""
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
        RECHECKS_A_READ, overdue, key=lambda job: (not job.needs_refresh, job.checked_at)
    )
    for job in chosen:
        job.checked_at, job.needs_refresh = state.now, False
    return tuple(job.as_report() for job in chosen)


def _refresh_claimed(state: State, forge: ForgeState) -> None:
    """No news has named the job that a runner took, so any queued one may be it."""
    settled = state.now - forge.spec.settle
    claimed_at = max((c.at for c in forge.claims.values() if c.at < settled), default=NEVER)
    for queue in forge.queues.values() if claimed_at != NEVER and not forge.complete else ():
        for job in queue.jobs:
            job.needs_refresh = job.needs_refresh or job.read_at <= claimed_at


def _is_overdue(state: State, forge: ForgeState, job: Job) -> bool:
    # No news ends a counted job that was cancelled in the queue, which shows as blocked.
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
    return bool(job.queue.fits if job.queue else indexes.fitting(forge, job))
