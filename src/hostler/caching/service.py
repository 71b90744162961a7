"""The main loop of a cache service: serve by hostler's settings, and report back."""

import asyncio
import resource
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

from hostler.caching.app import serving
from hostler.caching.cache import Cache
from hostler.caching.link import Link
from hostler.caching.protocol import Answer, Orders, Query, Report, Settings
from hostler.errors import Unavailable
from hostler.util.retries import delays


class Service:
    """`say` takes a line for the log. `path` replaces the directory that hostler names."""

    def __init__(self, link: Link, say: Callable[[str], None], path: str = "") -> None:
        self._link, self._say, self._path = link, say, path
        self._cache: Cache | None = None
        self._problem = ""  # why it is not serving

    async def run(self) -> None:
        """Serve until cancelled, also while hostler is down. Raises `Misconfigured`."""
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        orders = await self._sync(Report())
        while True:
            settings = orders.settings
            task = asyncio.create_task(self._serve(settings))
            try:
                while orders.settings == settings:
                    if task.done():
                        task.result()
                    if self._cache is None:  # it may soon have news, so hostler must not hold it
                        await asyncio.sleep(1 if self._problem else 0.1)
                    answers = tuple(map(self._answer, orders.queries))
                    orders = await self._sync(self._report(answers))
            finally:
                task.cancel()
                await asyncio.wait([task])

    def _answer(self, query: Query) -> Answer:
        if self._cache is None:
            return Answer(query.number, problem=self._problem or "it is still starting")
        return self._cache.answer(query)

    def _report(self, answers: tuple[Answer, ...]) -> Report:
        report = self._cache.report() if self._cache else Report(problem=self._problem)
        return replace(report, answers=answers, waits=self._cache is not None)

    async def _sync(self, report: Report) -> Orders:
        """Send the report until hostler takes it."""
        pauses, said = delays(0.5, 5), ""
        while True:
            try:
                return await self._link.sync(report)
            except Unavailable as error:
                if str(error) != said:
                    self._say(said := str(error))
                report = replace(report, answers=())  # they may be what is too large to pass
                await asyncio.sleep(next(pauses))

    async def _serve(self, settings: Settings) -> None:
        settings = replace(settings, path=self._path or settings.path)
        pauses = delays(1, 30)
        async with AsyncExitStack() as stack:
            stack.callback(setattr, self, "_cache", None)
            while self._cache is None:
                try:
                    started = serving(settings, self._link.token.key, self._link.grant)
                    self._cache = await stack.enter_async_context(started)
                except OSError as error:
                    if str(error) != self._problem:
                        self._say(str(error))
                    self._problem = str(error)
                    await asyncio.sleep(next(pauses))
            self._problem = ""
            self._say(f"listening on {settings.host}:{settings.port}")
            await asyncio.Future()
