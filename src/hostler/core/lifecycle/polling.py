"""When forges and providers are read."""

from heapq import nsmallest
from math import inf

from hostler.core.accounting import backoff, indexes
from hostler.core.actions import ListMachines, ListRunners, ReadDemand
from hostler.core.lifecycle import unassigned_jobs
from hostler.core.model.records import NEVER, Job
from hostler.core.model.state import ForgeState, Poll, ProviderState, State
from hostler.core.reports import Fault, JobReport, JobState

SOONEST_READ = 1.0  # after the last began, however many hints ask for one
EXPECTING_INTERVAL = 3.0  # between lists while a removal is awaited
LONGEST_RETRY = 60.0
RECHECKS_A_READ = 50


def read_demand(state: State, forge: ForgeState) -> None:
    name = forge.spec.name
    if _begin(state, forge.reading, "read", name):
        state.act(ReadDemand("poll", name, _recheck(state, forge)))


def list_runners(state: State, forge: ForgeState) -> None:
    if _begin(state, forge.listing, "runners", forge.spec.name):
        state.act(ListRunners("sweep", forge.spec.name))


def list_machines(state: State, provider: ProviderState) -> None:
    if _begin(state, provider.listing, "machines", provider.spec.name):
        state.act(ListMachines("sweep", provider.spec.name))


def read_soon(state: State, forge: ForgeState) -> None:
    _hasten(state, forge.reading, "read", forge.spec.name, SOONEST_READ)


def list_soon(state: State, provider: ProviderState, awaited_for: float = 0.0) -> None:
    """The longer that something has been awaited, the less likely it is to come this moment."""
    gap = max(EXPECTING_INTERVAL, awaited_for / 2)
    _hasten(state, provider.listing, "machines", provider.spec.name, gap)


def apply_intervals(state: State) -> None:
    """A new config may have shortened them."""
    for name, forge in state.forges.items():
        _hasten(state, forge.reading, "read", name, forge.spec.poll)
        _hasten(state, forge.listing, "runners", name, forge.spec.sweep_interval)
    for name, provider in state.providers.items():
        _hasten(state, provider.listing, "machines", name, provider.spec.list_interval)


def succeeded(
    state: State, poll: Poll, kind: str, name: str, interval: float, problem: str = ""
) -> None:
    """Schedule the next read. `problem` describes a part of this one that failed."""
    if problem:
        backoff.report(state, f"{kind}/{name}", problem)
    elif state.problems:
        backoff.clear(state, f"{kind}/{name}")
    poll.in_flight, poll.failures = False, 0
    poll.due = min(poll.due, poll.began + interval)
    state.timers.set((kind, name), poll.due)


def failed(
    state: State, poll: Poll, kind: str, name: str, interval: float, fault: Fault, what: str
) -> None:
    """Schedule a retry. `what` begins the problem's message; with none, none is reported."""
    poll.in_flight = False
    poll.failures += 1
    wait = backoff.delay(poll.failures, min(interval, 5.0), max(interval, LONGEST_RETRY))
    poll.due = state.now + max(wait, fault.retry_after)
    state.timers.set((kind, name), poll.due)
    if what:
        problem = backoff.report(state, f"{kind}/{name}", f"{what}: {fault.message}")
        problem.failures, problem.fault = poll.failures, fault.kind.value
        state.save(problem)
        backoff.pause(state, problem, poll.due)


def _begin(state: State, poll: Poll, kind: str, name: str) -> bool:
    if poll.in_flight or state.stopping or state.wait_until(poll.due, kind, name):
        return False
    poll.in_flight, poll.began, poll.due = True, state.now, inf
    return True


def _hasten(state: State, poll: Poll, kind: str, name: str, gap: float) -> None:
    if not poll.failures:
        poll.due = min(poll.due, poll.began + gap)
        if not poll.in_flight:
            state.timers.set((kind, name), poll.due)


def _recheck(state: State, forge: ForgeState) -> tuple[JobReport, ...]:
    """The jobs that matter to us and that nothing has mentioned for too long."""
    quiet_since = state.now - forge.spec.recheck_after
    if forge.claims:
        _doubt_claimed(state, forge)
    if not forge.complete:
        unassigned_jobs.ask(state, forge)
    overdue = [
        job
        for job in forge.jobs.values()
        if (job.doubted or job.seen_at <= quiet_since) and _is_overdue(state, forge, job)
    ]
    if not overdue:
        return ()
    chosen = nsmallest(RECHECKS_A_READ, overdue, key=lambda job: (not job.doubted, job.checked_at))
    for job in chosen:
        job.checked_at, job.doubted = state.now, False
    return tuple(job.as_report() for job in chosen)


def _doubt_claimed(state: State, forge: ForgeState) -> None:
    """No news has named the job that a runner took, so any queued one may be it."""
    settled = state.now - forge.spec.settle
    claimed_at = max((c.at for c in forge.claims.values() if c.at < settled), default=NEVER)
    for queue in forge.queues.values() if claimed_at != NEVER and not forge.complete else ():
        for job in queue.jobs:
            job.doubted = job.doubted or job.read_at <= claimed_at


def _is_overdue(state: State, forge: ForgeState, job: Job) -> bool:
    # No news ends a counted job that was cancelled in the queue, which shows as blocked.
    if job.anonymous or (job.counted and job.state is not JobState.BLOCKED):
        return False
    # The longer a job stays as it is, the less often it is worth a request.
    usual = forge.spec.recheck_after
    interval = min(max(usual, (state.now - job.since) / 4), 5 * usual)
    if not job.doubted and max(job.seen_at, job.checked_at) > state.now - interval:
        return False
    if job.state is JobState.RUNNING:
        return job.runner in state.runners or bool(job.shares)
    if job.state is JobState.BLOCKED and forge.complete and not (job.doubted or job.counted):
        return False
    return bool(job.filed.fits if job.filed else indexes.fitting(forge, job))
