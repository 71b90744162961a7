"""Work out which cache entries a job may use, from what GitHub's REST API says of its run.

GitHub does not give a run's ref. Its `head_branch` may be a branch's name, a tag's or that of a
fork's branch, so the name alone proves nothing.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from cachetools import FIFOCache

from hostler.adapters import CacheScope
from hostler.core.reports import JobReport, JobState, Origin
from hostler.core.spec import Labels
from hostler.errors import Unavailable
from hostler.forges.github import payloads
from hostler.forges.github.auth import Api
from hostler.forges.github.client import Denied
from hostler.forges.github.jobs import Jobs
from hostler.forges.github.rate_limits import CACHE_SCOPES, ApiQuota, QuotaReserved
from hostler.forges.workflow_events import cache_ref, origin_of

MAX_REMEMBERED = 20_000  # runs, and queued jobs
MAX_SEARCHED = 3  # runs, for one runner's job


class CacheScopes:
    def __init__(self, api: Api, jobs: Jobs) -> None:
        self._api, self._jobs, self._quota = api, jobs, ApiQuota(api.limit, CACHE_SCOPES)
        self._known: FIFOCache[str, CacheScope] = FIFOCache(MAX_REMEMBERED)
        self._locks: FIFOCache[str, asyncio.Lock] = FIFOCache(MAX_REMEMBERED)
        self._queued: FIFOCache[str, JobReport] = FIFOCache(MAX_REMEMBERED)

    def note(self, jobs: Iterable[JobReport]) -> None:
        for job in jobs:
            if job.state is JobState.QUEUED and not job.counted:
                self._queued[job.id] = job
            else:
                self._queued.pop(job.id, None)

    async def job_of(self, runner: str, labels: Labels) -> JobReport | None:
        """Look for a busy runner's job among those that were last seen queued.

        A job restores its caches at once, often before a poll or a webhook has named its runner.
        """
        runs: dict[str, list[JobReport]] = defaultdict(list)
        for job in self._queued.values():
            if job.labels <= labels:
                runs[job.run].append(job)
        for known in list(runs.values())[:MAX_SEARCHED]:
            fresh = await self._refreshed(known)
            if own := next((job for job in fresh if job.runner == runner), None):
                return own
        return None

    async def _refreshed(self, known: Sequence[JobReport]) -> Sequence[JobReport]:
        if not self._quota.open:
            return ()
        try:
            fresh = await self._jobs.refresh(known, self._quota)
        except QuotaReserved:
            return ()
        for job in known:
            self._queued.pop(job.id, None)
        self.note(fresh)  # those that still wait go to the back
        return fresh

    async def of(self, job: JobReport) -> CacheScope | None:
        """Return the scope of the job's run, which is read once for all of its jobs."""
        if not (job.repo and job.run):
            return None
        async with self._locks.setdefault(job.run, asyncio.Lock()):
            if job.run not in self._known:
                try:
                    self._known[job.run] = await self._read(f"/repos/{job.repo}", job.run)
                except QuotaReserved:
                    raise Unavailable("the API quota for reading refs is used up") from None
            return self._known[job.run]

    async def _read(self, path: str, run_id: str) -> CacheScope:
        if not self._quota.open:
            raise QuotaReserved
        run = await self._api.get(f"{path}/actions/runs/{run_id}", payloads.RunHead, self._quota)
        repo = await self._api.get(path, payloads.RepoDefaults, self._quota)
        ref = base = ""
        if run.event == "pull_request" and (pull := _pull_request(run, repo)):
            ref, base = f"refs/pull/{pull.number}/merge", f"refs/heads/{pull.base.ref}"
        elif origin_of(run.event) is Origin.REPOSITORY and run.head_repo_id == repo.id:
            ref = await self._branch(path, run)
        ref, default = cache_ref(run.event, ref, run_id), f"refs/heads/{repo.default_branch}"
        return CacheScope(str(repo.id), repo.full_name, ref, default, base)

    async def _branch(self, path: str, run: payloads.RunHead) -> str:
        """Return the branch of the run's name if the run's commit is in it, or else ""."""
        if not run.head_branch:
            return ""
        name = f"heads/{run.head_branch}"
        try:
            tip = await self._api.get(f"{path}/git/ref/{quote(name)}", payloads.Ref, self._quota)
            if tip.ref != f"refs/{name}":
                return ""
            if tip.object.sha == run.head_sha:
                return tip.ref
            # In this order, the reply for an earlier commit lists no commits and no files.
            between = f"{path}/compare/{tip.object.sha}...{run.head_sha}"
            compared = await self._api.get(between, payloads.Comparison, self._quota)
        except Denied as denied:
            if denied.reply.status != 404:
                raise
            return ""  # no such branch, or no common history
        return tip.ref if compared.status == "behind" else ""


def _pull_request(run: payloads.RunHead, repo: payloads.RepoDefaults) -> payloads.Pull | None:
    """Return the pull request that caused the run, if only one can have.

    GitHub lists every open one with the run's head, even in other repositories, and none of a fork.
    """
    own = [
        pull
        for pull in run.pull_requests or ()
        if pull.base.repo_id == repo.id == pull.head.repo_id == run.head_repo_id
        and pull.head.ref == run.head_branch
    ]
    return own[0] if len(own) == 1 else None
