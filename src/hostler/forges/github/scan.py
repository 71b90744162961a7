"""Find jobs by reading repositories, since GitHub lists neither a scope's jobs nor its runs."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from math import inf

from hostler.core.reports import JobReport, JobState
from hostler.errors import Unavailable
from hostler.forges.github import payloads
from hostler.forges.github.auth import Api
from hostler.forges.github.client import Denied
from hostler.forges.github.jobs import Jobs, ended
from hostler.forges.github.rate_limits import POLLING, ROTATION, ApiQuota, QuotaReserved
from hostler.forges.repo_reads import RepoReads, Visit, some_of

FEW_REPOS = 5  # so many are read on every poll, even with webhooks
RELIST_AFTER, RELIST_AFTER_FAILURE = 900.0, 60.0
REMEMBER_REPO = 86400.0
MIN_RUNS, MAX_RUNS = 8, 200  # of one repository in one read; between the two, the quota decides
OTHERS_WAIT = 60.0  # if not every run can be read, one with no job for us waits so much longer
MAX_FOLLOWED = 1000
AT_ONCE = 4


@dataclass(slots=True)
class Followed:
    """A run that was live when last seen.

    It is followed by id, since a run that changes its status between two lists is in neither.
    """

    read_at: float = -inf
    for_us: bool = False  # a live job of its fits a pool
    waits: bool = False  # and one such is queued

    @property
    def due_at(self) -> float:
        return self.read_at + (0 if self.for_us else OTHERS_WAIT)


class Scanner:
    """Reads each repository's live runs, and then each run's jobs, as far as the quota allows."""

    def __init__(self, api: Api, jobs: Jobs, fits: Callable[[JobReport], bool]) -> None:
        self._api, self._jobs, self._fits = api, jobs, fits
        self._polling, self._rotation = (ApiQuota(api.limit, s) for s in (POLLING, ROTATION))
        self.reads = RepoReads(api.clock, at_once=1)  # GitHub asks for one request at a time
        # By name in lower case, the next to be read first.
        self._repos: OrderedDict[str, str] = OrderedDict()
        self._served_at: OrderedDict[str, float] = OrderedDict()  # when each last had a job for us
        self._turns = cycle((True, False))
        self._relist_at = -inf
        self._listing_problem = ""
        self._followed: dict[str, dict[str, Followed]] = {}
        self._skipped: dict[str, list[Followed]] = {}  # where a repository was read in part
        self.unread: set[str] = set()  # by the last scan, as they fail, are slow or are too busy
        self.complete = False  # whether it saw every live job of the others
        if api.scope.kind == "repo":
            self._repos[api.scope.name.lower()] = api.scope.name

    @property
    def eager(self) -> bool:
        """Return whether each poll tries to read every repository, and not only the next few."""
        return self._api.config.webhook_secret is None or len(self._repos) <= FEW_REPOS

    @property
    def quota(self) -> ApiQuota:
        return self._polling if self.eager else self._rotation

    @property
    def problem(self) -> str:
        long_ago = self._api.clock() - 2 * OTHERS_WAIT
        behind = [
            self._repos[key]
            for key, runs in self._skipped.items()
            if self.eager and any(run.read_at < long_ago for run in runs)
        ]
        busy = behind and f"{some_of(behind)} has more live runs than a poll can read"
        return "; ".join(filter(None, (self._listing_problem, self.reads.problem, busy or "")))

    def on_webhook(self, job: JobReport) -> None:
        """Follow a webhook's run.

        Lists lag behind webhooks, and a complete scan must not miss it.
        """
        if self._api.scope.kind == "enterprise":
            return
        key = job.repo.lower()
        self._repos.setdefault(key, job.repo)
        if self._fits(job):
            self._served_at[key] = self._api.clock()
        if self.eager and job.state is not JobState.DONE:
            followed = self._followed.setdefault(key, {})
            if len(followed) < MAX_FOLLOWED:
                followed.setdefault(job.run, Followed())

    async def scan(self, found: list[JobReport], in_time: Callable[[], bool]) -> bool:
        """Add the jobs of as many repositories as the quota covers. False if it covers none."""
        self.complete = False
        if not self.quota.open:
            return False
        await self._list_repos()
        left = set(self._repos)
        try:
            await self.reads.round(self._in_turn(left, in_time), len(self._repos))
        finally:
            found += self.reads.take()
            self.unread = self.reads.unread | {self._repos[key] for key in self._skipped}
        if outage := self.reads.outage:
            raise outage
        # The core takes a complete read to show which queued jobs our runners have taken.
        unsure = any(run.waits for runs in self._skipped.values() for run in runs)
        reached = all(self._repos[key] in self.unread for key in left & self._repos.keys())
        some_read = not self.unread or len(self.unread) < len(self._repos)
        self.complete = self.eager and reached and some_read and not unsure
        return True

    def _in_turn(self, left: set[str], in_time: Callable[[], bool]) -> Iterator[tuple[str, Visit]]:
        due = {key for key in left if self.reads.is_due(self._repos[key])}
        while (due := due & self._repos.keys()) and self.quota.open and in_time():
            key = self._next(due)
            due.remove(key)
            left.remove(key)
            yield self._repos[key], partial(self._visit, key, self._repos[key])

    def _next(self, due: set[str]) -> str:
        """Return the next repository in rotation.

        With webhooks, every other turn goes to a retry, or to a repository that uses our runners.
        """
        if not self.eager and next(self._turns):
            for repo, failure in self.reads.failed.items():
                if isinstance(failure.error, Unavailable) and repo.lower() in due:
                    return repo.lower()
            for key in self._served_at:
                if key in due:
                    self._served_at.move_to_end(key)
                    return key
        key = next(key for key in self._repos if key in due)
        self._repos.move_to_end(key)
        return key

    async def _list_repos(self) -> None:
        now, scope = self._api.clock(), self._api.scope
        if scope.kind == "repo" or now < self._relist_at:
            return
        try:
            pages = await self._api.pages(f"{scope.path}/repos", payloads.Repos, self.quota)
        except Unavailable as error:
            if self._relist_at == -inf:
                raise
            self._relist_at, self._listing_problem = now + RELIST_AFTER_FAILURE, str(error)
            return
        live = (
            repo for page in pages for repo in page.root if not (repo.archived or repo.disabled)
        )
        listed = {repo.full_name.lower(): repo.full_name for repo in live}
        for key in self._repos.keys() - listed.keys():
            gone = self._repos[key] in self.reads.failed
            if gone or now - self._served_at.get(key, 0) > REMEMBER_REPO:
                self._drop(key)
        for key, repo in listed.items():
            if self._repos.get(key, repo) != repo:
                self.reads.forget(self._repos[key])
            self._repos[key] = repo
        self._relist_at, self._listing_problem = now + RELIST_AFTER, ""

    def _drop(self, key: str) -> None:
        self.reads.forget(self._repos.get(key, ""))
        for table in (self._repos, self._served_at, self._followed, self._skipped):
            table.pop(key, None)

    async def _visit(self, key: str, repo: str) -> None:
        if key in self._repos:
            self._skipped[key] = []  # until it has been read to its end
        with suppress(QuotaReserved):
            listed, whole, name = await self._list_runs(repo)
            if key in self._repos and (key := self._renamed(key, name)):
                await self._read_runs(key, self._repos[key], listed, whole)

    async def _list_runs(self, repo: str) -> tuple[set[str], bool, str]:
        """Return a repository's live runs, whether those are all, and its name as they give it."""
        listed, whole, name = set[str](), True, repo
        # A run that is under way, or waits for an approval, can hold queued jobs too.
        for status in ("queued", "in_progress", "waiting")[: 3 if self.eager else 2]:
            path = f"/repos/{repo}/actions/runs"
            pages = await self._api.pages(path, payloads.Runs, self.quota, status=status)
            runs = {str(run.id): run for page in pages for run in page.workflow_runs}
            whole &= all(page.total_count <= len(runs) for page in pages)
            name = next((run.repository.full_name for run in runs.values() if run.repository), name)
            listed.update(runs)
            for run in runs.values():
                self._jobs.origins.note(run)
        return listed, whole, name

    def _renamed(self, key: str, name: str) -> str:
        """Follow a repository's rename, and return its key, or "" if it has left the scope."""
        if name.lower() != key:
            followed, scope = self._followed.get(key, {}), self._api.scope
            self._drop(key)
            if scope.kind != "repo" and not scope.holds(name, ""):
                return ""
            key = name.lower()
            self._repos.setdefault(key, name)
            self._followed.setdefault(key, {}).update(followed)
        return key

    async def _read_runs(self, key: str, repo: str, listed: set[str], whole: bool) -> None:
        """Read the jobs of the most overdue runs, and record those that were skipped."""
        followed = self._followed.setdefault(key, {})
        for run in () if self.eager else followed.keys() - listed:
            del followed[run]  # webhooks tell of its end
        for run in listed:
            followed.setdefault(run, Followed())
        # Of those never read, the newest first.
        order = sorted(followed, key=lambda run: (followed[run].due_at, -int(run)))
        count = 0
        while count < min(len(order), MAX_RUNS) and (count < MIN_RUNS or self.quota.half_open):
            reads = (self._read_run(repo, run, followed, listed) for run in order[count:][:AT_ONCE])
            for error in await asyncio.gather(*reads, return_exceptions=True):
                if error:
                    raise error
            count += AT_ONCE
        skipped = [followed[run] for run in order[count:] if run in followed]
        skipped += [] if whole else [Followed()]
        if skipped and key in self._repos:
            self._skipped[key] = skipped
        else:
            self._skipped.pop(key, None)

    async def _read_run(
        self, repo: str, run: str, followed: dict[str, Followed], listed: Collection[str]
    ) -> None:
        try:
            jobs = [job.report(repo) for job in await self._jobs.of_run(repo, run, self.quota)]
            over = all(job.state is JobState.DONE for job in jobs)
            if not over and run not in listed:
                over = await self._jobs.run_ended(repo, run, self.quota)
        except Denied as denied:
            if denied.reply.status != 404:
                raise
            jobs, over = [], True
        self.reads.add(map(ended, jobs) if over else jobs)
        states = {job.state for job in jobs if self._fits(job)} - {JobState.DONE}
        if over and run not in listed:
            followed.pop(run, None)
        else:
            followed[run] = Followed(self._api.clock(), bool(states), JobState.QUEUED in states)
