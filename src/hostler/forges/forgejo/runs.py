"""Learn the workflow and the origin of Forgejo's jobs, which its list of jobs does not have."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from hostler.forges.act.forge import page_params
from hostler.forges.act.lookups import AT_ONCE, Lookups, RunFacts
from hostler.forges.forgejo import wire
from hostler.forges.workflow_events import origin_of
from hostler.util.http_client import Http

Located = tuple[wire.Job, str]  # a job, and its repository's name


class Runs:
    """Only the newest servers say which run a job is of. On others, a started job's task is read.

    A task has the workflow too, but that is left out: a job must have the same when it is queued as
    when it ends.
    """

    def __init__(self, api: Http) -> None:
        self._api = api
        self._runs = Lookups(RunFacts())
        self._tasks = Lookups(RunFacts())

    def of(self, job: wire.Job) -> RunFacts:
        return self._runs[job.run_id] if job.run_id else self._tasks[job.task_id]

    async def learn(self, jobs: Sequence[Located]) -> None:
        """Read a few of the jobs' runs that are not known yet, in this order."""
        repos = {job.run_id: repo for job, repo in jobs}

        async def read(run: int) -> RunFacts:
            reply = await self._api.call("GET", f"/api/v1/repos/{repos[run]}/actions/runs/{run}")
            return reply.parse(wire.Run).facts

        await self._runs.learn_each(repos, read)

    async def learn_tasks(self, jobs: Sequence[Located]) -> None:
        """Read the newest tasks of a few repositories in which a job with no run has started."""
        repos = {job.task_id: repo for job, repo in jobs if not job.run_id}
        due = defaultdict(list)
        for task in self._tasks.due(repos):
            due[repos[task]].append(task)

        async def read(repo: str) -> dict[int, RunFacts]:
            path = f"/api/v1/repos/{repo}/actions/tasks"
            found = (await self._api.call("GET", path, params=page_params(1, 50))).parse(wire.Tasks)
            return {one.id: RunFacts("", origin_of(one.event)) for one in found.workflow_runs or ()}

        turns = list(due.items())[:AT_ONCE]
        await asyncio.gather(*(self._tasks.learn_together(t, partial(read, r)) for r, t in turns))
