"""Read repositories one by one, so that one which fails or hangs holds up no other."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass

from hostler.core.reports import JobReport, JobState
from hostler.errors import AdapterError, Throttled

STALLED_AFTER = 1.0  # after so long, the next visit begins beside a slow one
ROUND_TIMEOUT = 5.0  # after so long, a round ends and leaves slow visits running
LONG_ROUND_TIMEOUT = 30.0  # where rounds are so far apart that late results would be stale
MAX_UNDER_WAY = 16
FRESH_FOR = 10.0  # seconds for which a report of a live job may wait for the next round
FIRST_BACKOFF, MAX_BACKOFF = 5.0, 60.0  # after the second failure in a row
RETRY_GAP = 20.0  # between retries, on average, however many repositories fail
OUTAGE = 10  # so many repositories failing in a row are the forge's fault, or the token's
NAMED = 5

Visit = Callable[[], Awaitable[None]]


def some_of(repos: Collection[str]) -> str:
    """Name the first few repositories, for a message."""
    more = f" and {len(repos) - NAMED} more" if len(repos) > NAMED else ""
    return ", ".join(sorted(repos)[:NAMED]) + more


@dataclass(frozen=True, slots=True)
class Failure:
    error: AdapterError
    rest: float
    at: float


class RepoReads:
    """Runs one read, a "visit", for each repository, in rounds. One round belongs to one poll.

    A slow visit goes on in the background after its round, and a later round delivers its jobs. A
    repository that keeps failing is backed off.
    """

    def __init__(self, clock: Callable[[], float], at_once: int) -> None:
        self._clock, self._at_once = clock, at_once
        self.failed: dict[str, Failure] = {}  # each stands until its repository is next read
        self._failed_in_a_row: set[str] = set()
        self._slow: set[str] = set()  # repositories whose last visit was slow
        self._under_way: dict[str, asyncio.Task[None]] = {}
        self._found: list[tuple[float, JobReport]] = []
        self._throttled: Throttled | None = None
        self._scope_size = 0

    @property
    def unread(self) -> set[str]:
        """Return the repositories whose last visit failed or has not ended."""
        return {*self.failed, *self._under_way}

    @property
    def outage(self) -> AdapterError | None:
        """Return one of the errors if every repository seems to fail, and otherwise None."""
        failing = self._failed_in_a_row
        if failing and len(failing) >= min(OUTAGE, self._scope_size or OUTAGE):
            return self.failed[min(failing)].error
        return None

    @property
    def problem(self) -> str:
        """Describe the unread repositories, for `Demand.problem`."""
        said = []
        if self.failed:
            error = self.failed[min(self.failed)].error
            said.append(f"the jobs of {some_of(self.failed)} cannot be read: {error}")
        if late := self._under_way.keys() - self.failed.keys():
            said.append(f"the jobs of {some_of(late)} take too long to read")
        return "; ".join(said)

    def is_due(self, repo: str) -> bool:
        """Return whether the repository may be visited.

        In an outage none is backed off, since the core then backs off from the whole forge.
        """
        if repo in self._under_way:
            return False
        if repo in self._slow and len(self._under_way) >= MAX_UNDER_WAY / 2:
            return False
        failure = self.failed.get(repo)
        return not failure or self._clock() >= failure.at + failure.rest or bool(self.outage)

    def forget(self, repo: str) -> None:
        self.failed.pop(repo, None)
        self._failed_in_a_row.discard(repo)
        self._slow.discard(repo)

    def add(self, jobs: Iterable[JobReport]) -> None:
        """Record jobs that a visit has just read."""
        self._found += ((time.monotonic(), job) for job in jobs)

    def take(self) -> list[JobReport]:
        """Return the jobs recorded since the last call, in the order of their reads."""
        found, self._found = self._found, []
        return [job for _, job in found]

    async def round(self, turns: Iterable[tuple[str, Visit]], scope_size: int = 0) -> None:
        """Start these visits, and wait a limited time for them. Raises only `Throttled`.

        `scope_size` is the number of repositories in the scope, if `turns` covers them all over
        time.
        """
        self._scope_size, self._throttled = scope_size, None
        patient = self._drop_stale_jobs()
        begun: dict[str, asyncio.Task[None]] = {}
        pacing: set[asyncio.Task[None]] = set()
        slow = set(self._slow)
        for repo, visit in turns:
            begun[repo] = self._under_way[repo] = asyncio.create_task(self._visit(repo, visit))
            # Let the visit charge its first request before `turns` looks at the API quota.
            await asyncio.sleep(0)
            if repo not in slow:
                pacing.add(begun[repo])
            if len(pacing) >= self._at_once:
                pacing = await _unfinished_and_not_stalled(pacing)
            failing = self._failed_in_a_row & begun.keys()
            if self._throttled or len(failing) >= OUTAGE or len(self._under_way) >= MAX_UNDER_WAY:
                break
        brisk = [task for repo, task in begun.items() if repo not in slow]
        if begun:
            awaited = brisk if brisk and not patient else begun.values()
            await asyncio.wait(awaited, timeout=LONG_ROUND_TIMEOUT if patient else ROUND_TIMEOUT)
        if len(self._under_way) >= scope_size > 0:  # there is nobody to hold up
            await asyncio.wait(self._under_way.values(), return_when=asyncio.FIRST_COMPLETED)
        for task in filter(asyncio.Task.done, begun.values()):
            task.result()
        if self._throttled:
            raise self._throttled

    async def close(self) -> None:
        tasks = list(self._under_way.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _drop_stale_jobs(self) -> bool:
        """Drop live jobs that were read too long ago, and return whether there were any.

        The core dates every report by the poll that brings it, so an old report would pass for
        fresh.
        """
        oldest, live = time.monotonic() - FRESH_FOR, (JobState.QUEUED, JobState.RUNNING)
        found = self._found
        self._found = [(at, job) for at, job in found if at > oldest or job.state not in live]
        return len(self._found) < len(found)

    async def _visit(self, repo: str, visit: Visit) -> None:
        began = time.monotonic()
        try:
            await visit()
        except Throttled as error:
            self._throttled = error
        except AdapterError as error:
            last, longest = self.failed.get(repo), max(MAX_BACKOFF, RETRY_GAP * len(self.failed))
            rest = min(max(2 * last.rest, FIRST_BACKOFF), longest) if last else 0.0
            self.failed[repo] = Failure(error, rest, self._clock())
            self._failed_in_a_row.add(repo)
        else:
            self.failed.pop(repo, None)
            self._failed_in_a_row.clear()
        finally:
            del self._under_way[repo]
            (self._slow.add if time.monotonic() - began >= ROUND_TIMEOUT else self._slow.discard)(
                repo
            )


async def _unfinished_and_not_stalled(tasks: set[asyncio.Task[None]]) -> set[asyncio.Task[None]]:
    done, rest = await asyncio.wait(
        tasks, timeout=STALLED_AFTER, return_when=asyncio.FIRST_COMPLETED
    )
    return rest if done else set()
