"""Learn the workflow, origin and conclusion of Forgejo's jobs, which its list of jobs lacks."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from cachetools import FIFOCache

from hostler.core.reports import JobReport
from hostler.errors import AdapterError
from hostler.forges.act.forge import page_params
from hostler.forges.act.lookups import AT_ONCE, MAX_REMEMBERED, Lookups, RunFacts
from hostler.forges.forgejo import wire
from hostler.forges.workflow_events import origin_of
from hostler.util.http_client import Http

MAX_TASK_PAGES = 10
TASK_TIMEOUT = 5.0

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
        # By a job's id and handle.
        self._task_ids: FIFOCache[tuple[str, str], int] = FIFOCache(MAX_REMEMBERED)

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
        self._task_ids.update({(str(j.id), j.handle): j.task_id for j, _ in jobs if j.task_id})
        repos = {job.task_id: repo for job, repo in jobs if not job.run_id}
        due = defaultdict(list)
        for task in self._tasks.due(repos):
            due[repos[task]].append(task)

        async def read(repo: str) -> dict[int, RunFacts]:
            found = await self.tasks_page(repo, 1)
            return {one.id: RunFacts("", origin_of(one.event)) for one in found}

        turns = list(due.items())[:AT_ONCE]
        await asyncio.gather(*(self._tasks.learn_together(t, partial(read, r)) for r, t in turns))

    async def task_of(self, job: JobReport) -> wire.Task | None:
        """Read the task of a job that `learn_tasks` saw running, from a list with the newest first.

        Return None if it cannot be found or read.
        """
        if not (wanted := self._task_ids.get((job.id, job.handle))):
            return None
        with suppress(AdapterError, TimeoutError):
            async with asyncio.timeout(TASK_TIMEOUT):
                return await self._find_task(job.repo, wanted)
        return None

    async def read(self, job: wire.Job, repo: str) -> wire.Run | None:
        """Read a running job's run: by its id, or else by the number that the job's task gives."""
        path = f"/api/v1/repos/{repo}/actions/runs"
        if job.run_id:
            return (await self._api.call("GET", f"{path}/{job.run_id}")).parse(wire.Run)
        task = await self._find_task(repo, job.task_id)
        if not (task and task.run_number):
            return None
        params = [("run_number", task.run_number), *page_params(1, 1)]
        runs = (await self._api.call("GET", path, params=params)).parse(wire.Runs).workflow_runs
        return next((run for run in runs or () if run.index_in_repo == task.run_number), None)

    async def _find_task(self, repo: str, wanted: int) -> wire.Task | None:
        for page in range(1, MAX_TASK_PAGES + 1):
            tasks = await self.tasks_page(repo, page)
            if not tasks or tasks[-1].id <= wanted:
                return next((task for task in tasks if task.id == wanted), None)
        return None

    async def tasks_page(self, repo: str, page: int) -> Sequence[wire.Task]:
        path = f"/api/v1/repos/{repo}/actions/tasks"
        reply = await self._api.call("GET", path, params=page_params(page, 50))
        return reply.parse(wire.Tasks).workflow_runs or ()
