"""Read past jobs from Gitea, run by run."""

from pydantic import AwareDatetime

from hostler.forges.act.history import HistoryReader, Ran
from hostler.forges.act.paging import Numbered
from hostler.forges.gitea import wire
from hostler.forges.history import each, unix


class _Run(Numbered):
    path: str = ""  # FILE@REF
    started_at: AwareDatetime | None = None


class _Job(Numbered, wire.Job):
    run_attempt: int = 1
    created_at: AwareDatetime | None = None


class GiteaHistory(HistoryReader):
    async def _read_repo(self, repo: str) -> None:
        async def read_run(run: _Run) -> None:
            pages = self._pages(f"/repos/{repo}/actions/runs/{run.id}/jobs", _Job, "jobs")
            jobs, ran = [job async for page in pages for job in page], []
            for job in jobs:
                started, ended = unix(job.started_at), unix(job.completed_at)
                if started and ended and job.runner_id:
                    labels = tuple(job.labels or ())
                    ran.append(Ran(job.id, job.name, labels, started, ended, job.run_attempt > 1))
            created = min(filter(None, (unix(job.created_at) for job in jobs)), default=0.0)
            self._add(repo, run.id, run.path.partition("@")[0], created, ran, len(jobs))

        async for runs in self._pages(f"/repos/{repo}/actions/runs", _Run, "workflow_runs"):
            recent = [run for run in runs if (unix(run.started_at) or 0.0) >= self._history.since]
            await each(recent, read_run)
            if self._history.all_older(unix(run.started_at) for run in runs):
                return
