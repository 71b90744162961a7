"""Finding jobs by reading repositories. GitHub has no list of jobs, nor of an owner's runs."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from itertools import cycle

from hostler.core.reports import JobReport, JobState
from hostler.forges.github import payloads
from hostler.forges.github.auth import Api
from hostler.forges.github.budget import POLLING, ROTATION, Ration
from hostler.forges.github.client import Denied
from hostler.forges.github.jobs import Jobs, ended

FEW_REPOS = 5  # so many are read on every poll, even with webhooks
RELIST_AFTER = 900.0
REMEMBER_REPO = 86400.0
MAX_RUNS = 200  # of one repository in one read
MAX_FOLLOWED = 1000
AT_ONCE = 4


class Scanner:
    def __init__(self, api: Api, jobs: Jobs) -> None:
        self._api, self._jobs = api, jobs
        self._polling, self._rotation = (Ration(api.limit, s) for s in (POLLING, ROTATION))
        # By name in lower case, the next to be read first.
        self._repos: OrderedDict[str, str] = OrderedDict()
        self._customers: OrderedDict[str, float] = OrderedDict()  # when each last had a job for us
        self._turns = cycle((True, False))
        self._listed_at: float | None = None
        # Runs last seen live. One that changes status between two lists can be in neither.
        self._followed: dict[str, set[str]] = {}
        self.complete = False  # whether the last scan saw every live job
        if api.scope.kind == "repo":
            self._repos[api.scope.name.lower()] = api.scope.name

    @property
    def eager(self) -> bool:
        """Whether each poll tries to read everything."""
        return self._api.config.webhook_secret is None or len(self._repos) <= FEW_REPOS

    @property
    def ration(self) -> Ration:
        return self._polling if self.eager else self._rotation

    def heard(self, job: JobReport, for_us: bool) -> None:
        """Lists lag behind webhooks, and a complete scan must not miss what one has told."""
        if self._api.scope.kind == "enterprise":
            return
        key = job.repo.lower()
        self._repos.setdefault(key, job.repo)
        if for_us:
            self._customers[key] = self._api.clock()
        if self.eager and job.state is not JobState.DONE:
            followed = self._followed.setdefault(key, set())
            if len(followed) < MAX_FOLLOWED:
                followed.add(job.run)

    async def scan(self, found: list[JobReport], in_time: Callable[[], bool]) -> bool:
        """Read as many repositories as the ration covers. False if it covers nothing."""
        self.complete = False
        if not self.ration.open:
            return False
        await self._list_repos()
        unread, whole = set(self._repos), True
        while unread and self.ration.open and in_time():
            key = self._next(unread)
            unread.remove(key)
            try:
                whole &= await self._read(key, found)
            except Denied as denied:
                # An organisation can hold repositories that the token was not given.
                if self._api.scope.kind == "repo" or denied.reply.status != 404:
                    raise
                whole = False
        self.complete = whole and self.eager and not unread
        return True

    def _next(self, unread: set[str]) -> str:
        """In rotation, with every other turn for the repositories that use our runners."""
        if not self.eager and next(self._turns):
            for key in self._customers:
                if key in unread:
                    self._customers.move_to_end(key)
                    return key
        key = next(key for key in self._repos if key in unread)
        self._repos.move_to_end(key)
        return key

    async def _list_repos(self) -> None:
        now, scope = self._api.clock(), self._api.scope
        if scope.kind == "repo" or (self._listed_at and now - self._listed_at < RELIST_AFTER):
            return
        pages = await self._api.pages(f"{scope.path}/repos", payloads.Repos, self.ration)
        live = (
            repo for page in pages for repo in page.root if not (repo.archived or repo.disabled)
        )
        listed = {repo.full_name.lower(): repo.full_name for repo in live}
        for key in list(self._repos):
            if key not in listed and now - self._customers.get(key, 0) > REMEMBER_REPO:
                for table in (self._repos, self._customers, self._followed):
                    table.pop(key, None)
        self._repos.update(listed)
        self._listed_at = now

    async def _read(self, key: str, found: list[JobReport]) -> bool:
        repo, ration = self._repos[key], self.ration
        listed: dict[str, None] = {}
        whole = True
        # A run that is under way, or waits for an approval, can hold queued jobs too.
        for status in ("queued", "in_progress", "waiting")[: 3 if self.eager else 2]:
            path = f"/repos/{repo}/actions/runs"
            pages = await self._api.pages(path, payloads.Runs, ration, status=status)
            numbers = sorted({run.id for page in pages for run in page.workflow_runs})
            whole &= all(page.total_count <= len(numbers) for page in pages)
            listed.update(dict.fromkeys(map(str, numbers)))
        followed = self._followed.setdefault(key, set()) if self.eager else set()
        runs = [*listed, *sorted(followed - listed.keys())]

        async def read_run(run: str) -> None:
            try:
                jobs = [job.report(repo) for job in await self._jobs.of_run(repo, run, ration)]
                over = all(job.state is JobState.DONE for job in jobs)
                if not over and run not in listed:
                    over = await self._jobs.run_ended(repo, run, ration)
            except Denied as denied:
                if denied.reply.status != 404:
                    raise
                jobs, over = [], True
            found.extend(map(ended, jobs) if over else jobs)
            (followed.discard if over else followed.add)(run)

        for first in range(0, min(len(runs), MAX_RUNS), AT_ONCE):
            reads = map(read_run, runs[first : first + AT_ONCE])
            for error in await asyncio.gather(*reads, return_exceptions=True):
                if error:
                    raise error
        return whole and len(runs) <= MAX_RUNS
