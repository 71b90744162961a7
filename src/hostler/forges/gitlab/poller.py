"""One poll of GitLab. It lists jobs only by project, so a large scope is read over many polls."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf

from hostler.core.reports import Demand, JobReport, JobState
from hostler.errors import AdapterError, Misconfigured, Throttled
from hostler.forges.blocked_jobs import BlockedJobs
from hostler.forges.gitlab.api import Api
from hostler.forges.gitlab.jobs import Hidden, Jobs
from hostler.forges.gitlab.projects import Project, Projects
from hostler.forges.repo_reads import ROUND_TIMEOUT, RepoReads, Visit, some_of

WORKERS = 6
ACTIVE_FOR = 900.0
FAIR_TURN = 3  # every third read of a project goes to the one that has waited longest
WEBHOOK_RESERVE = 0.25  # of the API quota's burst, kept for projects that a webhook wakes
HINT_RESERVE = 0.5  # of that burst. With less left, blocked jobs are not read
READS_BY_ID = 10  # for each project in one read
TIME_LIMIT = 20.0  # no further project is begun after it


class Poller:
    """Reads as many projects as the API quota allows, the most urgent first."""

    def __init__(self, api: Api, jobs: Jobs) -> None:
        self._api = api
        self._quota = api.quota
        self._jobs = jobs
        self._turn = 0
        self._reads = RepoReads(api.quota.clock, WORKERS)
        self._in_part: set[str] = set()  # projects whose last list may have missed a job
        self._blocked = BlockedJobs()
        self.projects = Projects(api, jobs.project_ids)

    def busy_runners(self) -> set[str]:
        """Return the names of the runners that the known live jobs are on."""
        return {job.runner for one in self.projects.by_id.values() for job in one.live.values()}

    async def read(self, recheck: Sequence[JobReport]) -> Demand:
        if wait := self._quota.resting_for:
            raise Throttled(f"the rate limit of GitLab at {self._api.url} is used up", wait)
        if self._quota.level < 1:
            for job in recheck:
                self._expect(job)
            return Demand(problem=self._problem())
        errors: list[AdapterError] = []
        try:
            await self.projects.refresh()
        except AdapterError as error:
            if not self.projects.by_id or isinstance(error, Misconfigured | Throttled):
                raise
            errors.append(error)
        projectless = [job for job in recheck if not self._expect(job)]
        paths = self._forget_former_paths()
        visited: set[str] = set()
        try:
            await self._reads.round(self._visits(visited), len(paths))
        except Throttled as error:
            errors.append(error)
        jobs = {job.id: job for job in self._reads.take()}
        # Before the next wait, in which a late visit could end and keep its jobs from this read.
        unread, problem = self._reads.unread | self._in_part, self._problem()
        jobs = {job.id: job for job in await self._read_projectless(projectless, errors)} | jobs
        throttled = next((error for error in errors if isinstance(error, Throttled)), None)
        if not jobs and (failure := throttled or self._reads.outage):
            raise failure
        reached = paths <= visited | unread and not (throttled or (unread and paths <= unread))
        complete = self.projects.listed and reached
        problem = str(errors[0]) if errors else problem
        blocked = await self._blocked.take()
        return Demand(
            (*jobs.values(),), complete, complete, (), problem, tuple(sorted(unread)), blocked
        )

    async def close(self) -> None:
        await self._reads.close()
        await self._blocked.close()

    def _problem(self) -> str:
        in_part = self._in_part and f"only some jobs of {some_of(self._in_part)} could be read"
        return self._reads.problem or in_part or ""

    def _forget_former_paths(self) -> set[str]:
        """Drop the failures of paths that no project has any more, and return the present paths."""
        paths = {project.path for project in self.projects.by_id.values()}
        for path in self._reads.failed.keys() - paths:
            self._reads.forget(path)
        self._in_part &= paths
        return paths

    def _visits(self, visited: set[str]) -> Iterator[tuple[str, Visit]]:
        for project in self._in_turn():
            # Before the request, so that a webhook which arrives during it wakes the project again.
            project.read_at, project.woken_at = self._quota.clock(), inf
            visited.add(project.path)
            yield project.path, partial(self._visit, project)

    def _expect(self, job: JobReport) -> bool:
        """Make the next read of the job's project account for it.

        False if the project is unknown.
        """
        if project := self.projects.named(job.repo):
            project.live.setdefault(job.id, job)
            self.projects.wake(project.id)
        return project is not None

    def _in_turn(self) -> Iterator[Project]:
        """Yield projects while the quota lasts: those woken by a webhook, the active, then the
        rest.
        """
        began = self._quota.clock()
        due = (p for p in self.projects.by_id.values() if self._reads.is_due(p.path))
        everyone = sorted(due, key=lambda p: (p.read_at, -p.active_at))
        woken = sorted((p for p in everyone if p.woken_at < inf), key=lambda p: p.woken_at)
        active = [p for p in everyone if p.live or began - p.active_at < ACTIVE_FOR]
        lines = [dict.fromkeys(line) for line in (woken, active, everyone)]
        reserve = WEBHOOK_RESERVE * self._quota.burst if self._api.config.webhook_secret else 0
        while lines[-1] and not self._quota.resting_for:
            if self._quota.level < (1 if lines[0] else 1 + reserve):
                return
            if self._quota.clock() - began > TIME_LIMIT:
                return
            self._turn += 1
            first = next(line for line in lines if line) if self._turn % FAIR_TURN else lines[-1]
            project = next(iter(first))
            for line in lines:
                line.pop(project, None)
            yield project

    async def _visit(self, project: Project) -> None:
        try:
            jobs, whole = await self._jobs.live(project.path)
        except Hidden as hidden:
            self._give_up(project)
            if self._api.config.scope_kind == "project" or (project.open and not hidden.is_gone):
                raise
            self.projects.close(project)
            return
        missing = project.live.keys() - {job.id for job in jobs}
        if jobs or missing:
            project.active_at = project.read_at
        for job in jobs:
            self._note(project, job)
        (self._in_part.discard if whole else self._in_part.add)(project.path)
        await self._account_for(project, missing)
        if not project.open:
            self.projects.close(project)
        elif self._quota.level >= HINT_RESERVE * self._quota.burst:
            read = partial(self._jobs.blocked, project.path)
            self._blocked.begin((int(job.run) for job in jobs), read)

    def _give_up(self, project: Project) -> None:
        """Forget the jobs of an unreadable project, and report its queued ones as blocked."""
        live, project.live = project.live, {}
        self._reads.add(_out_of_reach(j) for j in live.values() if j.state is JobState.QUEUED)

    async def _account_for(self, project: Project, missing: set[str]) -> None:
        """Read what became of jobs that have left the list.

        Any beyond a limit wait for next time.
        """
        if len(missing) > 2:
            for job in await self._jobs.lately_finished(project.path):
                if job.id in missing:
                    missing.remove(job.id)
                    self._note(project, job)
        for number in sorted(missing)[:READS_BY_ID]:
            if fresh := await self._jobs.read(project.live[number]):
                self._note(project, fresh)
            else:
                del project.live[number]

    async def _read_projectless(
        self, projectless: Sequence[JobReport], errors: list[AdapterError]
    ) -> list[JobReport]:
        """Read, by id, jobs whose project is not among the scope's known ones."""
        found = []
        with suppress(TimeoutError):
            async with asyncio.timeout(ROUND_TIMEOUT):
                for job in projectless[:READS_BY_ID]:
                    try:
                        if not self._quota.resting_for and (fresh := await self._jobs.read(job)):
                            found.append(_out_of_reach(fresh) if self.projects.listed else fresh)
                    except AdapterError as error:
                        errors.append(error)
        return found

    def _note(self, project: Project, job: JobReport) -> None:
        before = project.live.pop(job.id, None)
        if before and not job.runner and job.state is not JobState.QUEUED:
            job = replace(job, runner=before.runner)  # GitLab does not name a deleted runner
        if not project.open:
            if not before:
                return
            job = _out_of_reach(job)
        if job.state in (JobState.QUEUED, JobState.RUNNING):
            project.live[job.id] = job
        self._reads.add([job])


def _out_of_reach(job: JobReport) -> JobReport:
    """Report a queued job as blocked, since no runner of this scope would be given it."""
    return replace(job, state=JobState.BLOCKED) if job.state is JobState.QUEUED else job
