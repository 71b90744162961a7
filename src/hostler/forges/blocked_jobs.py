"""List the blocked jobs of runs that are new, for `Demand.blocked`.

They are not part of every poll, since a forge keeps some for days, and an idle poll would pay.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from cachetools import LRUCache

from hostler.core.reports import JobReport
from hostler.errors import AdapterError

PATIENCE = 0.05  # the poll's other jobs wait meanwhile. A slower answer goes with a later poll
AT_ONCE = 4
MAX_RUNS = 20_000

Read = Callable[[set[int]], Awaitable[list[JobReport]]]  # from the ids of runs


class BlockedJobs:
    """Reads once for each run. They are only a hint, so a read that fails is not repeated."""

    def __init__(self) -> None:
        self._seen: LRUCache[int, bool] = LRUCache(MAX_RUNS)
        self._reads: list[asyncio.Task[list[JobReport]]] = []
        self._has_begun = False  # since the last `take`

    def begin(self, runs: Iterable[int], read: Read) -> None:
        """Start `read` with those of the live runs that are new, if there are any."""

        async def attempt() -> list[JobReport]:
            with suppress(AdapterError):
                return await read(new)
            return []

        new = {run for run in runs if not self._seen.get(run)}
        if new and sum(not task.done() for task in self._reads) < AT_ONCE:
            self._seen.update(dict.fromkeys(new, True))
            self._reads.append(asyncio.create_task(attempt()))
            self._has_begun = True

    async def take(self) -> tuple[JobReport, ...]:
        """Return what has been read since the last call."""
        if self._has_begun and self._reads:
            self._has_begun = False
            await asyncio.wait(self._reads, timeout=PATIENCE)
        done = [task for task in self._reads if task.done()]
        self._reads = [task for task in self._reads if not task.done()]
        return tuple(job for task in done for job in task.result())

    async def close(self) -> None:
        reads, self._reads = self._reads, []
        for task in reads:
            task.cancel()
        await asyncio.gather(*reads, return_exceptions=True)
