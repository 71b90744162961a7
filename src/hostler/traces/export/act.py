"""Past jobs from Gitea and Forgejo, a repository at a time, which needs only the right to read."""

from collections import defaultdict
from collections.abc import AsyncIterator
from functools import partial
from itertools import count
from typing import TypeVar

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from hostler.errors import Misconfigured
from hostler.forges.act.config import ActConfig, Scope
from hostler.forges.forgejo import wire as forgejo
from hostler.forges.gitea import wire as gitea
from hostler.traces.export.result import NEVER_RAN, Harvest, each, unix
from hostler.traces.export.stages import ESTIMATED, Ran, queue_times
from hostler.traces.trace_file import TraceJob
from hostler.util.http_client import Http, Reply, first_problem

PAGE = 50
_ENDED = ("success", "failure", "cancelled")


class _Item(BaseModel):
    id: int


T = TypeVar("T", bound=_Item)


class _Login(_Item):
    login: str = Field(pattern=r"^\w[\w.-]*$")


class _Repo(_Item):
    full_name: str = Field(pattern=r"^\w[\w.-]*/[\w.-]*[\w-][\w.-]*$")  # it goes into paths
    has_actions: bool = True


class _GiteaRun(_Item):
    path: str = ""  # FILE@REF
    started_at: AwareDatetime | None = None


class _GiteaJob(_Item, gitea.Job):
    run_attempt: int = 1
    created_at: AwareDatetime | None = None
    started_at: AwareDatetime | None = None
    completed_at: AwareDatetime | None = None


class _ForgejoRun(_Item):
    index_in_repo: int
    workflow_id: str = ""
    created: AwareDatetime
    stopped: AwareDatetime | None = None


class _Task(_Item):
    name: str
    status: str
    run_number: int
    run_started_at: AwareDatetime | None = None
    updated_at: AwareDatetime


class _Closed(Misconfigured):
    """The route is missing, or not for this token."""


async def export(config: ActConfig, harvest: Harvest) -> None:
    reader, scope = _Reader(config, harvest), Scope.parse(config.scope)
    read = reader.read_forgejo if config.kind == "forgejo" else reader.read_gitea
    try:
        for repo in await reader.repos(scope):
            try:
                await read(repo)
            except _Closed:
                if scope.kind == "repo":
                    raise
                harvest.note(f"the token may not read the jobs of {repo}")
    finally:
        await reader.http.close()


class _Reader:
    def __init__(self, config: ActConfig, harvest: Harvest) -> None:
        self._harvest = harvest
        self.http = Http(
            f"{config.url}/api/v1",
            headers={"Authorization": f"token {config.token.get_secret_value()}"},
            ca_file=str(config.ca_file or ""),
            timeout=60,
        )

    async def repos(self, scope: Scope) -> list[str]:
        if scope.kind == "repo":
            return [scope.name]
        path, key = f"/{scope.kind}s/{scope.name}/repos", ""
        if scope.kind == "instance":
            path, key = "/repos/search", "data"
        elif not scope.name:
            path = f"/users/{(await self._get('/user')).parse(_Login).login}/repos"
        found = [repo async for page in self._pages(path, _Repo, key) for repo in page]
        return [repo.full_name for repo in found if repo.has_actions]

    async def read_gitea(self, repo: str) -> None:
        async def read_run(run: _GiteaRun) -> None:
            pages = self._pages(f"/repos/{repo}/actions/runs/{run.id}/jobs", _GiteaJob, "jobs")
            jobs, ran = [job async for page in pages for job in page], []
            for job in jobs:
                started, ended = unix(job.started_at), unix(job.completed_at)
                if started and ended and job.runner_id:
                    labels = tuple(job.labels or ())
                    ran.append(Ran(job.id, job.name, labels, started, ended, job.run_attempt > 1))
            created = min(filter(None, (unix(job.created_at) for job in jobs)), default=0.0)
            self._add(repo, run.id, run.path.partition("@")[0], created, ran, len(jobs))

        async for runs in self._pages(f"/repos/{repo}/actions/runs", _GiteaRun, "workflow_runs"):
            recent = [run for run in runs if (unix(run.started_at) or 0.0) >= self._harvest.since]
            await each(recent, read_run)
            if self._harvest.all_older(unix(run.started_at) for run in runs):
                return

    async def read_forgejo(self, repo: str) -> None:
        """Its jobs have no times. Those of its tasks, one for each start of a job, stand in."""
        harvest, base = self._harvest, f"/repos/{repo}/actions"
        tasks: dict[int, list[_Task]] = defaultdict(list)
        async for page in self._pages(f"{base}/tasks", _Task, "workflow_runs"):
            harvest.reading(repo)
            for task in page:
                tasks[task.run_number].append(task)
            if harvest.all_older(unix(task.run_started_at) for task in page):
                break

        async def read_run(run: _ForgejoRun) -> None:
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

        async for runs in self._pages(f"{base}/runs", _ForgejoRun, "workflow_runs"):
            recent = [run for run in runs if run.created.timestamp() >= harvest.since]
            await each([run for run in recent if run.index_in_repo in tasks], read_run)
            if len(recent) < len(runs):
                return

    async def _labels(self, path: str) -> dict[str, tuple[str, ...]]:
        old = "Forgejo before 16 does not give the labels of past jobs"
        if old not in self._harvest.notes:
            try:
                jobs = (await self._get(path)).parse(forgejo.Jobs).root or ()
                return {job.name: tuple(job.runs_on or ()) for job in jobs}
            except _Closed:
                self._harvest.note(old)
        return {}

    def _add(
        self, repo: str, run: int, workflow: str, created: float, ran: list[Ran], listed: int
    ) -> None:
        harvest = self._harvest
        harvest.reading(repo)
        harvest.left_out[NEVER_RAN] += listed - len(ran)
        for job, queued in queue_times(created, ran):
            if queued > created:
                harvest.note(ESTIMATED)
            names = f"{run}r" if job.again else str(run), f"{repo}/{workflow}", job.name
            harvest.add(job.id, TraceJob(queued, job.ended - job.started, job.labels, *names))

    async def _get(self, path: str, **query: int) -> Reply:
        call = partial(self.http.call, "GET", path, params=query, allow=(401, 403, 404))
        reply = await self._harvest.patiently(call)
        if reply.status == 401:
            raise Misconfigured(f"{reply.summary}; the token is mistyped, expired or revoked")
        if reply.status >= 400:
            raise _Closed(
                f"{reply.summary}; check the address, and that the token has read:repository "
                "and, for an owner's repositories, read:organization or read:user"
            )
        return reply

    async def _pages(self, path: str, model: type[T], key: str) -> AsyncIterator[list[T]]:
        """The server may make pages smaller than is asked, so a short one proves no end."""
        seen: set[int] = set()
        for number in count(1):
            reply = await self._get(path, page=number, limit=PAGE)
            body = reply.json()
            wrapper = body if isinstance(body, dict) else {}
            listed = (wrapper.get(key) if key else body) or []
            if not isinstance(listed, list):
                raise reply.garbled("it is not a list")
            try:
                items = [model.model_validate(item) for item in listed]
            except ValidationError as error:
                raise reply.garbled(first_problem(error)) from None
            fresh = [item for item in items if item.id not in seen]
            if not fresh:
                return
            seen.update(item.id for item in fresh)
            yield fresh
            if len(seen) == wrapper.get("total_count"):
                return
