"""Check `grow_on_oom`: who gets more memory and how much, and that re-runs come to an end."""

from collections import defaultdict
from math import inf
from typing import NamedTuple

from hostler.core import actions as a
from hostler.core.model.records import Lease
from hostler.core.reports import Origin
from hostler.sim.checks.coverage import Case
from hostler.sim.checks.job_knowledge import JobKnowledge
from hostler.sim.checks.observations import Observations
from hostler.sim.checks.pool_facts import asks_for_spares, keeps_runners_warm
from hostler.sim.checks.shape_room import ShapeRoom
from hostler.sim.checks.view import WorldView
from hostler.sim.model import shape_facts as facts
from hostler.sim.model.invariants import Violation
from hostler.sim.model.truth import TrueJob, TrueRunner

MAX_RERUNS = 3

Run = tuple[str, str, str]  # a forge, a run, and a job's name


class Kill(NamedTuple):
    """A job has run out of memory."""

    job: TrueJob
    runner: TrueRunner
    had: float
    at: float


class Growth:
    def __init__(
        self, world: WorldView, known: JobKnowledge, observed: Observations, room: ShapeRoom
    ) -> None:
        self.known = known
        self.observed = observed
        self.room = room
        self.world, self.clock = world, world.clock
        self._kills: list[Kill] = []
        self._asked: dict[str, list[Run]] = {}  # by runner, its last request to run jobs again
        self._reruns: dict[Run, list[float]] = defaultdict(list)  # when hostler was told of each

    def killed(self, runner: TrueRunner, job: TrueJob, had: float) -> None:
        self._kills.append(Kill(job, runner, had, self.clock.now))
        self.room.outgrown.add(job.labels)

    def giving(self, lease: Lease) -> None:
        """Check that a lease with more memory is for a job which has been seen to need that."""
        part, pool = facts.subpool(lease.shape), self.world.controller.spec.pools.get(lease.pool)
        if not (part.grown and pool and pool.shapes and pool.shapes.ram):
            return
        warm = keeps_runners_warm(pool) and asks_for_spares(pool.warm)
        if not self.world.coverage.note(Case.GROWN, "it may be for a warm runner" * warm):
            return
        jobs = [job for job in self.known.seem_queued[lease.forge] if job.labels <= part.labels]
        had = [kill.had for kill in self._kills if any(_teaches(kill.job, job) for job in jobs)]
        if not had:
            message = f"{lease.subpool} is given a lease, and no job there has earned more memory"
            raise Violation(4, message, *(job.id for job in jobs))
        if part.grown > self._twice(max(had)):
            message = f"{lease.subpool} is given a lease, for a job that had {max(had):g} GB"
            raise Violation(4, message, *(job.id for job in jobs))

    def _twice(self, had: float) -> float:
        """Return twice the memory, or the next above that which some pool has listed."""
        pools = (pool for spec in self.observed.specs for pool in spec.pools.values())
        listed = (pool.shapes.ram.listed for pool in pools if pool.shapes and pool.shapes.ram)
        return max(next((ram for ram in each if ram >= 2 * had), 2 * had) for each in listed)

    def is_for_memory(self, call: a.RerunJobs) -> bool:
        """Whether each of these jobs may be run again because it ran out of memory."""
        killed = {kill.runner.name for kill in self._kills}
        return all(job.runner in killed for job in call.jobs)

    def rerunning(self, call: a.RerunJobs) -> None:
        """Check that a job is run again only if it can get more, and only so often."""
        spec = self.world.forges[call.forge].spec
        self._asked[call.runner.name] = [(call.forge, job.run, job.name) for job in call.jobs]
        for job in call.jobs:
            kill = next((kill for kill in self._kills if kill.runner.name == job.runner), None)
            if kill is None:
                continue
            self.world.coverage.check(Case.RERUNS)
            before = sum(at < kill.at for at in self._reruns[call.forge, job.run, job.name])
            most = max(map(facts.most_ram, self.observed.versions(kill.runner.pool.name)))
            if before >= max(spec.reruns, MAX_RERUNS):
                raise Violation(10, f"{job.id} is run again after {before} re-runs", job.id)
            if kill.had >= most and before >= spec.reruns:
                message = f"{job.id} is run again, and had {kill.had:g} GB of at most {most:g}"
                raise Violation(10, message, job.id)

    def rerun_told(self, runner: str) -> None:
        for run in self._asked.pop(runner, ()):
            self._reruns[run].append(self.clock.now)

    def check_reruns(self) -> None:
        """Check that, with no faults, a job which could have had twice as much was run again."""
        spec = self.world.scenario.spec
        for job, runner, had, at in self._kills:
            shape, profile = facts.shape_in(job.labels), self.world.forges[job.forge].profile
            if shape is None or profile.advertises or profile.handles or not job.work:
                continue
            twice = self._twice(had)
            if twice > facts.most_ram(runner.pool):
                continue
            told = self._reruns[job.forge, job.work.run, job.name]
            pool = runner.pool
            possible = all(
                facts.makers(spec, pool, shape._replace(ram=r)) for r in (2 * had, twice)
            )
            self.world.coverage.check(Case.RERUNS)
            if possible and len(told) < MAX_RERUNS and max(told, default=-inf) < at:
                message = f"{job.id} ran out of memory with {had:g} GB, and was not run again"
                raise Violation(11, message, job.id, runner.name)


def _teaches(killed: TrueJob, job: TrueJob) -> bool:
    """Whether one job's need holds for another. That of a pull request holds in its run alone."""
    if not (killed.work and job.work):
        return False
    same = (killed.forge, killed.repo, killed.name) == (job.forge, job.repo, job.name)
    trusted = killed.work.origin is Origin.REPOSITORY or killed.work.run == job.work.run
    return same and killed.labels == job.labels and trusted
