"""The counts of jobs and slots that `status`, the dashboard and the metrics share, so that they
agree.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from hostler.core.accounting import routing
from hostler.core.model.records import Category, Job, LeaseState, RunnerState
from hostler.core.model.state import ForgeState, PoolState, State
from hostler.core.reports import JobState


def is_queued(job: Job) -> bool:
    """Whether a job counts as queued, which it does not if a count or another record covers it."""
    return job.state is JobState.QUEUED and not (job.counted or job.duplicate_of)


def roots(state: State) -> list[PoolState]:
    """Return the pools without their subpools, which count as part of them."""
    return [pool for pool in state.pools.values() if not pool.shape]


def _names(pools: Iterable[PoolState]) -> dict[str, None]:
    return {pool.root.spec.name: None for pool in pools}


def callers(pool: PoolState) -> int:
    """Count the callers that wait for a slot."""
    return len(pool.pending_admission) + sum(not lease.forge for lease in pool.waiting)


def queued(state: State) -> Counter[str]:
    """Count, by pool, the callers that wait and the jobs that fit it and have not started."""
    found = Counter({p.spec.name: sum(map(callers, p.with_subpools)) for p in roots(state)})
    for job, runner in state.pins.items():
        found[runner.pool] += job in state.jobs and is_queued(state.jobs[job])
    for forge in state.forges.values():
        for queue in (queue for queue in forge.queues.values() if queue.fits):
            for name in _names(routing.fitting(state, forge, queue.jobs.at(0))):
                found[name] += len(queue.jobs)
    found.update({name: len(jobs) for name, jobs in kept_back(state).items()})
    return found


def kept_back(state: State) -> dict[str, list[Job]]:
    """Return, by pool, the queued jobs that fit it but are not demand for now."""
    found: dict[str, list[Job]] = {}
    for forge in state.forges.values():
        for job in _kept_back(state, forge):
            for name in _names(routing.fitting(state, forge, job)):
                found.setdefault(name, []).append(job)
    return found


def _kept_back(state: State, forge: ForgeState) -> Iterator[Job]:
    """Yield the jobs that are held after a missed assignment, or wait at a quota or for a shape."""
    for job in forge.unassigned.values():
        if job.held_until is not None and is_queued(job) and job.id not in state.pins:
            yield job
    for quota in forge.quotas.values():
        yield from quota.waiting
    for queue in {queue: None for pool in forge.shaped for queue in pool.deferred}:
        yield from () if queue.fits or forge.queues.get(queue.key) is not queue else queue.jobs


def busy(state: State) -> Counter[str]:
    """Count, by pool, the slots with a job or a caller.

    A runner that is only being stopped has none.
    """
    found = Counter({p.spec.name: sum(s.in_use for s in p.with_subpools) for p in roots(state)})
    for runner in state.runners.values():
        if runner.state is RunnerState.WORKING:
            found[runner.pool] -= runner.is_stopping
        elif runner.category is Category.FLAGGED_BUSY:
            found[runner.pool] += not runner.is_stopping
    return found


def oldest_waits(state: State, now: float) -> dict[str, float]:
    """Return the longest wait by pool. A job counts in each pool that fits it."""
    began = [
        (lease.pool, lease.asked_at)
        for lease in state.leases.values()
        if lease.key and lease.state is LeaseState.WAITING
    ]
    for forge in state.forges.values():
        for queue in forge.queues.values():
            first = min((job.queued_at or job.since for job in queue.jobs), default=now)
            began += [(name, first) for name in _names(queue.fits)]
    for job_id, runner in state.pins.items():
        if job := state.jobs.get(job_id):
            began.append((runner.pool, job.queued_at or job.since))
    oldest: dict[str, float] = {}
    for name, since in began:
        oldest[name] = max(oldest.get(name, 0.0), now - since)
    return oldest
