"""Say how many spare slots `next_stage` may keep, and how many it must, for invariant 6.

Both follow from what hostler was told of blocked jobs and of their runs.
"""

from collections import defaultdict
from math import inf

from hostler.core import events as e
from hostler.core.reports import JobReport, JobState
from hostler.core.spec import PoolSpec
from hostler.sim.checks.job_knowledge import JobKnowledge
from hostler.sim.checks.pool_facts import keeps_runners_warm
from hostler.sim.checks.progress import Progress
from hostler.sim.checks.view import WorldView
from hostler.sim.model.truth import TrueJob

BETWEEN_STAGES = 15.0
MISLEADING = ("hook_late", "hook_doubled", "lagging_list", "job_out_of_sight", "id_used_again")

Run = tuple[str, str, str]  # the forge, the repository and its id


class Stages:
    def __init__(self, world: WorldView, known: JobKnowledge, progress: Progress) -> None:
        self.known = known
        self.progress = progress
        self.world, self.clock = world, world.clock
        self._told: dict[Run, dict[TrueJob, tuple[JobState, float]]] = defaultdict(dict)  # and when
        self._live_at: dict[Run, float] = {}  # when it last may have seemed to be under way

    def told(self, event: e.Event) -> None:
        """Note the reports of an event, before `JobKnowledge` does."""
        if isinstance(event, e.JobsHinted):
            self._reports(event.forge, event.jobs)
        elif isinstance(event, e.DemandRead):
            jobs = self.world.forges[event.forge].jobs
            for job in self.known.seem_live[event.forge]:
                self._live_at[_run_of(event.forge, job.shown[-1][1])] = self.clock.now
            news = (each for each in event.demand.blocked if not jobs[each.id].told_running)
            self._reports(event.forge, (*event.demand.jobs, *news))
        elif isinstance(event, e.RunnerRead) and event.job:
            self._reports(self.world.runners[event.runner].forge, (event.job,))

    def _reports(self, forge: str, reports: tuple[JobReport, ...]) -> None:
        for report in reports:
            run, job = _run_of(forge, report), self.world.forges[forge].jobs[report.id]
            self._live_at[run] = self.clock.now
            if self._told[run].get(job, (None,))[0] is not report.state:
                self._told[run][job] = report.state, self.clock.now

    def most(self, pool: PoolSpec) -> int:
        """Count the jobs that may seem to wait for a run that is under way or between stages."""
        count = 0
        for run, jobs in self._told.items() if pool.warm.next_stage else ():
            live = any(self._may_seem_to_run(job) for job in jobs)
            if live or self.clock.now <= self._live_at[run] + BETWEEN_STAGES + 1:
                count += sum(pool.name in self._pools(job) for job in self._blocked(run))
        return min(count, pool.warm.next_stage)

    def least(self, pool: PoolSpec) -> int:
        """Count the jobs for this pool alone that surely seem to wait for a running one."""
        world = self.world
        if not pool.warm.next_stage or any(world.dice.injected[fault] for fault in MISLEADING):
            return 0
        since = max(world.controller.started_at, self.clock.now - pool.max_job_time + 1)
        count = 0
        for run, jobs in self._told.items():
            fresh = {job: state for job, (state, at) in jobs.items() if at > since}
            if any(state is job.state is JobState.RUNNING for job, state in fresh.items()):
                count += sum(
                    job in fresh and job.state is JobState.BLOCKED and job.run != ""
                    for job in self._blocked(run)
                    if self._pools(job) == [pool.name] and len(self.progress.fitting(job)) == 1
                )
        return min(count, pool.warm.next_stage)

    def _may_seem_to_run(self, job: TrueJob) -> bool:
        has_runner = job.runner is not None and not job.runner.over
        return (
            has_runner
            or (job in self.known.seem_live[job.forge] and job.state is not JobState.QUEUED)
            or job.misled_at > -inf
        )

    def _blocked(self, run: Run) -> list[TrueJob]:
        return [job for job, (state, _) in self._told[run].items() if state is JobState.BLOCKED]

    def _pools(self, job: TrueJob) -> list[str]:
        """Return the pools whose bare machines could take the job."""
        pools = (self.world.controller.spec.pools[name] for name in self.progress.fitting(job))
        bare = (pool for pool in pools if not keeps_runners_warm(pool))
        return [pool.name for pool in bare if job.labels <= pool.offers[job.forge]]


def _run_of(forge: str, report: JobReport) -> Run:
    return forge, report.repo, report.run
