"""A cache of the repository and workflow names that a job list gives only as ids."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from math import inf

from cachetools import FIFOCache

from hostler.errors import AdapterError

LOOKUP_TIMEOUT = 1.0
AT_ONCE = 8
MAX_REMEMBERED = 20_000


class NameCache:
    """Names by id. A lookup gets one short wait, and its failure never fails the poll.

    Each id is looked up once, whatever the answer, and again after `kept_for` seconds. An unknown
    name reads as "".
    """

    def __init__(self, kept_for: float = inf) -> None:
        self._kept_for = kept_for
        self._known: FIFOCache[int, str] = FIFOCache(MAX_REMEMBERED)
        self._asked_at: FIFOCache[int, float] = FIFOCache(MAX_REMEMBERED)

    def __getitem__(self, key: int) -> str:
        return self._known.get(key, "")

    async def learn_together(
        self, keys: Iterable[int], read: Callable[[], Awaitable[Mapping[int, str]]]
    ) -> None:
        """Call `read` once for all the names, if any of these ids is due."""
        if not (new := self._new(keys)):
            return
        self._asked_at.update(dict.fromkeys(new, time.monotonic()))
        with suppress(AdapterError, TimeoutError):
            async with asyncio.timeout(LOOKUP_TIMEOUT):
                self._known.update(await read())

    async def learn_each(self, keys: Iterable[int], read: Callable[[int], Awaitable[str]]) -> None:
        """Look up a few of the due ids, with one request each. The rest wait for the next call."""

        async def look_up(key: int) -> None:
            async def one() -> dict[int, str]:
                return {key: await read(key)}

            await self.learn_together([key], one)

        await asyncio.gather(*map(look_up, self._new(keys)[:AT_ONCE]))

    def _new(self, keys: Iterable[int]) -> list[int]:
        """Return the ids that are due, with those never looked up first."""
        asked_at, due = self._asked_at, time.monotonic() - self._kept_for
        found = dict.fromkeys(key for key in keys if key and asked_at.get(key, due) <= due)
        return sorted(found, key=lambda key: asked_at.get(key, -inf))
