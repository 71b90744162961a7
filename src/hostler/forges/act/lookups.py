"""A cache of what a job list gives only as ids: repositories' names, and the facts of runs."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from math import inf
from typing import Generic, NamedTuple, TypeVar

from cachetools import FIFOCache

from hostler.core.reports import Origin
from hostler.errors import AdapterError, Misconfigured

LOOKUP_TIMEOUT = 1.0
RETRY_AFTER = 15.0
AT_ONCE = 8
MAX_REMEMBERED = 20_000

T = TypeVar("T")


class RunFacts(NamedTuple):
    """What a job's report takes from its run."""

    workflow: str = ""
    origin: Origin = Origin.UNKNOWN
    scheduled: bool = False


class Lookups(Generic[T]):
    """Values by id. A lookup gets one short wait, and its failure never fails the poll.

    An id is looked up once, and again after `kept_for` seconds. That holds for a refusal too, but a
    lookup that gets no answer is repeated sooner. An id that is not known reads as `unknown`.
    """

    def __init__(self, unknown: T, kept_for: float = inf) -> None:
        self._unknown, self._kept_for = unknown, kept_for
        self._known: FIFOCache[int, T] = FIFOCache(MAX_REMEMBERED)
        self._due_at: FIFOCache[int, float] = FIFOCache(MAX_REMEMBERED)

    def __getitem__(self, key: int) -> T:
        return self._known.get(key, self._unknown)

    def __contains__(self, key: int) -> bool:
        return key in self._known

    def due(self, keys: Iterable[int]) -> list[int]:
        """Return the ids that are due for a lookup, with those never looked up first."""
        due_at, now = self._due_at, time.monotonic()
        found = dict.fromkeys(key for key in keys if key and due_at.get(key, now) <= now)
        return sorted(found, key=lambda key: due_at.get(key, -inf))

    async def learn_together(
        self, keys: Iterable[int], read: Callable[[], Awaitable[Mapping[int, T]]]
    ) -> None:
        """Call `read` once for all the values, if any of these ids is due."""
        if not (due := self.due(keys)):
            return
        self._put_off(due, min(RETRY_AFTER, self._kept_for))
        try:
            async with asyncio.timeout(LOOKUP_TIMEOUT):
                found = await read()
        except Misconfigured:
            found = {}
        except (AdapterError, TimeoutError):
            return
        self._known.update(found)
        self._put_off([*due, *found], self._kept_for)

    async def learn_each(self, keys: Iterable[int], read: Callable[[int], Awaitable[T]]) -> None:
        """Look up a few of the due ids, with one request each. The rest wait for the next call."""

        async def look_up(key: int) -> None:
            async def one() -> dict[int, T]:
                return {key: await read(key)}

            await self.learn_together([key], one)

        await asyncio.gather(*map(look_up, self.due(keys)[:AT_ONCE]))

    def _put_off(self, keys: Iterable[int], seconds: float) -> None:
        self._due_at.update(dict.fromkeys(keys, time.monotonic() + seconds))
