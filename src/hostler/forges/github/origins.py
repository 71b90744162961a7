"""Learn whose code GitHub's runs run, which neither jobs nor their webhooks say.

The lists of runs that a scan reads have it. Any other run with a job for us costs one request.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace

from cachetools import FIFOCache

from hostler.core.reports import JobReport, JobState, Origin
from hostler.errors import AdapterError
from hostler.forges.github import payloads
from hostler.forges.github.auth import Api
from hostler.forges.github.client import Denied
from hostler.forges.github.rate_limits import ORIGINS, ApiQuota, QuotaReserved
from hostler.forges.workflow_events import origin_of

MAX_REMEMBERED = 20_000  # runs
MAX_WANTED = 1000  # runs
MAX_TRIES = 3
POLL_WAITS = 0.25  # for the reads; they then go on, and the next poll takes what they found


class Origins:
    def __init__(self, api: Api) -> None:
        self._api, self._quota = api, ApiQuota(api.limit, ORIGINS)
        self._known: FIFOCache[str, Origin] = FIFOCache(MAX_REMEMBERED)
        # By run and id: the last report of each job that has gone out without its origin.
        self._wanted: FIFOCache[str, dict[str, JobReport]] = FIFOCache(MAX_WANTED)
        self._failures: FIFOCache[str, int] = FIFOCache(MAX_WANTED)
        self._reading: asyncio.Task[None] | None = None

    def note(self, run: payloads.Run) -> None:
        self._known[str(run.id)] = origin_of(run.event)

    def filled(self, job: JobReport) -> JobReport:
        """Return the job with its run's origin, if that is known."""
        origin = self._known.get(job.run)
        return replace(job, origin=origin) if origin else job

    def want(self, job: JobReport) -> None:
        """Have the job's run read, unless it is known, or the job has ended without running."""
        never_ran = job.state is JobState.DONE and not job.runner
        if job.run and job.run not in self._known and not (job.counted or never_ran):
            self._wanted.setdefault(job.run, {})[job.id] = job
        elif jobs := self._wanted.get(job.run):
            jobs.pop(job.id, None)
            if not jobs:
                del self._wanted[job.run]

    async def learn(self) -> list[JobReport]:
        """Read the wanted runs, and return the last reports of the jobs whose origin is new."""
        if self._reading and self._reading.done():
            finished, self._reading = self._reading, None
            finished.result()
        if self._wanted and not self._reading and self._quota.open:
            self._reading = asyncio.create_task(self._read())
            await asyncio.wait([self._reading], timeout=POLL_WAITS)
        learned = [self._wanted.pop(run) for run in list(self._wanted) if run in self._known]
        return [new for jobs in learned for new in map(self.filled, jobs.values()) if new.origin]

    async def close(self) -> None:
        if self._reading:
            self._reading.cancel()
            await asyncio.wait([self._reading])

    async def _read(self) -> None:
        for run, jobs in list(self._wanted.items()):
            if not self._quota.open:
                return
            if jobs and run not in self._known:
                with suppress(QuotaReserved):
                    await self._read_run(next(iter(jobs.values())).repo, run)

    async def _read_run(self, repo: str, run: str) -> None:
        try:
            path = f"/repos/{repo}/actions/runs/{run}"
            self.note(await self._api.get(path, payloads.Run, self._quota))
        except Denied:
            self._known[run] = Origin.UNKNOWN
        except AdapterError:
            self._failures[run] = self._failures.get(run, 0) + 1
            if self._failures[run] >= MAX_TRIES:
                self._known[run] = Origin.UNKNOWN
            elif jobs := self._wanted.pop(run, None):
                self._wanted[run] = jobs  # at the back, so that it holds up no other
