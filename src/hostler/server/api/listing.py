"""What the lists of jobs and of leases share: their filters, their limit and their search."""

import asyncio
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass
from math import inf, isfinite
from typing import TypeVar

from aiohttp import web

from hostler.config.problems import quoted, suggestion
from hostler.core.model.records import Job, Lease
from hostler.errors import Refused
from hostler.explain.view import View
from hostler.server.api.routing import GRANT
from hostler.server.auth.access import Grant
from hostler.settings import split_commas

R = TypeVar("R", Job, Lease)

DEFAULT_LIMIT, MAX_LIMIT = 100, 1000
MAX_SEARCHED = 32_000  # ended records; `until` reaches earlier ones
_BATCH = 500
QUERY = {
    "state": "States, with commas between them.",
    "pool": "Only this pool's.",
    "since": "A Unix time: only those that got their state then or later.",
    "until": "A Unix time: only those that got their state before then.",
    "limit": f"The most rows, up to {MAX_LIMIT}. Default: {DEFAULT_LIMIT}.",
}


@dataclass(frozen=True, slots=True)
class Wanted:
    grant: Grant
    states: frozenset[str]  # empty: any
    pool: str
    since: float
    until: float
    limit: int

    @classmethod
    def of(cls, request: web.Request, states: Collection[str]) -> "Wanted":
        """Read the parameters of `QUERY`. Raises `Refused` or `Forbidden`."""
        query, grant = request.query, request[GRANT]
        asked = {word.lower().replace("-", "_") for word in split_commas(query.getall("state", ()))}
        if unknown := asked - {*states}:
            raise Refused(f"no state {quoted(min(unknown))}{suggestion(min(unknown), states)}")
        if pool := query.get("pool", ""):
            grant.check(pool)
        limit = _number(request, "limit", DEFAULT_LIMIT)
        if limit not in range(1, MAX_LIMIT + 1):
            raise Refused(f"limit must be a whole number from 1 to {MAX_LIMIT}")
        since, until = _number(request, "since", -inf), _number(request, "until", inf)
        return cls(grant, frozenset(asked), pool, since, until, int(limit))

    def shows(self, pool: str) -> bool:
        return self.pool in ("", pool) and self.grant.sees(pool)

    def has(self, state: str, since: float) -> bool:
        return (state in self.states or not self.states) and self.since <= since < self.until


def _number(request: web.Request, name: str, default: float) -> float:
    try:
        if name not in request.query:
            return default
        if isfinite(number := float(request.query[name])):
            return number
    except ValueError:
        pass
    raise Refused(f"{name} must be a number")


class Search:
    """Goes through records in batches: the live ones, and then the ended ones, newest first."""

    def __init__(self, view: View, wanted: Wanted) -> None:
        self._view, self._wanted = view, wanted
        self.gave_up = False  # with older records unread

    async def batches(
        self, sort: type[R], live: list[R], with_ended: bool, **having: str
    ) -> AsyncIterator[list[R]]:
        live = sorted(live, key=lambda record: -record.since)
        seen = {(record.id, record.created_at) for record in live}
        for first in range(0, len(live), _BATCH):
            yield live[first : first + _BATCH]
        offset, kind = self._view.wall(0), sort.__name__.lower()
        # A record is stored for the last time soon after it has got its last state.
        since, before = self._wanted.since - offset, self._wanted.until - offset + 3600
        for limit in (_BATCH, 8 * _BATCH, MAX_SEARCHED) if with_ended else ():
            found = await asyncio.to_thread(
                self._view.history.ended, kind, since=since, before=before, limit=limit, **having
            )
            ended = [record for record in reversed(found) if isinstance(record, sort)]
            new = [record for record in ended if (record.id, record.created_at) not in seen]
            seen |= {(record.id, record.created_at) for record in new}
            for first in range(0, len(new), _BATCH):
                yield new[first : first + _BATCH]
            if len(found) < limit:
                return
        self.gave_up = with_ended
