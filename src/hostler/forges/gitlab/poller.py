"""One read of demand. GitLab lists jobs only by project, so large scopes are read in turn."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import inf

from hostler.core.reports import Demand, JobReport, JobState
from hostler.errors import AdapterError, Misconfigured, Throttled
from hostler.forges.gitlab.api import Api
from hostler.forges.gitlab.jobs import Jobs
from hostler.forges.gitlab.projects import Project, Projects

WORKERS = 6
ACTIVE_FOR = 900.0
FAIR_TURN = 3  # every third read of a project goes to the one that has waited longest
HOOK_RESERVE = 0.25  # of the budget's burst, kept for projects that a webhook wakes
READS_BY_ID = 10  # for each project in one read
TIME_LIMIT = 20.0  # no further project is begun after it


@dataclass(slots=True)
class _Read:
    jobs: dict[str, JobReport] = field(default_factory=dict)
    covered: set[int] = field(default_factory=set)  # projects whose every live job is in `jobs`
    answered: bool = False
    errors: list[AdapterError] = field(default_factory=list)


class Poller:
    def __init__(self, api: Api, jobs: Jobs) -> None:
        self._api = api
        self._budget = api.budget
        self._jobs = jobs
        self._turn = 0
        self.projects = Projects(api, jobs.project_ids)

    def busy_runners(self) -> set[str]:
        return {job.runner for one in self.projects.by_id.values() for job in one.live.values()}

    async def read(self, recheck: Sequence[JobReport]) -> Demand:
        if wait := self._budget.resting_for:
            raise Throttled(f"the rate limit of GitLab at {self._api.url} is used up", wait)
        if self._budget.level < 1:
            for job in recheck:
                self._expect(job)
            return Demand()
        read = _Read()
        try:
            await self.projects.refresh()
        except AdapterError as error:
            if not self.projects.by_id or isinstance(error, Misconfigured | Throttled):
                raise
            read.errors.append(error)
        strays = [job for job in recheck if not self._expect(job)]
        turns = self._in_turn()
        await asyncio.gather(*(self._work(turns, read) for _ in range(WORKERS)))
        await self._read_strays(strays, read)
        if read.errors and not read.answered:
            raise read.errors[0]
        complete = self.projects.listed and read.covered.issuperset(self.projects.by_id)
        problem = str(read.errors[0]) if read.errors else ""
        return Demand(tuple(read.jobs.values()), complete, complete, problem=problem)

    def _expect(self, job: JobReport) -> bool:
        """Have its project's next read account for it, as after a restart. False: it has none."""
        if project := self.projects.named(job.repo):
            project.live.setdefault(job.id, job)
            self.projects.wake(project.id)
        return project is not None

    def _in_turn(self) -> Iterator[Project]:
        """Woken projects, then active ones, then the rest, for as long as the budget lasts."""
        began = self._budget.clock()
        everyone = sorted(self.projects.by_id.values(), key=lambda p: (p.read_at, -p.active_at))
        woken = sorted((p for p in everyone if p.woken_at < inf), key=lambda p: p.woken_at)
        active = [p for p in everyone if p.live or began - p.active_at < ACTIVE_FOR]
        lines = [dict.fromkeys(line) for line in (woken, active, everyone)]
        reserve = HOOK_RESERVE * self._budget.burst if self._api.config.webhook_secret else 0
        while lines[-1] and not self._budget.resting_for:
            if self._budget.level < (1 if lines[0] else 1 + reserve):
                return
            if self._budget.clock() - began > TIME_LIMIT:
                return
            self._turn += 1
            first = next(line for line in lines if line) if self._turn % FAIR_TURN else lines[-1]
            project = next(iter(first))
            for line in lines:
                line.pop(project, None)
            yield project

    async def _work(self, turns: Iterator[Project], read: _Read) -> None:
        for project in turns:
            try:
                await self._visit(project, read)
            except AdapterError as error:
                read.errors.append(error)

    async def _visit(self, project: Project, read: _Read) -> None:
        # Before the request, so that a webhook which arrives during it wakes the project again.
        project.read_at, project.woken_at = self._budget.clock(), inf
        listing = await self._jobs.live(project.path)
        if listing is None and self._api.config.scope_kind == "project":
            raise Misconfigured(
                f"the token cannot read the jobs of {project.path}; turn on the project's CI/CD, "
                "and give the token's user the Maintainer role"
            )
        read.answered = True
        jobs, whole = listing or ([], True)
        project.open = project.open and listing is not None
        missing = project.live.keys() - {job.id for job in jobs}
        if jobs or missing:
            project.active_at = project.read_at
        if listing is None:  # nothing can be learned of its jobs, and none is ours to run
            jobs = [job for job in project.live.values() if job.state is JobState.QUEUED]
            missing, project.live = set(), {job.id: job for job in jobs}
        for job in jobs:
            self._note(project, job, read)
        if whole:
            read.covered.add(project.id)
        await self._account_for(project, missing, read)
        if not project.open:
            self.projects.close(project)

    async def _account_for(self, project: Project, missing: set[str], read: _Read) -> None:
        """Learn what became of jobs that have left the list. The rest wait for its next turn."""
        if len(missing) > 2:
            for job in await self._jobs.lately_finished(project.path):
                if job.id in missing:
                    missing.remove(job.id)
                    self._note(project, job, read)
        for number in sorted(missing)[:READS_BY_ID]:
            if fresh := await self._jobs.read(project.live[number]):
                self._note(project, fresh, read)
            else:
                del project.live[number]

    async def _read_strays(self, strays: Sequence[JobReport], read: _Read) -> None:
        try:
            for job in strays[:READS_BY_ID]:
                if not self._budget.resting_for and (fresh := await self._jobs.read(job)):
                    read.answered = True
                    outside = self.projects.listed
                    read.jobs.setdefault(job.id, _out_of_reach(fresh) if outside else fresh)
        except AdapterError as error:
            read.errors.append(error)

    @staticmethod
    def _note(project: Project, job: JobReport, read: _Read) -> None:
        before = project.live.pop(job.id, None)
        if before and not job.runner and job.state is not JobState.QUEUED:
            job = replace(job, runner=before.runner)  # GitLab does not name a deleted runner
        if not project.open:
            if not before:
                return
            job = _out_of_reach(job)
        if job.state in (JobState.QUEUED, JobState.RUNNING):
            project.live[job.id] = job
        read.jobs[job.id] = job


def _out_of_reach(job: JobReport) -> JobReport:
    """No runner of this scope would be given it, so it is not demand."""
    return replace(job, state=JobState.BLOCKED) if job.state is JobState.QUEUED else job
