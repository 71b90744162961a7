"""Read past jobs from GitHub. It creates a job when it queues it, so queue times are exact."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial

from pydantic import AwareDatetime

from hostler.errors import Misconfigured
from hostler.forges.github import payloads
from hostler.forges.github.auth import Api
from hostler.forges.github.client import Denied, Query
from hostler.forges.history import NEVER_RAN, JobHistory, PastJob, each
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


class _Jobs(payloads.Part):
    jobs: list[_Job]


async def read_history(api: Api, history: JobHistory) -> None:
    if api.scope.kind == "enterprise":
        raise Misconfigured("GitHub lists no jobs of an enterprise; name one of its organisations")
    await _Reader(api, history).read_all()


class _Reader:
    def __init__(self, api: Api, history: JobHistory) -> None:
        self._api, self._history = api, history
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
                self._history.note(f"the token may not read the jobs of {repo}")

    async def _read_repo(self, repo: str) -> None:
        history, listed, total = self._history, 0, 0
        async for page in self._pages(f"/repos/{repo}/actions/runs", _Runs):
            runs = {run.id: run.created_at.timestamp() for run in page.workflow_runs}
            recent = [run for run, created in runs.items() if created >= history.since]
            await each(recent, partial(self._read_run, repo))
            if len(recent) < len(runs):
                return
            listed, total = listed + len(runs), page.total_count
        if listed < total:
            history.note(f"GitHub lists only the last {listed:,} runs of {repo}")

    async def _read_run(self, repo: str, run: int) -> None:
        self._history.reading(repo)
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
            self._history.left_out[NEVER_RAN] += 1
        elif job.run_attempt > 1 and ended <= created:
            self._history.left_out["copied from an earlier attempt"] += 1
        else:
            run = f"{job.run_id}r{job.run_attempt}" if job.run_attempt > 1 else str(job.run_id)
            workflow = "/".join(filter(None, (repo, job.workflow_name)))
            held = (ended - started).total_seconds()
            row = PastJob(created.timestamp(), held, tuple(job.labels), run, workflow, job.name)
            self._history.add(job.id, row)

    async def _pages(self, path: str, model: type[M], attempts: str = "") -> AsyncIterator[M]:
        query: Query | None = {"per_page": 100, **({"filter": attempts} if attempts else {})}
        while query is not None:
            await self._spare_the_limit()
            page = await self._history.with_retries(partial(self._api.page, path, model, query))
            yield page.content
            query = page.following

    async def _spare_the_limit(self) -> None:
        """Wait while little is left of the hourly rate limit."""
        async with self._resting:
            if not self._api.limit.above(SPARED):
                self._history.say("waiting, for up to an hour, so as to spare GitHub's rate limit")
            while not self._api.limit.above(SPARED):
                await asyncio.sleep(LOOK_AGAIN)
