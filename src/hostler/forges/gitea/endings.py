"""Learn how, when and on which runner jobs have ended, which Gitea's lists of live jobs never say.

A job that leaves those lists is read by id. If there are many, or a runner of ours has had a job
that no poll showed, the ends of the lists of finished jobs are read.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from math import ceil

from cachetools import FIFOCache

from hostler.core.reports import JobReport, JobState, RunnerRef
from hostler.errors import AdapterError
from hostler.forges.act.paging import USUAL_PAGE
from hostler.forges.gitea import wire

MAX_REMEMBERED = 5000
MAX_PAGES = 4  # of each list
TIMEOUT = 3.0  # the poll's other jobs wait meanwhile
# One at a time, since a list of several is sorted by status first.
_STATUSES = ("success", "failure", "cancelled")

ReadPage = Callable[[str, int, int], Awaitable[wire.Jobs]]  # by status, page and size


class Endings:
    def __init__(self, read_page: ReadPage) -> None:
        self._read_page = read_page
        # By id: those that run on our runners, or that could.
        self._live: dict[str, JobReport] = {}
        self.unread: FIFOCache[str, JobReport] = FIFOCache(MAX_REMEMBERED)  # by id
        self.runner_names: FIFOCache[str, str] = FIFOCache(MAX_REMEMBERED)  # ours, by id
        self._explained: FIFOCache[str, bool] = FIFOCache(MAX_REMEMBERED)  # runners
        self._unexplained: set[str] = set()
        self._sought: set[str] = set()  # unread jobs that the lists were searched for in vain

    def follow(self, jobs: Iterable[JobReport], is_complete: bool) -> None:
        """Take a poll's jobs. Those that earlier polls had and a complete one lacks are unread."""
        shown = {job.id: job for job in jobs}
        left = {key: job for key, job in self._live.items() if key not in shown}
        if is_complete:
            self.unread.update(left)
        self._live = shown if is_complete else shown | dict(islice(left.items(), MAX_REMEMBERED))

    def note(self, job: JobReport) -> None:
        """Take a job that has been read by id or has come by webhook. Its end needs no read."""
        if job.state is JobState.DONE and job.conclusion:
            self._live.pop(job.id, None)
            self.unread.pop(job.id, None)
            self._explained[job.runner] = True
            self._unexplained.discard(job.runner)

    def runner_spent(self, runner: RunnerRef) -> None:
        """Note that Gitea has deleted a runner, as it does when the runner's job ends."""
        self.runner_names[runner.ref] = runner.name
        if runner.ref and runner.name not in self._explained:
            self._unexplained.add(runner.name)

    def runner_of(self, job: wire.Job) -> str:
        """Return the name of a job's runner. Once that is deleted, a job may have only its id."""
        return job.runner_name or self.runner_names.get(str(job.runner_id), "")

    async def listed(self, by_id: int) -> Sequence[wire.Job]:
        """Return the finished jobs that are looked for, unless `by_id` reads can find them all."""
        wanted, found = self.unread.keys() - self._sought, []
        if not self._unexplained and len(wanted) <= by_id:
            return ()
        runners, self._unexplained, self._sought = self._unexplained, set(), set(self.unread)

        async def search(status: str) -> None:
            last = ceil((await self._read_page(status, 1, 1)).total_count / USUAL_PAGE)
            for page in range(last, max(0, last - MAX_PAGES), -1):
                if not runners and len(wanted) <= by_id:
                    return
                for job in (await self._read_page(status, page, USUAL_PAGE)).jobs or ():
                    if str(job.id) in wanted or self.runner_of(job) in runners:
                        found.append(job)
                        wanted.discard(str(job.id))
                        runners.discard(self.runner_of(job))

        with suppress(AdapterError, TimeoutError):
            async with asyncio.timeout(TIMEOUT):
                for status in _STATUSES:
                    if runners or len(wanted) > by_id:
                        await search(status)
        return found
