"""Gather all that an answer may draw on: the core's queries, the history and
the failure reports.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from math import inf
from typing import TypeVar

from hostler.core.model.records import Decision, Job, Lease, Machine, Runner
from hostler.core.reports import JobState
from hostler.errors import AdapterError
from hostler.explain.answer import Entry
from hostler.explain.words import MAX_QUOTE, duration, time_of_day
from hostler.runtime.service import Runtime

R = TypeVar("R", Job, Lease, Machine, Runner)

MAX_TIMELINE = 60
CONSOLE_TIMEOUT = 2.5  # a live machine's comes from its provider, which may be what is wrong
FORGE_TIMEOUT = 2.0


class View:
    """One request's access to those.

    The core may step at any `await`, so read related facts first.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.queries = runtime.core.queries
        self.history = runtime.store.history
        self.redact = runtime.logger.redact
        self.now = runtime.clock.now()  # the state's own is that of its last step
        self.compositions: dict[str, str] = {}  # a list of jobs asks for the same one often
        self._offset = runtime.clock.offset

    @cached_property
    def kept_back(self) -> dict[str, list[Job]]:
        return self.queries.kept_back()

    def wall(self, at: float) -> float:
        """Convert a time on the core's clock to Unix time."""
        return at + self._offset

    def age(self, since: float) -> str:
        return duration(self.now - since)

    def clock(self, at: float) -> str:
        return time_of_day(self.wall(at), self.wall(self.now))

    async def records(self, sort: type[R], ids: Iterable[str]) -> dict[str, R]:
        """Return records by id, live or past. Those that history has forgotten are left out."""
        live: dict[str, R] = getattr(self.queries, f"{sort.__name__.lower()}s")
        wanted = [name for name in dict.fromkeys(ids) if name]
        found = {name: live[name] for name in wanted if name in live}
        if missing := [name for name in wanted if name not in found]:
            found |= {record.id: record for record in await self.having(sort, "id", missing)}
        return found

    async def record(self, sort: type[R], name: str) -> R | None:
        return (await self.records(sort, [name])).get(name)

    async def having(self, sort: type[R], column: str, values: Iterable[str]) -> list[R]:
        """Return the stored records whose column has one of these values."""
        kind = sort.__name__.lower()
        found = await asyncio.to_thread(self.history.records, kind, column, list(values))
        return [record for record in found if isinstance(record, sort)]

    async def decisions(self, **about: str) -> list[Decision]:
        """Return the latest decisions about a job, lease or machine."""
        if not any(about.values()):
            return []
        return await asyncio.to_thread(
            lambda: self.history.decisions(since=-inf, limit=MAX_TIMELINE, **about)
        )

    async def between(
        self, start: float, end: float, kinds: Iterable[str], pool: str, limit: int = 200
    ) -> list[Decision]:
        """Return a pool's decisions of these kinds in a span of time."""
        read = self.history.decisions_between
        return await asyncio.to_thread(read, start, end, kinds, limit, pool=pool)

    async def console(self, machine: str, of_failed: bool = False) -> list[str]:
        """Return all that is kept of a machine's output; with `of_failed`, only if it failed."""
        if of_failed and not ((found := await self.record(Machine, machine)) and found.failed):
            return []
        try:
            async with asyncio.timeout(CONSOLE_TIMEOUT):
                return await self.runtime.failures.lines(machine)
        except TimeoutError:
            return []

    async def conclusion(self, job: Job) -> str:
        """Ask the forge how a job ended. A poll shows only that the job has left the lists."""
        forge = self.runtime.setup.forges.get(job.forge)
        with suppress(AdapterError, TimeoutError):
            async with asyncio.timeout(FORGE_TIMEOUT):
                report = await forge.job(job.as_report()) if forge else None
                return report.conclusion if report and report.state is JobState.DONE else ""
        return ""

    def _entry(self, decision: Decision) -> Entry:
        message = self.redact(decision.message)  # it may end in a machine's whole last output
        brief = message.partition("\n")[0][:MAX_QUOTE]
        brief += "" if brief == message else "..."
        return Entry(
            self.wall(decision.at), decision.kind, brief, decision.warning,
            decision.pool, decision.machine, decision.lease, decision.runner, decision.job,
        )  # fmt: skip

    def timeline(self, *threads: Iterable[Decision]) -> list[Entry]:
        """Merge decisions by time. Within one step, an earlier thread's decisions come first."""
        merged = dict.fromkeys(self._entry(decision) for thread in threads for decision in thread)
        return sorted(merged, key=lambda entry: entry.at)[-MAX_TIMELINE:]
