"""List, read, cancel and retry GitLab's jobs."""

from collections.abc import Sequence
from dataclasses import replace

from hostler.adapters import CacheScope
from hostler.core.reports import JobReport, JobState
from hostler.errors import CannotRerun, Misconfigured
from hostler.forges.gitlab import wire
from hostler.forges.gitlab.api import Api, Page, segment
from hostler.forges.gitlab.cache_scopes import cache_scope
from hostler.forges.gitlab.labels import Labeller
from hostler.forges.history import unix
from hostler.forges.inference import inferred_end
from hostler.forges.job_times import ran
from hostler.util.http_client import Reply, excerpt

_KEYSET = (("pagination", "keyset"), ("order_by", "id"), ("sort", "desc"))


class Hidden(Misconfigured):
    """The token may not read a project's jobs. `is_gone` means a 404, as for a deleted project."""

    def __init__(self, repo: str, is_gone: bool) -> None:
        super().__init__(
            f"the token cannot read the jobs of {repo}; turn on the project's CI/CD, "
            "and give the token's user the Maintainer role"
        )
        self.is_gone = is_gone


class Jobs:
    """The job routes. A project is addressed by id where that is known, since paths can change."""

    def __init__(self, api: Api, labeller: Labeller) -> None:
        self._api = api
        self._labeller = labeller
        self._live: Sequence[str] = wire.LIVE
        self.project_ids: dict[str, int] = {}  # by present and former path

    async def live(self, repo: str) -> tuple[list[JobReport], bool]:
        """Return a project's queued and running jobs, and whether those are certainly all."""
        path, statuses = self._route(repo), self._live
        query = [*(("scope[]", status) for status in statuses), *_KEYSET]
        refusals = (400, 403, 404) if "canceling" in statuses else (403, 404)
        reply = await self._api.first_page(path, query, allow=refusals)
        if reply.status == 400:  # a server from before `canceling`
            self._live = ("pending", "running")
            return await self.live(repo)
        if reply.status in refusals:
            raise Hidden(repo, is_gone=reply.status == 404)
        jobs, whole = await self._api.all_pages(path, reply, wire.Job)
        by_id = {job.id: job for job in jobs}
        return [await self._report(repo, by_id[number]) for number in sorted(by_id)], whole

    async def blocked(self, repo: str, pipelines: set[int]) -> list[JobReport]:
        """Return these pipelines' jobs that wait for earlier ones, from the newest hundred."""
        reply = await self._api.first_page(self._route(repo), [("scope[]", "created")])
        jobs = sorted(Page.of(reply, wire.Job).items, key=lambda job: job.id)
        return [await self._report(repo, job) for job in jobs if job.pipeline.id in pipelines]

    async def lately_finished(self, repo: str) -> list[JobReport]:
        query = [("scope[]", status) for status in ("success", "failed", "canceled")]
        page = Page.of(await self._api.first_page(self._route(repo), query), wire.Job)
        return [await self._report(repo, job) for job in page.items]

    async def read(self, job: JobReport, released: bool = False) -> JobReport | None:
        """Read one job, as `Forge.job` does.

        `released` means that its runner has just been read, and does not have it. Without that, a
        404 does not end a job that was running.
        """
        if not (job.repo and job.id.isdecimal()):
            return None
        reply = await self._get(job)
        if reply.status == 200:
            fresh = await self._report(job.repo, reply.parse(wire.Job))
            return (
                fresh if fresh.runner or not _started(fresh) else replace(fresh, runner=job.runner)
            )
        # A project that we may no longer see looks deleted, while its jobs run on.
        hidden = reply.status == 403 or ("Project" in reply.message and _started(job))
        held = job.state is JobState.RUNNING and job.runner and not released
        return None if hidden or held else inferred_end(job)

    async def cancel(self, runner: str, job: JobReport) -> bool:
        """Cancel the job if it runs on this runner. Return True once it runs there no more."""
        reply = await self._get(job)
        if reply.status == 404:
            return True
        now = self._allowed(reply, "read", job).parse(wire.Job)
        holder = now.runner.name if now.runner else job.runner  # a deleted one is not named
        if now.state is not JobState.RUNNING or holder not in (runner, ""):
            return True
        if now.status == "pending":  # under two-phase commit GitLab soon retries it by itself
            return False
        if now.status != "canceling":
            now = await self._cancel(job, force=False)
        if now.status == "canceling":  # it waits for a runner that will never answer
            now = await self._cancel(job, force=True)
        return now.state is JobState.DONE

    async def cache_scope(self, job: JobReport) -> CacheScope | None:
        reply = await self._get(job)
        if reply.status == 404:
            return None
        found = self._allowed(reply, "read", job).parse(wire.Job)
        return await cache_scope(self._api, f"/projects/{self._project(job.repo)}", found)

    async def has_a_log(self, job: JobReport) -> bool:
        """Return whether the job's log has any text. True too if the token may not read it."""
        reply = await self._api.call("GET", f"{self._job_route(job)}/trace", allow=(403, 404))
        return reply.status != 200 or bool(reply.body)

    async def retry(self, jobs: Sequence[JobReport]) -> bool:
        """Retry the jobs that have no successor yet, so a repeat is safe.

        False while one is live. One that GitLab refuses does not hold up the others.
        """
        settled, refused = True, []
        for repo, run in dict.fromkeys((job.repo, job.run) for job in jobs):
            path = f"/projects/{self._project(repo)}/pipelines/{segment(run)}/jobs"
            reply = await self._api.first_page(path, [("include_retried", "true")], allow=(404,))
            if reply.status == 404:
                continue
            siblings, _ = await self._api.all_pages(path, reply, wire.Job)
            newest = {job.name: job for job in sorted(siblings, key=lambda job: job.id)}
            lost = {job.id: job for job in jobs if (job.repo, job.run) == (repo, run)}
            for job in (job for job in newest.values() if str(job.id) in lost):
                if job.status in ("failed", "canceled") and not await self._retry(
                    lost[str(job.id)]
                ):
                    refused.append(job.name)
                settled = settled and job.state is JobState.DONE
        if settled and refused:
            raise CannotRerun(f"GitLab says that the job {excerpt(refused[0])} is not retryable")
        return settled

    async def _retry(self, job: JobReport) -> bool:
        reply = await self._api.call("POST", f"{self._job_route(job)}/retry", allow=(403,))
        if "not retryable" in reply.message:
            return False
        self._allowed(reply, "retry", job)
        return True

    async def _cancel(self, job: JobReport, force: bool) -> wire.Job:
        path, body = f"{self._job_route(job)}/cancel", {"force": True} if force else None
        reply = await self._api.call("POST", path, json=body, allow=(403,))
        return self._allowed(reply, "cancel", job).parse(wire.Job)

    async def _get(self, job: JobReport) -> Reply:
        return await self._api.call("GET", self._job_route(job), allow=(403, 404))

    @staticmethod
    def _allowed(reply: Reply, verb: str, job: JobReport) -> Reply:
        if reply.status == 403:
            raise Misconfigured(
                f"the token may not {verb} jobs of {job.repo}; its user needs the Maintainer role "
                "there and, on a protected branch, the right to merge"
            )
        return reply

    def _project(self, repo: str) -> str:
        return segment(self.project_ids.get(repo, repo))

    def _route(self, repo: str) -> str:
        return f"/projects/{self._project(repo)}/jobs"

    def _job_route(self, job: JobReport) -> str:
        return f"{self._route(job.repo)}/{segment(job.id)}"

    async def _report(self, repo: str, job: wire.Job) -> JobReport:
        return JobReport(
            id=str(job.id),
            state=job.state,
            labels=await self._labeller.labels(self._project(repo), job),
            runner=job.runner.name if job.runner else "",
            repo=repo,
            run=str(job.pipeline.id),
            workflow=job.pipeline.source or "",
            name=job.name,
            url=job.web_url,
            conclusion=job.status if job.state is JobState.DONE else "",
            origin=job.origin,
            scheduled=job.pipeline.source == "schedule",
            created_at=unix(job.created_at),
            ran=ran(job.started_at, job.finished_at) if job.state is JobState.DONE else None,
        )


def _started(job: JobReport) -> bool:
    return job.state in (JobState.RUNNING, JobState.DONE)
