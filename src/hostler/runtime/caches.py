"""hostler's end of its cache services: says what each runner may use, and hears their reports."""

import asyncio
import hmac
import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from cachetools import TTLCache

from hostler.adapters import CacheScope
from hostler.caching.protocol import SYNC_HELD, Answer, Grant, Orders, Query, Report, key_of
from hostler.config import Setup
from hostler.core.engine import Core
from hostler.core.model.records import Runner, RunnerState
from hostler.core.reports import JobState
from hostler.errors import AdapterError, Refused, Unavailable
from hostler.forges.port import AnyForge
from hostler.runtime.logs.logger import Logger, describe

SILENT_AFTER = 4 * SYNC_HELD
QUERY_TIMEOUT = 8.0
FORGE_TIMEOUT = 10.0  # a job waits for this read
ASK_AGAIN_AFTER = 1.0  # so that a job's calls cannot use up the forge's rate limit
FORGE_LAG = 2.5  # a forge may show a job only after its runner has begun it
MAX_ASKS = 30  # for one runner


@dataclass(slots=True)
class _Service:
    report: Report = field(default_factory=Report)
    heard_at: float = field(default_factory=time.monotonic)
    well_at: float = field(default_factory=time.monotonic)  # its last report of no problem
    # Until a machine has called it: the runners from before it served, and later ones with a job.
    earlier: frozenset[str] = frozenset()
    working: frozenset[str] = frozenset()
    unreached_at: str = ""  # the URL that one of those has failed to call
    queries: list[Query] = field(default_factory=list)  # that it has yet to be sent
    answers: dict[int, asyncio.Future[Answer]] = field(default_factory=dict)
    news: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(slots=True)
class _Lookup:
    scope: CacheScope | None = None
    asks: int = 0
    asked_at: float = 0.0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class CacheHub:
    def __init__(
        self, core: Core, setup: Callable[[], Setup], secret: bytes, logger: Logger
    ) -> None:
        self._core, self._setup, self._secret, self._logger = core, setup, secret, logger
        self._services: dict[str, _Service] = {}
        self._lookups: TTLCache[str, _Lookup] = TTLCache(100_000, 86400)  # by runner
        self._numbers = itertools.count(1)
        self.reloaded = asyncio.Event()

    def key(self, name: str) -> str:
        if name not in self._setup().config.caches:
            raise Refused(f'there is no cache "{name}"')
        return key_of(self._secret, name)

    def admits(self, name: str, offered: str) -> bool:
        known = name in self._setup().config.caches and offered.isascii()
        return known and hmac.compare_digest(offered, self.key(name))

    def wake(self) -> None:
        """Have each service take its settings at once."""
        self.reloaded.set()
        for service in self._services.values():
            service.news.set()

    # Runners.

    async def grant(self, name: str, runner_id: str) -> Grant | None:
        """Return what the runner may use of this cache, or None if it has no job, or has ended."""
        setup, runner = self._setup(), self._core.queries.runners.get(runner_id)
        if runner is None or runner.state is RunnerState.FINISHED or runner.spent_at is not None:
            return None
        if not (url := self._url(name, runner)):
            return None
        forge, lookup = setup.forges[runner.forge], self._lookups.setdefault(runner.id, _Lookup())
        async with lookup.lock:
            give_up_at = time.monotonic() + FORGE_LAG
            while not lookup.scope and lookup.asks < MAX_ASKS and time.monotonic() < give_up_at:
                await asyncio.sleep(lookup.asked_at + ASK_AGAIN_AFTER - time.monotonic())
                lookup.asks, lookup.asked_at = lookup.asks + 1, time.monotonic()
                lookup.scope = await self._scope(forge, runner)
        return Grant(forge.config.url, lookup.scope, url) if lookup.scope else None

    def _url(self, name: str, runner: Runner) -> str:
        """Return where the runner reaches this cache, or "" if it is not given this one."""
        config = self._setup().config
        url = config.cache_url(runner.pool, runner.forge, runner.provider)
        return url if url and config.pools[runner.pool].cache == name else ""

    async def _scope(self, forge: AnyForge, runner: Runner) -> CacheScope | None:
        """Ask the forge which job the runner has, and whose code that runs."""
        topic, known = (forge.name, "cache"), self._core.queries.jobs.get(runner.job)
        job = known.as_report() if known else None
        try:
            async with asyncio.timeout(FORGE_TIMEOUT):
                if not (job and job.runner == runner.id and job.state is JobState.RUNNING):
                    _, job = await forge.runner(runner.as_ref(), job)
                if not (job and job.runner == runner.id and job.state is JobState.RUNNING):
                    return None
                scope = await forge.cache_scope(job)
        except Exception as error:  # anybody's code, and a job can do without a cache
            cause = str(error) if isinstance(error, AdapterError) else describe(error)
            message = f"forges.{forge.name}: a job has no cache, since its ref is unknown: {cause}"
            self._logger.warn_once(topic, "cache.failed", message)
            return None
        self._logger.resolved(topic)
        return scope

    # Services.

    async def sync(self, name: str, report: Report) -> Orders:
        """Take a service's report, and return its settings and the queries for it."""
        service = self._service(name)
        report = self._with_reach(name, service, report)
        self._log(name, service.report, report)
        service.report, service.heard_at = replace(report, answers=()), time.monotonic()
        if not report.problem:
            service.well_at = service.heard_at
        for answer in report.answers:
            if (waiter := service.answers.get(answer.number)) and not waiter.done():
                waiter.set_result(answer)
        if report.waits and not service.queries:
            with suppress(TimeoutError):
                await asyncio.wait_for(service.news.wait(), SYNC_HELD)
        service.news.clear()
        self.key(name)  # a reload may have removed it
        queries, service.queries = tuple(service.queries), []
        return Orders(self._setup().config.caches[name].settings(), queries)

    async def ask(self, name: str, query: Query) -> Answer:
        """Have the service answer a query. Its report is then fresh too. Raises `Unavailable`."""
        self.key(name)
        service, query = self._service(name), replace(query, number=next(self._numbers))
        service.answers[query.number] = waiter = asyncio.Future[Answer]()
        service.queries.append(query)
        service.news.set()
        try:
            answer = await asyncio.wait_for(waiter, QUERY_TIMEOUT)
        except TimeoutError:
            raise Unavailable(f"the service of cache {name} does not answer") from None
        finally:
            del service.answers[query.number]
            with suppress(ValueError):
                service.queries.remove(query)
        if answer.problem:
            raise Unavailable(f"cache {name}: {answer.problem}")
        return answer

    def reports(self) -> dict[str, Report]:
        """Return each cache's last report, with a problem if its service has fallen silent."""
        found = {}
        for name, cache in self._setup().config.caches.items():
            service = self._service(name)
            found[name] = service.report
            if time.monotonic() - service.heard_at > SILENT_AFTER:
                remedy = "start `hostler cache serve`" if cache.external else "see the log"
                problem = f"its service does not call; {remedy}"
                found[name] = replace(service.report, serving=False, problem=problem)
        return found

    def problems(self) -> list[dict[str, Any]]:
        """Return the caches' problems, as `status` shows them."""
        return [
            {
                "id": f"cache/{name}",
                "message": f"cache {name}: {report.problem}",
                "since": time.time() - (time.monotonic() - self._service(name).well_at),
            }
            for name, report in self.reports().items()
            if report.problem
        ]

    def _with_reach(self, name: str, service: _Service, report: Report) -> Report:
        """Add the problem that no machine reaches the service, as behind a firewall.

        Each runner tries it before its job, so one that had a job at the last report has failed.
        """
        runners = self._core.queries.runners
        if report.was_called or not report.serving:
            return report
        if report.since != service.report.since:
            service.earlier, service.unreached_at = frozenset(runners), ""
        urls = {
            runner.id: self._url(name, runner)
            for runner in runners.values()
            if runner.state is RunnerState.WORKING and runner.id not in service.earlier
        }
        failed = (urls[runner] for runner in service.working & urls.keys())
        service.unreached_at = max(failed, default="") or service.unreached_at
        service.working = frozenset(urls)
        problem = (
            f"machines cannot reach it at {service.unreached_at}; check its `url` and firewalls"
        )
        return (
            replace(report, problem=report.problem or problem) if service.unreached_at else report
        )

    def _service(self, name: str) -> _Service:
        return self._services.setdefault(name, _Service())

    def _log(self, name: str, before: Report, report: Report) -> None:
        if report.problem:
            self._logger.warn_once(
                (name, "cache service"), "cache.failed", f"caches.{name}: {report.problem}"
            )
        elif report.serving:
            self._logger.resolved((name, "cache service"))
        if report.serving and report.since != before.since:
            message = f"cache {name} is serving, with {report.entries:,} entries"
            self._logger.info("cache.started", message)
