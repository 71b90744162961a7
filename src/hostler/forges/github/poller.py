"""One poll of GitHub: scan repositories, recover missed webhooks, and re-read known jobs.

Each part has its own API quota, from `rate_limits.py`.
"""

import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from hostler.core.reports import Demand, JobReport, JobState
from hostler.errors import AdapterError, Throttled, Unavailable
from hostler.forges.github.auth import Api
from hostler.forges.github.jobs import Jobs
from hostler.forges.github.missed_webhooks import MissedWebhooks
from hostler.forges.github.payloads import JobEvent
from hostler.forges.github.rate_limits import REPAIR, UPKEEP, ApiQuota, Clock, QuotaReserved
from hostler.forges.github.scan import Scanner
from hostler.forges.job_labels import Offers
from hostler.forges.repo_reads import RepoReads, Visit
from hostler.forges.scope_name import ScopeName

POLL_TIME_LIMIT = 15.0  # no read begins later than this into a poll
MAX_BACKLOG = 10_000  # runs
PAUSED = (
    "polling is paused to keep the rest of GitHub's rate limit for registering runners; "
    "use scale sets or webhooks, or give hostler an App of its own"
)


class Backlog:
    """Jobs that wait to be read by id, in the order asked. Jobs of one run share a request."""

    def __init__(self, jobs: Jobs, quota: ApiQuota, clock: Clock) -> None:
        self._jobs, self.quota = jobs, quota
        self._runs: dict[str, dict[str, JobReport]] = {}
        self.reads = RepoReads(clock, at_once=1)

    def add(self, job: JobReport) -> None:
        if job.run in self._runs or len(self._runs) < MAX_BACKLOG:
            self._runs.setdefault(job.run, {})[job.id] = job

    def discard(self, job: JobReport) -> None:
        if waiting := self._runs.get(job.run):
            waiting.pop(job.id, None)
            if not waiting:
                del self._runs[job.run]

    async def read(self, found: list[JobReport], in_time: Callable[[], bool]) -> bool:
        wanted = {job.repo for jobs in self._runs.values() for job in jobs.values()}
        for repo in self.reads.failed.keys() - wanted:
            self.reads.forget(repo)
        try:
            await self.reads.round(self._turns(in_time))
        finally:
            found += self.reads.take()
        if outage := self.reads.outage:
            raise outage
        return True

    def _turns(self, in_time: Callable[[], bool]) -> Iterator[tuple[str, Visit]]:
        for run in list(self._runs):
            if not (self.quota.open and in_time()):
                return
            known = list(self._runs.get(run, {}).values())
            if known and self.reads.is_due(known[0].repo):
                del self._runs[run]
                yield known[0].repo, partial(self._read_run, known)

    async def _read_run(self, known: list[JobReport]) -> None:
        with suppress(QuotaReserved):
            try:
                self.reads.add(await self._jobs.refresh(known, self.quota))
            except BaseException:
                for job in known:
                    self.add(job)
                raise


class Poller:
    """Runs the parts of a poll within their quotas, and merges their jobs and errors."""

    def __init__(self, api: Api, jobs: Jobs, forge: str, offers: Offers, name: ScopeName) -> None:
        self._api, self._jobs, self._offers, self._scope_name = api, jobs, offers, name
        self._urgent = Backlog(jobs, ApiQuota(api.limit, REPAIR), api.clock)
        self._upkeep = Backlog(jobs, ApiQuota(api.limit, UPKEEP), api.clock)
        self._missed_webhooks = MissedWebhooks(api, forge, self._urgent.quota)
        self._scanner = Scanner(api, jobs, self._fits)
        self._scans = not api.config.scale_sets and api.scope.kind != "enterprise"
        # A part's error stands until it next succeeds, however seldom it has its turn.
        self._errors: dict[str, AdapterError] = {}

    def ours(self, event: JobEvent) -> bool:
        """Return whether a webhook's job is in the scope."""
        enterprise = event.enterprise.slug if event.enterprise else ""
        scope = replace(self._api.scope, name=self._scope_name.now)
        return scope.holds(event.repository.full_name, enterprise)

    def on_webhook(self, job: JobReport) -> JobReport:
        """Take note of a webhook's job, and return it with its origin if that is known."""
        self._scanner.on_webhook(job)
        if job.state in (JobState.RUNNING, JobState.DONE):
            self._forget(job)
        return self._with_origin(job)

    async def poll(self, recheck: Sequence[JobReport]) -> Demand:
        for job in recheck:
            self._ask(job)
        self._api.limit.admit()
        deadline = time.monotonic() + POLL_TIME_LIMIT
        found: list[JobReport] = []

        def in_time() -> bool:
            return time.monotonic() < deadline

        if self._scans:
            await self._attempt("scan", partial(self._scanner.scan, found, in_time))
        await self._attempt("deliveries", partial(self._recover, found, in_time))
        for job in found:
            self._forget(job)
        ended = await self._learn_origins(found)
        await self._attempt("urgent", partial(self._urgent.read, found, in_time))
        await self._attempt("upkeep", partial(self._upkeep.read, found, in_time))

        error = next(iter(self._errors.values()), None)
        self._errors = {p: e for p, e in self._errors.items() if not isinstance(e, Throttled)}
        found = [self._with_origin(job) for job in (*ended, *found)]
        if error and not found:
            raise error.with_traceback(None)
        scanner, latest = self._scanner, {job.id: job for job in found}
        parts = error, scanner.problem, self._urgent.reads.problem, self._upkeep.reads.problem
        problem = str(next(filter(None, parts), "") or self._shortcoming())
        complete, unread = scanner.complete, tuple(sorted(scanner.unread))
        return Demand(tuple(latest.values()), complete, complete, problem=problem, unread=unread)

    async def close(self) -> None:
        for part in (self._scanner, self._urgent, self._upkeep):
            await part.reads.close()
        await self._jobs.origins.close()

    def _fits(self, job: JobReport) -> bool:
        return self._offers.fit(job.labels)

    def _with_origin(self, job: JobReport) -> JobReport:
        if self._fits(job):
            self._jobs.origins.want(job)
        return self._jobs.origins.filled(job)

    async def _learn_origins(self, found: Sequence[JobReport]) -> list[JobReport]:
        """Return the ended jobs whose origin has become known, since no webhook will follow.

        An earlier report of a live job may be stale. It gets its origin with its next webhook, or
        from a read by id if its size may depend on it.
        """
        ended, shown = [], {job.id for job in found}
        for job in await self._jobs.origins.learn():
            unread = job.state is JobState.QUEUED and job.id not in shown
            if job.conclusion:
                ended.append(job)
            elif unread and self._offers.fit_with_shapes(job.labels):
                self._upkeep.add(job)
        return ended

    def _shortcoming(self) -> str:
        """Return why jobs may be found late although no request fails, or ""."""
        if self._api.config.webhook_secret:
            return self._missed_webhooks.problem if self._recovers else ""
        return PAUSED if self._scans and not self._scanner.quota.above_floor else ""

    @property
    def _recovers(self) -> bool:
        config = self._api.config
        return not config.scale_sets and not (self._scans and self._scanner.eager)

    async def _recover(self, found: list[JobReport], in_time: Callable[[], bool]) -> bool:
        if not self._recovers:
            return True
        await self._api.token()  # which settles the App's installation
        quota = self._urgent.quota

        async def missed(event: JobEvent) -> None:
            # The payload is stale, so the job is read afresh.
            if self.ours(event) and self._fits(job := event.report()):
                try:
                    found.extend(await self._jobs.refresh([job], quota))
                except Unavailable:  # its repository must not hold up the later deliveries
                    self._urgent.add(job)

        return await self._missed_webhooks.recover(missed, lambda: quota.open and in_time())

    def _ask(self, job: JobReport) -> None:
        """Queue a job to be read by id: urgently if it may be waiting for one of our runners."""
        waits_for_us = job.state is not JobState.RUNNING and not job.counted and self._fits(job)
        (self._urgent if waits_for_us else self._upkeep).add(job)

    def _forget(self, job: JobReport) -> None:
        self._urgent.discard(job)
        self._upkeep.discard(job)

    async def _attempt(self, part: str, work: Callable[[], Awaitable[bool]]) -> None:
        try:
            if await work():
                self._errors.pop(part, None)
        except QuotaReserved:
            pass
        except AdapterError as error:
            self._errors[part] = error
