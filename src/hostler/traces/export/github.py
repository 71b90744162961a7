"""Past jobs from GitHub. A job is made when it is queued, so its queue time is the true one."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial

from pydantic import AwareDatetime

from hostler.errors import Misconfigured
from hostler.forges.github import payloads
from hostler.forges.github.auth import Api
from hostler.forges.github.client import Denied, Query
from hostler.forges.github.config import GitHubConfig
from hostler.traces.export.result import NEVER_RAN, Harvest, each
from hostler.traces.trace_file import TraceJob
from hostler.util.http_client import M

SPARED = 0.2  # of the hourly limit, for whatever else uses the token
LOOK_AGAIN = 5.0


class _Run(payloads.Part):
    id: int
    created_at: AwareDatetime


class _Runs(payloads.Part):
    total_count: int
    workflow_runs: list[_Run]


class _Job(payloads.Job):
    run_attempt: int = 1
    started_at: AwareDatetime | None = None
    completed_at: AwareDatetime | None = None


class _Jobs(payloads.Part):
    jobs: list[_Job]


async def export(config: GitHubConfig, harvest: Harvest) -> None:
    if config.where.kind == "enterprise":
        raise Misconfigured("GitHub lists no jobs of an enterprise; name one of its organisations")
    api = Api(config, time.time)
    try:
        await _Reader(api, harvest).read_all()
    finally:
        await api.close()


class _Reader:
    def __init__(self, api: Api, harvest: Harvest) -> None:
        self._api, self._harvest = api, harvest
        self._resting = asyncio.Lock()

    async def read_all(self) -> None:
        scope = self._api.scope
        if scope.kind == "repo":
            await self._read_repo(scope.name)
            return
        pages = [page async for page in self._pages(f"{scope.path}/repos", payloads.Repos)]
        for repo in (repo.full_name for page in pages for repo in page.root if not repo.disabled):
            try:
                await self._read_repo(repo)
            except Denied:
                self._harvest.note(f"the token may not read the jobs of {repo}")

    async def _read_repo(self, repo: str) -> None:
        harvest, listed, total = self._harvest, 0, 0
        async for page in self._pages(f"/repos/{repo}/actions/runs", _Runs):
            runs = {run.id: run.created_at.timestamp() for run in page.workflow_runs}
            recent = [run for run, created in runs.items() if created >= harvest.since]
            await each(recent, partial(self._read_run, repo))
            if len(recent) < len(runs):
                return
            listed, total = listed + len(runs), page.total_count
        if listed < total:
            harvest.note(f"GitHub lists only the last {listed:,} runs of {repo}")

    async def _read_run(self, repo: str, run: int) -> None:
        self._harvest.reading(repo)
        try:
            async for page in self._pages(f"/repos/{repo}/actions/runs/{run}/jobs", _Jobs, "all"):
                for job in page.jobs:
                    self._add(repo, job)
        except Denied as denied:
            if denied.reply.status != 404:  # or else it was deleted meanwhile
                raise

    def _add(self, repo: str, job: _Job) -> None:
        created, started, ended = job.created_at, job.started_at, job.completed_at
        if not (job.runner_name and created and started and ended):
            self._harvest.left_out[NEVER_RAN] += 1
        elif job.run_attempt > 1 and ended <= created:
            self._harvest.left_out["copied from an earlier attempt"] += 1
        else:
            run = f"{job.run_id}r{job.run_attempt}" if job.run_attempt > 1 else str(job.run_id)
            workflow = "/".join(filter(None, (repo, job.workflow_name)))
            held = (ended - started).total_seconds()
            row = TraceJob(created.timestamp(), held, tuple(job.labels), run, workflow, job.name)
            self._harvest.add(job.id, row)

    async def _pages(self, path: str, model: type[M], attempts: str = "") -> AsyncIterator[M]:
        query: Query | None = {"per_page": 100, **({"filter": attempts} if attempts else {})}
        while query is not None:
            await self._spare_the_limit()
            page = await self._harvest.patiently(partial(self._api.page, path, model, query))
            yield page.content
            query = page.following

    async def _spare_the_limit(self) -> None:
        async with self._resting:
            if not self._api.limit.above(SPARED):
                self._harvest.say("waiting, for up to an hour, so as to spare GitHub's rate limit")
            while not self._api.limit.above(SPARED):
                await asyncio.sleep(LOOK_AGAIN)
