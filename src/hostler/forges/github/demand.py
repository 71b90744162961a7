"""One poll: missed deliveries, then jobs to re-check, then repositories, each within its share."""

import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from hostler.core.reports import Demand, JobReport, JobState
from hostler.errors import AdapterError, Throttled
from hostler.forges.github.auth import Api
from hostler.forges.github.budget import REPAIR, UPKEEP, Ration, Reserved
from hostler.forges.github.deliveries import Deliveries
from hostler.forges.github.jobs import Jobs
from hostler.forges.github.payloads import JobEvent
from hostler.forges.github.scan import Scanner

PATIENCE = 15.0  # no read begins later than this into a poll
MAX_BACKLOG = 10_000  # runs
PAUSED = (
    "polling is paused to keep the rest of GitHub's rate limit for registering runners; "
    "use scale sets or webhooks, or give hostler an App of its own"
)


class Backlog:
    """Jobs to read by id, in the order asked. Those of one run share a request."""

    def __init__(self, jobs: Jobs, ration: Ration) -> None:
        self._jobs, self.ration = jobs, ration
        self._runs: dict[str, dict[str, JobReport]] = {}

    def add(self, job: JobReport) -> None:
        if job.run in self._runs or len(self._runs) < MAX_BACKLOG:
            self._runs.setdefault(job.run, {})[job.id] = job

    def discard(self, job: JobReport) -> None:
        if waiting := self._runs.get(job.run):
            waiting.pop(job.id, None)
            if not waiting:
                del self._runs[job.run]

    async def read(self, found: list[JobReport], in_time: Callable[[], bool]) -> bool:
        worked = not self._runs
        while self._runs and self.ration.open and in_time():
            known = list(self._runs.pop(next(iter(self._runs))).values())
            try:
                found.extend(await self._jobs.refresh(known, self.ration))
            except BaseException:
                for job in known:
                    self.add(job)
                raise
            worked = True
        return worked


class Poller:
    def __init__(self, api: Api, jobs: Jobs, forge: str, fits: Callable[[JobReport], bool]) -> None:
        self._api, self._jobs, self._fits = api, jobs, fits
        self._urgent = Backlog(jobs, Ration(api.limit, REPAIR))
        self._upkeep = Backlog(jobs, Ration(api.limit, UPKEEP))
        self._deliveries = Deliveries(api, forge, self._urgent.ration)
        self._scanner = Scanner(api, jobs)
        self._scans = not api.config.scale_sets and api.scope.kind != "enterprise"
        # A part's error stands until it next succeeds, however seldom it has its turn.
        self._errors: dict[str, AdapterError] = {}

    def ours(self, event: JobEvent) -> bool:
        enterprise = event.enterprise.slug if event.enterprise else ""
        return self._api.scope.holds(event.repository.full_name, enterprise)

    def heard(self, job: JobReport) -> None:
        self._scanner.heard(job, self._fits(job))
        if job.state in (JobState.RUNNING, JobState.DONE):
            self._forget(job)

    async def poll(self, recheck: Sequence[JobReport]) -> Demand:
        for job in recheck:
            self._ask(job)
        self._api.limit.admit()
        deadline = time.monotonic() + PATIENCE
        found: list[JobReport] = []

        def in_time() -> bool:
            return time.monotonic() < deadline

        if self._scans:
            await self._attempt("scan", partial(self._scanner.scan, found, in_time))
        await self._attempt("deliveries", partial(self._recover, found, in_time))
        for job in found:
            self._forget(job)
        await self._attempt("urgent", partial(self._urgent.read, found, in_time))
        await self._attempt("upkeep", partial(self._upkeep.read, found, in_time))

        error = next(iter(self._errors.values()), None)
        self._errors = {p: e for p, e in self._errors.items() if not isinstance(e, Throttled)}
        if error and not found:
            raise error.with_traceback(None)
        complete = self._scanner.complete
        latest = {job.id: job for job in found}
        return Demand(
            tuple(latest.values()), complete, complete, problem=str(error or self._shortcoming())
        )

    def _shortcoming(self) -> str:
        if self._api.config.webhook_secret:
            return self._deliveries.problem if self._recovers else ""
        return PAUSED if self._scans and not self._scanner.ration.above_floor else ""

    @property
    def _recovers(self) -> bool:
        config = self._api.config
        return not config.scale_sets and not (self._scans and self._scanner.eager)

    async def _recover(self, found: list[JobReport], in_time: Callable[[], bool]) -> bool:
        if not self._recovers:
            return True
        await self._api.token()  # which settles the App's installation
        ration = self._urgent.ration

        async def missed(event: JobEvent) -> None:
            # The payload is old news, so the job is read afresh.
            if self.ours(event) and self._fits(job := event.report()):
                found.extend(await self._jobs.refresh([job], ration))

        return await self._deliveries.recover(missed, lambda: ration.open and in_time())

    def _ask(self, job: JobReport) -> None:
        waits_for_us = job.state is not JobState.RUNNING and not job.counted and self._fits(job)
        (self._urgent if waits_for_us else self._upkeep).add(job)

    def _forget(self, job: JobReport) -> None:
        self._urgent.discard(job)
        self._upkeep.discard(job)

    async def _attempt(self, part: str, work: Callable[[], Awaitable[bool]]) -> None:
        try:
            if await work():
                self._errors.pop(part, None)
        except Reserved:
            pass
        except AdapterError as error:
            self._errors[part] = error
