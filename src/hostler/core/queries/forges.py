"""Questions about one forge: its jobs, and the pools that serve them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hostler.core.accounting import routing, subpools
from hostler.core.lifecycle import other_runners
from hostler.core.model.records import Job, Runner
from hostler.core.model.state import ForgeState, PoolState, State
from hostler.core.queries import job_progress
from hostler.core.shapes import ShapeRules, subpool_name
from hostler.core.spec import Labels


class QuotaPosition(NamedTuple):
    """Where a job waits at an owner's or a repository's quota."""

    key: str  # the config key that sets the quota
    position: int  # from 1


class ForgeQueries:
    """One forge as it is now. Get another after the core's next step."""

    def __init__(self, state: State, forge: ForgeState) -> None:
        self._state, self._forge = state, forge
        self.spec, self.name = forge.spec, forge.spec.name
        self.jobs: Mapping[str, Job] = forge.jobs
        self.lists_all_queued = forge.complete  # its last read showed every queued job
        self.is_unreadable = forge.reading.failures > 0
        # When its last poll began, unless one is under way.
        self.polled_at = None if forge.reading.in_flight else forge.reading.began

    def recent_job(self, job_id: str) -> Job | None:
        """Return a job that is live, or has ended within about an hour."""
        return self._forge.jobs.get(job_id) or self._forge.done.get(job_id)

    def anonymous_jobs(self) -> int:
        """Count the queued jobs that the forge gives only as a number, as a scale set does."""
        return sum(map(len, self._forge.anonymous.values()))

    def offers(self) -> dict[str, Labels]:
        """Return the labels of each pool that serves the forge."""
        return {pool.spec.name: pool.spec.offers[self.name] for pool in self._forge.declared}

    def pools_with(self, labels: Labels) -> list[str]:
        """Return the pools that have these labels, whatever repositories they serve."""
        return _names(routing.offering(self._state, self._forge, labels))

    def pools_of_others(self, labels: Labels) -> list[str]:
        """Return the pools that have these labels, and do not serve this forge."""
        pools = (pool for pool in self._state.spec.pools.values() if self.name not in pool.offers)
        return [pool.name for pool in pools if labels and labels.issubset(pool.labels)]

    def pools_for(self, job: Job) -> list[str]:
        """Return the pools that have the job's labels and serve its repository."""
        return _names(routing.fitting(self._state, self._forge, job))

    def pools_to_try(self, job: Job) -> list[str]:
        """Return those pools, less any that are left out after a missed assignment."""
        return _names(job.queue.fits) if job.queue and job.queue.fits else self.pools_for(job)

    def subpools_for(self, job: Job) -> list[str]:
        """Return those pools by the names under which the history has the job's waits."""
        key = subpools.key_of(job.labels, job.ram)
        pools = routing.fitting(self._state, self._forge, job)
        declared = [p.spec.name for p in pools if job.labels <= p.spec.offers[self.name]]
        return declared or [subpool_name(pool.spec.name, key) for pool in pools]

    def shape_refusals(self, labels: Labels) -> dict[str, str]:
        """Return, by pool, why it refuses the shape that these labels ask it for."""
        pools = (pool for pool in self._forge.declared if not pool.shape)
        found = {p.spec.name: subpools.refusal(self._state, p, self.name, labels) for p in pools}
        return {name: refusal for name, refusal in found.items() if refusal}

    def shape_rules(self, pool: str) -> ShapeRules | None:
        return self._state.spec.pools[pool].shapes

    def waits_for_a_shape(self, job: Job) -> bool:
        """Whether the job's pools have as many other shapes in use as they may."""
        return job.queue is not None and routing.is_deferred(self._forge, job.queue)

    def on_same_server(self) -> list["ForgeQueries"]:
        return [ForgeQueries(self._state, other) for other in self._forge.same_server]

    def unfit(self) -> Iterator[tuple[Job, int]]:
        """Yield the oldest job of each queue that nothing serves, with that queue's length."""
        return (each for each in self.without_pool() if not self.is_served_elsewhere(each[0]))

    def without_pool(self) -> Iterator[tuple[Job, int]]:
        """Yield the same for each queue that no pool fits, though other runners may serve it."""
        for queue in self._forge.queues.values():
            if not (queue.fits or routing.is_deferred(self._forge, queue)):
                yield queue.jobs.at(0), len(queue.jobs)

    def is_served_elsewhere(self, job: Job) -> bool:
        """Whether runners that are not hostler's take jobs with its labels."""
        return other_runners.serve(self._state, self._forge, job.labels)

    def pinned_runner(self, job: Job) -> Runner | None:
        """Return the runner that was started for this job alone, if there is one."""
        return self._state.pins.get(job.id)

    def quota_position(self, job: Job) -> QuotaPosition | None:
        quota = job.blocked_by
        return QuotaPosition(quota.key, quota.waiting.position(job) + 1) if quota else None

    def progress(self, job: Job, now: float) -> job_progress.Progress | None:
        """Return what a queued job has on the way. None until a read confirms that it is demand."""
        return job_progress.of(self._state, self._forge, job, now)


def _names(pools: tuple[PoolState, ...]) -> list[str]:
    return [pool.root.spec.name for pool in pools]
