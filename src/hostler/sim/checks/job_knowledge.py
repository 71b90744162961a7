"""Track what hostler has been told about each job, whether it was true or not.

A checker may hold against hostler only a job that was truly reported as queued. It may excuse
hostler only by a job that hostler has cause to think queued.
"""

from collections.abc import Iterable, Iterator
from math import inf

from hostler.core import events as e
from hostler.core.reports import JobReport, JobState
from hostler.core.spec import Labels, PoolSpec
from hostler.sim.checks.failures import Failures
from hostler.sim.checks.view import WorldView
from hostler.sim.model.shape_facts import fits, scale_sets
from hostler.sim.model.truth import TrueJob, TrueRunner


class JobKnowledge:
    def __init__(self, world: WorldView, failures: Failures) -> None:
        self.failures = failures
        self.world, self.clock = world, world.clock
        self.counts: dict[tuple[str, Labels], int] = {}  # the latest, by forge and labels
        self._counted: dict[tuple[str, Labels], tuple[float, float]] = {}  # above 0: from, until
        self.read_at: dict[str, float] = {}  # by forge, when its latest read of demand began
        self.seem_queued: dict[str, dict[TrueJob, None]] = {name: {} for name in world.forges}
        self.seem_live: dict[str, dict[TrueJob, None]] = {name: {} for name in world.forges}
        # Gone with no guest to say whether they had a job, which may still be listed as queued.
        self.unaccounted: dict[TrueRunner, float] = {}
        self.unmatched: dict[TrueRunner, float] = {}  # has a job, but the core knows not which

    def waiting_for(self, pool: PoolSpec) -> Iterator[TrueJob]:
        """Yield every job with the pool's labels that hostler may think is queued."""
        spec = self.world.controller.spec
        for forge in pool.offers:
            yield from (j for j in self.seem_queued[forge] if fits(spec, pool, forge, j.labels))

    def most_waiting(self, pool: PoolSpec) -> int:
        """Count those jobs, with counted jobs and callers that have no slot."""
        counted = sum(
            self.counts.get((forge, labels), 0)
            for forge in pool.offers
            for labels in scale_sets(pool, forge).values()
        )
        callers = (each for each in self.world.callers.values() if each.pool == pool.name)
        return (
            counted
            + sum(caller.needs_a_slot for caller in callers)
            + sum(1 for _ in self.waiting_for(pool))
        )

    def notified(self, event: e.JobsHinted) -> None:
        self.reports(event.forge, event.jobs, None)

    def counted(self, event: e.DemandCounted) -> None:
        self.reports(event.forge, event.jobs, None)
        for labels, count in event.waiting.items():
            key, now = (event.forge, labels), self.clock.now
            if count and not self.counts.get(key):
                self._counted[key] = min(now, self.counted_since(*key)), inf
            elif self.counts.get(key) and not count:
                self._counted[key] = self.counted_since(*key), now
            self.counts[key] = count

    def counted_since(self, forge: str, labels: Labels) -> float:
        """Return since when a count has been above 0.

        One that has just fallen still stands, since the core may have acted earlier in this step.
        """
        since, until = self._counted.get((forge, labels), (inf, inf))
        return since if self.clock.now <= until else inf

    def read(self, event: e.DemandRead) -> None:
        name, demand = event.forge, event.demand
        began = self.read_at[name] = event.began - self.world.controller.skew
        self.reports(name, demand.jobs, began)
        if not demand.queued_complete:
            return
        shown = {report.id for report in demand.jobs}
        for job in list(self.seem_live[name]):
            if job.id not in shown and job.repo not in demand.unread:
                self._not_queued(job, began, over=not job.out_of_sight)
        for runner, since in list(self.unaccounted.items()):
            if runner.forge == name and since < began:
                del self.unaccounted[runner]
        for runner, since in list(self.unmatched.items()):
            if runner.forge == name and since < began:
                runner.known_used = True
                del self.unmatched[runner]

    def reports(self, forge: str, reports: Iterable[JobReport], began: float | None) -> None:
        """Note reports on jobs. `began` is None for those that a forge has pushed."""
        jobs, runners = self.world.forges[forge].jobs, self.world.runners
        for report in reports:
            job = jobs[report.id]
            if runner := runners.get(report.runner):
                runner.known_used, runner.named_at = True, min(runner.named_at, self.clock.now)
                self.failures.worked(runner)
            if report.state is JobState.QUEUED:
                self._queued(job, began, counted=report.counted)
                continue
            job.told_running |= report.state is not JobState.BLOCKED
            if report.conclusion and job.state is not JobState.DONE:
                job.false_end_at = self.clock.now
            over = report.state is JobState.DONE and bool(report.conclusion)
            if report.state is JobState.RUNNING:
                self.seem_live[forge][job] = None
            self._not_queued(job, self.clock.now if began is None else began, over=over)

    def _queued(self, job: TrueJob, began: float | None, *, counted: bool) -> None:
        now = self.clock.now
        if not counted and (began is not None or not job.told_running):
            left = job.state is not JobState.QUEUED or job not in self.seem_queued[job.forge]
            if left and job.first_told_at < inf:
                job.retold_at = now
            self.seem_queued[job.forge][job] = self.seem_live[job.forge][job] = None
            job.first_told_at, job.last_told_at = min(job.first_told_at, now), now
        # Once hostler has been misled, only a read that began later puts that right.
        trusted = job.misled_at == -inf or (began is not None and began > job.misled_at)
        if job.told_at == inf and trusted:
            job.told_at = now

    def _not_queued(self, job: TrueJob, as_of: float, *, over: bool) -> None:
        if job.state is JobState.QUEUED:
            job.told_at, job.misled_at = inf, self.clock.now
        elif as_of > job.last_told_at or (as_of == self.clock.now and job.told_running):
            was_queued = job in self.seem_queued[job.forge]
            self.seem_queued[job.forge].pop(job, None)
            if over:
                self.seem_live[job.forge].pop(job, None)
            if was_queued and job.runner in self.unmatched and job.runner:
                job.runner.known_used = True  # it must not stand for another job as well
                del self.unmatched[job.runner]

    def restarted(self) -> None:
        for forge in self.world.forges.values():
            for job in forge.jobs.values():  # it may have forgotten them, and believe a late hook
                job.told_running = False
            for job in forge.queue if forge.profile.webhooks == "counts" else ():
                job.told_at = inf  # a count is not stored, and the next may be late
