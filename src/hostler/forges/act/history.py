"""What reading past jobs has in common on Gitea and Forgejo.

Jobs are read one repository at a time, because that needs only the right to read. Neither forge
records when a job was queued, so that time is estimated.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from pydantic import Field

from hostler.errors import Misconfigured
from hostler.forges.act.config import Scope
from hostler.forges.act.paging import N, Numbered, each_page
from hostler.forges.history import NEVER_RAN, JobHistory, PastJob
from hostler.util.http_client import Http, Reply

ESTIMATED = "this forge records no queue time, so those of later stages are estimated"


class Ran(NamedTuple):
    """One start of a job, with its Unix times."""

    id: int
    name: str
    labels: tuple[str, ...]
    started: float
    ended: float
    again: bool  # it is a re-run


class _Login(Numbered):
    login: str = Field(pattern=r"^\w[\w.-]*$")


class _Repo(Numbered):
    full_name: str = Field(pattern=r"^\w[\w.-]*/[\w.-]*[\w-][\w.-]*$")  # it goes into paths
    has_actions: bool = True


class Unreadable(Misconfigured):
    """The server lacks the route, or the token may not read it."""


class HistoryReader(ABC):
    """Goes through a scope's repositories. Each forge's subclass reads one repository."""

    def __init__(self, api: Http, history: JobHistory) -> None:
        self._api, self._history = api, history

    async def read(self, scope: Scope) -> None:
        for repo in await self._repos(scope):
            try:
                await self._read_repo(repo)
            except Unreadable:
                if scope.kind == "repo":
                    raise
                self._history.note(f"the token may not read the jobs of {repo}")

    @abstractmethod
    async def _read_repo(self, repo: str) -> None:
        """Pass each recent run of the repository to `_add`."""

    async def _repos(self, scope: Scope) -> list[str]:
        if scope.kind == "repo":
            return [scope.name]
        path, key = f"/{scope.kind}s/{scope.name}/repos", ""
        if scope.kind == "instance":
            path, key = "/repos/search", "data"
        elif not scope.name:
            path = f"/users/{(await self._get('/user')).parse(_Login).login}/repos"
        found = [repo async for page in self._pages(path, _Repo, key) for repo in page]
        return [repo.full_name for repo in found if repo.has_actions]

    def _add(
        self, repo: str, run: int, workflow: str, created: float, ran: list[Ran], listed: int
    ) -> None:
        """Record the jobs of one run. `listed` also counts those that never ran."""
        history = self._history
        history.reading(repo)
        history.left_out[NEVER_RAN] += listed - len(ran)
        for job, queued in queue_times(created, ran):
            if queued > created:
                history.note(ESTIMATED)
            names = f"{run}r" if job.again else str(run), f"{repo}/{workflow}", job.name
            history.add(job.id, PastJob(queued, job.ended - job.started, job.labels, *names))

    async def _get(self, path: str, **query: int) -> Reply:
        url = f"/api/v1{path}"
        call = partial(self._api.call, "GET", url, params=query, classify=_refusal, timeout=60)
        return await self._history.with_retries(call)

    def _pages(self, path: str, model: type[N], key: str) -> AsyncIterator[list[N]]:
        return each_page(partial(self._get, path), model, key)


def _refusal(reply: Reply) -> Misconfigured | None:
    if reply.status == 401:
        return Misconfigured(f"{reply.summary}; the token is mistyped, expired or revoked")
    if reply.status in (403, 404):
        return Unreadable(
            f"{reply.summary}; check the address, and that the token has read:repository "
            "and, for an owner's repositories, read:organization or read:user"
        )
    return None


def queue_times(created: float, jobs: Sequence[Ran]) -> Iterator[tuple[Ran, float]]:
    """Yield each job of a run with the estimated time at which it was queued.

    That is the last end of another job before its own start, or else the run's creation. The legs
    of a matrix, such as "test (1)", are queued together, however long some then waited. Nothing
    says when a re-run was asked for, so a re-run counts from its start.
    """
    firsts = sorted((job for job in jobs if not job.again), key=lambda job: job.started)
    queued: dict[str, float] = {}
    for job in firsts:
        matrix = _matrix(job)
        if matrix not in queued:
            ends = (j.ended for j in firsts if j.ended <= job.started and _matrix(j) in queued)
            queued[matrix] = min(job.started, max(ends, default=created))
        yield job, queued[matrix]
    yield from ((job, job.started) for job in jobs if job.again)


def _matrix(job: Ran) -> str:
    return job.name.partition(" (")[0]
