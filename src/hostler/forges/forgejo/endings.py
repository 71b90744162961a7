"""Learn how and when jobs have ended, which only their tasks say.

A job names its task only while it runs. So those ids are kept in the installation's notes, for the
jobs that end while hostler is down.
"""

import asyncio
import json
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from hostler.adapters import Notes
from hostler.core.reports import Demand, JobReport
from hostler.errors import AdapterError
from hostler.forges.act.lookups import AT_ONCE
from hostler.forges.forgejo import wire

TIMEOUT = 3.0  # the poll's other jobs wait meanwhile
MAX_FOLLOWED = 2000

ReadTasks = Callable[[str, int], Awaitable[Sequence[wire.Task]]]  # by repository and page


class Endings:
    def __init__(self, read_tasks: ReadTasks, notes: Notes, note: str) -> None:
        self._read_tasks, self._notes, self._note = read_tasks, notes, note
        self._running: list[JobReport] = []
        self._tasks: dict[str, int] | None = None  # of those, by attempt

    async def after(
        self, demand: Demand, ours: Sequence[wire.Job], recheck: Sequence[JobReport]
    ) -> list[JobReport]:
        """Return the jobs that this poll lacks and whose tasks have ended.

        `ours` are the listed jobs that our pools could serve.
        """
        shown = {job.id: job for job in demand.jobs}
        if self._tasks is None:
            self._tasks = json.loads(await self._notes.read(self._note) or "{}")
        earlier = self._tasks
        left: dict[str, dict[int, JobReport]] = defaultdict(dict)
        for job in (*recheck, *self._running):
            if job.id not in shown and (task := earlier.get(_attempt(job))):
                left[job.repo][task] = job
        # One that has left the list may be shown a while longer, since its runner is still there.
        known = earlier | {_attempt(shown[str(j.id)]): j.task_id for j in ours if j.task_id}
        self._running = [job for job in shown.values() if _attempt(job) in known][:MAX_FOLLOWED]
        self._tasks = {_attempt(job): known[_attempt(job)] for job in self._running}
        if self._tasks != earlier:
            await self._notes.write(self._note, json.dumps(self._tasks))
        return await self._concluded(left)

    async def _concluded(self, left: dict[str, dict[int, JobReport]]) -> list[JobReport]:
        """Look for the jobs among the newest tasks of their repositories."""
        found, repos = list[JobReport](), iter(left)

        async def work() -> None:
            for repo in repos:
                with suppress(AdapterError):
                    for task in await self._read_tasks(repo, 1):
                        if task.conclusion and (job := left[repo].get(task.id)):
                            found.append(task.concluding(job))

        with suppress(TimeoutError):
            async with asyncio.timeout(TIMEOUT):
                await asyncio.gather(*(work() for _ in range(min(len(left), AT_ONCE))))
        return found


def _attempt(job: JobReport) -> str:
    return f"{job.id}/{job.handle}"
