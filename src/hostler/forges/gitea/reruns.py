"""Run jobs again on Gitea, from 1.26.

On 1.26 a job keeps its id when it runs again. From 1.27 a re-run begins an attempt, in which every
job of the run has a new id, and those that do not run again are copies.
"""

from collections.abc import Awaitable, Callable, Sequence

from cachetools import FIFOCache

from hostler.core.reports import JobReport, JobState
from hostler.errors import AdapterError, CannotRerun, Misconfigured, Unavailable
from hostler.forges.act.forge import page_params
from hostler.forges.act.paging import read_all
from hostler.forges.gitea import wire
from hostler.util.http_client import Http, Reply, excerpt

MAX_REMEMBERED = 4096


def _refusal(reply: Reply) -> AdapterError | None:
    if reply.status == 403:
        return Misconfigured(f"{reply.summary}; to re-run a job, the token needs write:repository")
    return None


class Reruns:
    def __init__(self, api: Http, write: Callable[..., Awaitable[Reply]]) -> None:
        self._api, self._write = api, write
        # The start of each job that a call was to replace, by the job's id and its runner.
        self._asked: FIFOCache[tuple[str, str], int] = FIFOCache(MAX_REMEMBERED)

    async def rerun(self, jobs: Sequence[JobReport]) -> bool:
        """Re-run these jobs of one run, as `Forge.rerun` does."""
        route = f"/api/v1/repos/{jobs[0].repo}/actions"
        run = f"{route}/runs/{jobs[0].run}"
        listed = await self._latest_attempt(run)
        found = [await self._unreplaced(route, job, listed) for job in jobs] if listed else []
        again = list({job.id: job for job in found if job and job.conclusion != "success"})
        if not again:
            return True
        if any(job.state is not JobState.DONE for job in listed):
            return False
        # A re-run makes the run live again, so several jobs must go in one request.
        path = f"{run}/jobs/{again[0]}/rerun" if len(again) == 1 else f"{run}/rerun-failed-jobs"
        reply = await self._write("POST", path, allow=[400, 403, 405, 409])
        if error := _refusal(reply):
            raise error
        if reply.status == 409 or any(s in reply.message for s in ("not done", "job not found")):
            return False  # someone else has just begun an attempt
        if reply.status >= 400:
            raise CannotRerun(f"Gitea refuses to run the job again: {excerpt(reply.message)}")
        return True

    async def _latest_attempt(self, run: str) -> Sequence[wire.Job]:
        """Return the run's jobs, or none if it has been deleted."""

        async def read(page: int, size: int) -> tuple[Sequence[wire.Job], int]:
            reply = await self._get(f"{run}/jobs", page_params(page, size))
            if reply.status == 404:
                return (), 0
            found = reply.parse(wire.Jobs)
            return found.jobs or (), found.total_count

        listing = await read_all(read)
        if not listing.complete:
            raise Unavailable(listing.problem or "the run's jobs changed while they were read")
        return listing.items

    async def _unreplaced(
        self, route: str, job: JobReport, listed: Sequence[wire.Job]
    ) -> wire.Job | None:
        """Return the job as the latest attempt has it, or None if it has been run again."""
        if now := next((other for other in listed if str(other.id) == job.id), None):
            waits = now.state in (JobState.QUEUED, JobState.BLOCKED)
            # Gitea deletes a runner with its job's end, and then does not name it.
            moved = job.runner and now.runner_name not in ("", job.runner)
            if waits or moved:
                return None
            start = self._asked.setdefault((job.id, job.runner), now.run_attempt)
            return now if start == now.run_attempt else None
        reply = await self._get(f"{route}/jobs/{job.id}")
        if reply.status == 404 or not (old := reply.parse(wire.Job)).runner_id:
            return None
        return next((j for j in listed if (j.name, j.runner_id) == (old.name, old.runner_id)), None)

    async def _get(self, path: str, params: Sequence[tuple[str, str | int]] = ()) -> Reply:
        reply = await self._api.call("GET", path, params=params, allow=[403, 404])
        if error := _refusal(reply):
            raise error
        return reply
