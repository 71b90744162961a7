"""Learn the workflow and the origin of Gitea's runs, which neither jobs nor their webhooks have."""

from collections.abc import Sequence

from hostler.core.reports import JobReport
from hostler.forges.act.forge import page_params
from hostler.forges.act.lookups import Lookups, RunFacts
from hostler.forges.gitea import wire
from hostler.util.http_client import Http

MAX_PAGES = 20
_LIVE = [("status", status) for status in ("queued", "in_progress", "waiting")]


class Runs:
    """One list gives the newest live runs, to any token. Others are read by id, if it may."""

    def __init__(self, api: Http, scope_route: str) -> None:
        self._api, self._route = api, scope_route
        self._listed = Lookups(RunFacts())
        self._by_id = Lookups(RunFacts())

    def __getitem__(self, run: int) -> RunFacts:
        return self._by_id[run] if run in self._by_id else self._listed[run]

    def __contains__(self, run: int) -> bool:
        return run in self._by_id or run in self._listed

    async def learn_live(self, jobs: Sequence[wire.Job]) -> None:
        """List the live runs, if any of these jobs' runs is new."""

        async def read() -> dict[int, RunFacts]:
            return {run.id: run.facts for run in await self._live(1)}

        await self._listed.learn_together((j.run_id for j in jobs if j.run_id not in self), read)

    async def learn_by_id(self, jobs: Sequence[JobReport]) -> None:
        """Read a few of these jobs' runs that are not known yet."""
        repos = {int(job.run): job.repo for job in jobs if job.repo and int(job.run) not in self}

        async def read(run: int) -> RunFacts:
            reply = await self._api.call("GET", f"/api/v1/repos/{repos[run]}/actions/runs/{run}")
            return reply.parse(wire.Run).facts

        await self._by_id.learn_each(repos, read)

    async def read(self, job: JobReport) -> wire.Run | None:
        """Read a running job's run: by id, or from the list if the token may not."""
        path = f"/api/v1/repos/{job.repo}/actions/runs/{job.run}"
        reply = await self._api.call("GET", path, allow=(403, 404))
        if reply.status == 200:
            return reply.parse(wire.Run)
        for page in range(1, MAX_PAGES + 1):
            runs = await self._live(page)
            found = next((run for run in runs if str(run.id) == job.run), None)
            if found or not runs:
                return found
        return None

    async def _live(self, page: int) -> list[wire.Run]:
        path, params = f"{self._route}/actions/runs", [*_LIVE, *page_params(page, 50)]
        reply = await self._api.call("GET", path, params=params)
        return reply.parse(wire.Runs).workflow_runs or []
