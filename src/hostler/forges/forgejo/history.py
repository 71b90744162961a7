"""Read past jobs from Forgejo, whose tasks have the times that its jobs lack."""

from collections import defaultdict

from pydantic import AwareDatetime

from hostler.forges.act.history import HistoryReader, Ran, Unreadable
from hostler.forges.act.paging import Numbered
from hostler.forges.forgejo import wire
from hostler.forges.history import each, unix

_ENDED = ("success", "failure", "cancelled")


class _Run(Numbered):
    index_in_repo: int
    workflow_id: str = ""
    created: AwareDatetime
    stopped: AwareDatetime | None = None


class _Task(Numbered):
    name: str
    status: str
    run_number: int
    run_started_at: AwareDatetime | None = None
    updated_at: AwareDatetime


class ForgejoHistory(HistoryReader):
    async def _read_repo(self, repo: str) -> None:
        """Read the repository's tasks, one for each start of a job, and then match them to runs."""
        history, base = self._history, f"/repos/{repo}/actions"
        tasks: dict[int, list[_Task]] = defaultdict(list)
        async for page in self._pages(f"{base}/tasks", _Task, "workflow_runs"):
            history.reading(repo)
            for task in page:
                tasks[task.run_number].append(task)
            if history.all_older(unix(task.run_started_at) for task in page):
                break

        async def read_run(run: _Run) -> None:
            labels, ran, seen = await self._labels(f"{base}/runs/{run.id}/jobs"), [], set()
            own = sorted(tasks[run.index_in_repo], key=lambda task: task.id)
            for task in own:
                started, ended = unix(task.run_started_at), task.updated_at.timestamp()
                if started and task.status in _ENDED:
                    # Tidying a task's log also counts as an update.
                    ended = min(ended, max(unix(run.stopped) or ended, started))
                    asked = labels.get(task.name, ())
                    ran.append(Ran(task.id, task.name, asked, started, ended, task.name in seen))
                seen.add(task.name)
            self._add(repo, run.id, run.workflow_id, run.created.timestamp(), ran, len(own))

        async for runs in self._pages(f"{base}/runs", _Run, "workflow_runs"):
            recent = [run for run in runs if run.created.timestamp() >= history.since]
            await each([run for run in recent if run.index_in_repo in tasks], read_run)
            if len(recent) < len(runs):
                return

    async def _labels(self, path: str) -> dict[str, tuple[str, ...]]:
        """Return the labels of a run's jobs by name. Forgejo before 16 gives none."""
        old = "Forgejo before 16 does not give the labels of past jobs"
        if old not in self._history.notes:
            try:
                jobs = (await self._get(path)).parse(wire.Jobs).root or ()
                return {job.name: tuple(job.runs_on or ()) for job in jobs}
            except Unreadable:
                self._history.note(old)
        return {}
