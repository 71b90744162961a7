"""Read GitHub's jobs and runs, and cancel or re-run a job whose machine has died."""

import re
from collections.abc import Sequence
from dataclasses import replace

from cachetools import FIFOCache

from hostler.core.reports import JobReport, JobState
from hostler.errors import CannotRerun, Misconfigured
from hostler.forges.github import payloads
from hostler.forges.github.auth import Api
from hostler.forges.github.client import Denied
from hostler.forges.github.origins import Origins
from hostler.forges.github.rate_limits import ApiQuota
from hostler.forges.inference import inferred_end
from hostler.util.http_client import excerpt

# A job can read as queued for ever in a run that has ended. After so long, we ask about the run.
CHECK_RUN_AFTER = 600.0
MAX_LOST = 4096
_NEVER_AGAIN = re.compile(r"(cannot|unable to) (be )?re-?(tr|run)", re.I)


def ended(job: JobReport) -> JobReport:
    """Return a job of a run that has ended as ended, even if GitHub still shows it as live."""
    return job if job.state is JobState.DONE else inferred_end(job)


def _run_path(repo: str, run: str) -> str:
    return f"/repos/{repo}/actions/runs/{run}"


class Jobs:
    def __init__(self, api: Api) -> None:
        self._api = api
        self.origins = Origins(api)
        self._lost: FIFOCache[str, None] = FIFOCache(MAX_LOST)  # runners that died in a job

    async def of_run(
        self, repo: str, run: str, quota: ApiQuota | None = None, attempts: str = "latest"
    ) -> list[payloads.Job]:
        path = f"{_run_path(repo, run)}/jobs"
        pages = await self._api.pages(path, payloads.Jobs, quota, filter=attempts)
        return [job for page in pages for job in page.jobs]

    async def run_ended(self, repo: str, run: str, quota: ApiQuota | None = None) -> bool:
        found = await self._api.get(_run_path(repo, run), payloads.Run, quota)
        self.origins.note(found)
        return found.status == "completed"

    async def refresh(
        self, known: Sequence[JobReport], quota: ApiQuota | None = None
    ) -> list[JobReport]:
        """Read these jobs of one run afresh. Those that the token may not read are left out."""
        repo, run = known[0].repo, known[0].run
        if not (repo and run):
            return []
        try:
            return await self._refresh(known, quota)
        except Denied as denied:
            deleted = denied.reply.status == 404 and await self._readable(repo, quota)
            return [inferred_end(job) for job in known] if deleted else []

    async def _refresh(self, known: Sequence[JobReport], quota: ApiQuota | None) -> list[JobReport]:
        repo, run = known[0].repo, known[0].run
        if len(known) == 1 and not known[0].counted:
            path = f"/repos/{repo}/actions/jobs/{known[0].id}"
            listed = [await self._api.get(path, payloads.Job, quota)]
        else:
            listed = await self.of_run(repo, run, quota, "all")
        fresh, unsure = [], False
        for job in known:
            if (found := _among(listed, job)) is None:
                fresh.append(inferred_end(job))
                unsure = True
                continue
            now = found.report(repo)
            fresh.append(_as_counted(now, job) if job.counted else self.origins.filled(now))
            age = self._api.clock() - (found.created_at.timestamp() if found.created_at else 0)
            unsure |= now.state in (JobState.QUEUED, JobState.BLOCKED) and age >= CHECK_RUN_AFTER
        if unsure and await self.run_ended(repo, run, quota):
            return [ended(job) for job in fresh]
        return [job for job in fresh if _among(listed, job)]

    async def _readable(self, repo: str, quota: ApiQuota | None) -> bool:
        """Return whether the token can read the repo's runs, so that a 404 means "deleted"."""
        try:
            path = f"/repos/{repo}/actions/runs"
            await self._api.page(path, payloads.Runs, {"per_page": 1}, quota)
        except Denied:
            return False
        return True

    async def check(self, write: bool) -> None:
        """Prove that the token may read jobs or, with `write`, re-run them.

        Only an App's token lists its permissions. Any other is tried with a read of one repository.
        """
        api, level = self._api, "write" if write else "read"
        if api.granted and api.granted.permissions is not None:
            if api.granted.permissions.get("actions") not in (level, "write"):
                raise Misconfigured(
                    f"the App cannot {'re-run' if write else 'read'} jobs; give it the "
                    f'permission "Actions: {level}" and accept it on {api.scope}'
                )
            return
        repos = [api.scope.name] if api.scope.kind == "repo" else []
        if api.scope.kind == "org":
            page = await api.page(f"{api.scope.path}/repos", payloads.Repos, {"per_page": 1})
            repos = [repo.full_name for repo in page.content.root]
        for repo in repos:
            await api.page(f"/repos/{repo}/actions/runs", payloads.Runs, {"per_page": 1})

    async def fail(self, runner: str, job: JobReport) -> bool:
        """Cancel a lost job's run once only lost jobs are left in it.

        GitHub cannot cancel one job.
        """
        self._lost[runner] = None
        try:
            listed = await self.of_run(job.repo, job.run) if job.repo and job.run else []
        except Denied:
            return True  # GitHub fails it unasked, after ten minutes or so
        live = [other for other in listed if other.status != "completed"]
        if not any(other.runner_name == runner for other in live):
            return True
        if any(other.runner_name not in self._lost for other in live):
            return False
        await self._api.call("POST", f"{_run_path(job.repo, job.run)}/cancel", allow=(409,))
        return True

    async def rerun(self, lost: Sequence[JobReport]) -> bool:
        """Re-run these jobs of one run. Return False until the run has ended."""
        if not (lost and lost[0].repo and lost[0].run):
            return True
        repo, run = lost[0].repo, lost[0].run
        try:
            over = await self.run_ended(repo, run)
            listed = await self.of_run(repo, run)
        except Denied as denied:
            if denied.reply.status == 404 and await self._readable(repo, None):
                return True
            raise
        # A job missing from the latest attempt has been re-run, perhaps by a call that we repeat.
        # But the re-run of another job leaves a copy of it, with a new id and the same runner.
        found = (_among(listed, job) or _on_its_runner(listed, job) for job in lost)
        again = [job for job in found if job and job.conclusion != "success"]
        if not again:
            return True
        if not over:
            return False
        # Re-running one job begins an attempt, which shuts out the others.
        if len(again) == 1:
            path = f"/repos/{repo}/actions/jobs/{again[0].id}/rerun"
        else:
            path = f"{_run_path(repo, run)}/rerun-failed-jobs"
        try:
            await self._api.call("POST", path)
        except Denied as denied:
            if "already running" in denied.reply.message.lower():
                return False
            if _NEVER_AGAIN.search(said := excerpt(denied.reply.message)):
                raise CannotRerun(f"GitHub refuses to run the job again: {said}") from None
            raise
        return True


def _as_counted(now: JobReport, job: JobReport) -> JobReport:
    """Return a fresh report under the id and the names that a scale set gave the job."""
    return replace(
        now, id=job.id, labels=job.labels, counted=True, workflow=job.workflow,
        name=job.name or now.name, origin=job.origin,
    )  # fmt: skip


def _on_its_runner(listed: Sequence[payloads.Job], job: JobReport) -> payloads.Job | None:
    return next((j for j in listed if job.runner and j.runner_name == job.runner), None)


def _among(listed: Sequence[payloads.Job], job: JobReport) -> payloads.Job | None:
    """Find a job in its run's list.

    A scale set's id for a job means nothing to the REST API, so such a job is found by its runner's
    name.
    """
    if job.counted:
        return _on_its_runner(listed, job)
    return next((j for j in listed if str(j.id) == job.id), None)
