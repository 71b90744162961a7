"""The part of the forge port that is the same on Gitea and Forgejo."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf
from typing import Any, ClassVar, Protocol, TypeVar
from urllib.parse import urljoin, urlsplit

from pydantic import BaseModel

from hostler.adapters import Installation, Pools, PoolView
from hostler.core.reports import (
    JobReport,
    JobState,
    Presence,
    Registration,
    RunnerRef,
    RunnerReport,
)
from hostler.core.spec import Labels
from hostler.errors import AdapterError, Misconfigured, Unavailable
from hostler.forges import webhook_verification
from hostler.forges.act.config import ActConfig, ActPoolOptions, Scope, is_repo, version_of
from hostler.forges.act.labels import is_name, parse_labels
from hostler.forges.act.paging import Listing
from hostler.forges.act.rpc import RunnerService
from hostler.forges.act.runner_setup import RunnerSetup
from hostler.forges.act.running_jobs import RunningJobs
from hostler.forges.inference import is_inferred_end
from hostler.forges.job_labels import Offers, base_of
from hostler.forges.port import Forge, ForgeTraits
from hostler.forges.repo_runners import RepoRunners, named_repos
from hostler.forges.scope_name import ScopeName
from hostler.guest.launch import Needs
from hostler.util.http_client import MAX_REDIRECTS, Http, Reply, excerpt

C = TypeVar("C", bound=ActConfig)

QUICK_POLL = 0.2
_PUBLIC = ("codeberg.org", "code.forgejo.org", "gitea.com")  # shared by many, and rate limited
# The wording differs by forge and version.
_NO_SUCH_RUNNER = re.compile(
    rb"(?i)runner not found|runner with id \d+|permission to \w+ this runner"
)
_RUNNERS_OF_A_REPO = re.compile(r"/api/v1/repos/([^/]+/[^/]+)/actions/runners")
_NAMED_SCOPE = re.compile(r"/api/v1/(?:repos/([\w.-]+/[\w.-]+)|orgs/([\w.-]+))/actions/", re.ASCII)
_FOR_FENCES = (
    "give an owner's token write:repository, which `repos`, `allow`, `deny` and reused machines"
    " need; for reuse alone, share_machines = true does without"
)
_NO_REPO = "hostler-check/none"


class NotFound(Misconfigured):
    """The forge has no such scope, or hides it from the token."""


class Listed(Protocol):
    """A runner as the forge lists it."""

    id: int
    name: str

    @property
    def presence(self) -> Presence: ...

    @property
    def offer(self) -> frozenset[str]: ...


class _Version(BaseModel):
    version: str


class _User(BaseModel):
    login: str


class ActForge(Forge[C]):
    """The base class of both adapters. The abstract methods are where the two APIs differ."""

    PoolOptions = ActPoolOptions

    product: ClassVar[str]
    oldest: ClassVar[tuple[int, ...]]
    schemes: ClassVar[tuple[str, ...]]  # what a label may name, besides the host

    def __init__(self, name: str, config: C, installation: Installation, pools: Pools) -> None:
        super().__init__(name, config, installation, pools)
        self._scope = Scope.parse(config.scope)
        ca_file = str(config.ca_file) if config.ca_file else None
        self._api = Http(
            config.url,
            headers={"Authorization": f"token {config.token.get_secret_value()}"},
            ca_file=ca_file,
            classify=self._refusal,
            timeout=20,
        )
        self._rpc = RunnerService(config.url, ca_file)
        self._offers = Offers(pools, self.offer)
        self._repo_runners = RepoRunners()
        self._running_jobs = RunningJobs(self._is_registered)
        self._scope_name = ScopeName(name, self._scope.kind, self._scope.name)

    @property
    def traits(self) -> ForgeTraits:
        # A runner waits 30 s for the answer to a fetch.
        return ForgeTraits(
            settle=35.0,
            quick_poll=inf if urlsplit(self.config.url).hostname in _PUBLIC else QUICK_POLL,
            exit_allowance=10.0,
            single_repo=self._scope.kind == "repo",
            takes_shapes=True,
        )

    def offer(self, pool: PoolView) -> Labels:
        return frozenset(self._targets(pool))

    def shaped(self, pool: PoolView, runner: RunnerRef) -> PoolView:
        """Give each of the runner's labels the target of the pool's label that it is made from."""
        targets, labels = self._targets(pool), []
        for label in sorted(runner.labels):
            target = targets.get(label) or targets.get(base_of(label))
            if not (target and is_name(label)):
                raise Misconfigured(
                    f"a runner of the pool {pool.name} cannot have the label {excerpt(label)!r}"
                )
            if runner.shape_image and pool.docker == "runner":
                target = f"docker://{runner.shape_image}"
            labels.append(f"{label}:{target}")
        return replace(pool, labels=tuple(labels))

    def needs(self, pool: PoolView) -> Needs:
        return self._runner_setup(pool).needs()

    def cannot_fence(self, pool: PoolView) -> str:
        return ""

    async def job(self, job: JobReport) -> JobReport | None:
        fresh = await self._read_job(job)
        needs_check = fresh and is_inferred_end(fresh) and self._is_ours(job.runner)
        return None if needs_check and await self._running_jobs.still_runs(job) else fresh

    async def runners(self) -> Sequence[RunnerReport]:
        return [*await self._reports(), *await self._repo_runners.listed(self._reports)]

    async def register(self, runner: RunnerRef) -> Registration:
        self._repo_runners.note(runner)
        made = await self._register(runner)
        self._running_jobs.note_runner(replace(runner, ref=made.ref, credentials=made.credentials))
        return made

    async def close_door(self, runner: RunnerRef) -> bool:
        # Without credentials it was never started.
        if runner.credentials:
            await self._rpc.cordon(runner.name, runner.credentials)
        return True

    async def deregister(self, runner: RunnerRef) -> bool:
        # The server deletes a one-job runner when its job ends, so one that is there ended none.
        if not (found := await self._find_runner(runner)):
            self._running_jobs.forget(runner)
            self._runner_was_deleted(runner)
            return False
        had_job = await self._release(runner, found)
        path = f"{self._runners_route(runner.repo)}/{found.id}"
        reply = await self._write("DELETE", path)
        self._running_jobs.forget(runner)
        return not self._is_missing(reply) and not had_job

    async def check(self) -> None:
        await self._check_server()
        await self._list_runners()
        await self._check_permissions()
        await self._rpc.ping()
        if self._fences:
            await self._check_fences()
        if self._scope.kind == "user" and self._scope.name:
            login = await self._login()
            if login.lower() != self._scope.name.lower():
                raise Misconfigured(
                    f"the token is {excerpt(login)}'s, and cannot serve {self._scope};"
                    f" use a token of {self._scope.name}"
                )

    async def advice(self) -> Sequence[str]:
        try:
            if self._fences:
                await self._check_writes_repos()
        except Misconfigured:
            return (f"some pools can start no runner: {_FOR_FENCES}", *self._scope_name.advice())
        return self._scope_name.advice()

    async def close(self) -> None:
        await self._api.close()
        await self._rpc.close()

    @abstractmethod
    def _runner_setup(self, pool: PoolView) -> RunnerSetup: ...

    @abstractmethod
    async def _read_job(self, job: JobReport) -> JobReport | None:
        """Read a job as `job` does, but without checking an inferred end against its runner."""

    @abstractmethod
    async def _register(self, runner: RunnerRef) -> Registration: ...

    @abstractmethod
    async def _list_runners(self, repo: str = "") -> Listing[Listed]: ...

    @abstractmethod
    def _parse_runner(self, reply: Reply) -> Listed: ...

    @abstractmethod
    async def _release(self, runner: RunnerRef, found: Listed) -> bool:
        """Fail any job that the runner holds, and return whether there was one.

        The job would hang once the runner is deleted.
        """

    @abstractmethod
    async def _check_permissions(self) -> None:
        """Prove that the token can read jobs and make runners."""

    @property
    def _fences(self) -> bool:
        """Return whether any pool registers its runners with one repository each."""
        return self._scope.kind != "repo" and any(pool.fenced for pool in self.pools.values())

    def _is_ours(self, runner: str) -> bool:
        return runner.startswith(f"{self.installation.prefix}-")

    async def _check_fences(self) -> None:
        await self._check_writes_repos()
        for repo in named_repos(self.pools):
            if self._scope.kind != "org" or repo.startswith(f"{self._scope.name.lower()}/"):
                await self._check_may_delete(repo)

    async def _check_writes_repos(self) -> None:
        """Prove that the token has write:repository, with a delete in a made-up repository.

        The forge checks the token's permissions before it looks for the repository.
        """
        await self._api.call("DELETE", f"{self._runners_route(_NO_REPO)}/0", allow=[404])

    async def _check_may_delete(self, repo: str = "") -> None:
        """Prove that the token may delete runners, by deleting id 0, which no runner has."""
        path = f"{self._runners_route(repo)}/0"
        self._is_missing(await self._write("DELETE", path, follow=not repo))

    async def _write(
        self, method: str, path: str, *, follow: bool = True, allow: Sequence[int] = (), **more: Any
    ) -> Reply:
        """Send a write, following the 301 of a renamed repository. The reply may be a 404."""
        for _ in range(MAX_REDIRECTS if follow else 0):
            reply = await self._api.call(method, path, allow=[301, 404, *allow], **more)
            if reply.status != 301:
                return reply
            moved = urljoin(self.config.url, reply.headers.get("Location", ""))
            if not moved.startswith(f"{self.config.url}/api/v1/repos/"):
                break
            path = moved
        return await self._api.call(method, path, allow=[404, *allow], **more)

    async def _reports(self, repo: str = "") -> list[RunnerReport]:
        return [report_of(listed) for listed in (await self._list_runners(repo)).items]

    def _runners_route(self, repo: str = "") -> str:
        if repo and not is_repo(repo):
            raise Misconfigured(f"{excerpt(repo)} cannot be a repository on {self.product}")
        return f"{(Scope('repo', repo) if repo else self._scope).route}/actions/runners"

    async def _read_runner(self, runner: RunnerRef) -> tuple[Listed | None, Presence]:
        """Return the runner as the forge lists it, if it does, and its presence."""
        self._repo_runners.note(runner)
        try:
            found = await self._look_up(runner)
        except NotFound:
            if not runner.repo:
                raise
            found = None  # its repository has been deleted, or is hidden from us
        presence = found.presence if found else await self._absence(runner)
        if presence is Presence.SPENT:
            self._running_jobs.forget(runner)
        elif runner.credentials:
            self._running_jobs.note_runner(runner)
        return found, presence

    async def _is_registered(self, runner: RunnerRef) -> bool:
        return (await self._read_runner(runner))[1] is not Presence.SPENT

    async def _find_runner(self, runner: RunnerRef) -> Listed | None:
        self._repo_runners.note(runner)
        try:
            return await self._look_up(runner)
        except NotFound:
            # A repository that is deleted takes its runners with it.
            if not runner.repo or await self._absence(runner) is Presence.GONE:
                raise
            return None

    async def _look_up(self, runner: RunnerRef) -> Listed | None:
        if runner.ref:
            path = f"{self._runners_route(runner.repo)}/{runner.ref}"
            reply = await self._api.call("GET", path, allow=[404])
            found = None if self._is_missing(reply) else self._parse_runner(reply)
            # A forge restored from a backup gives our ids to others.
            return found if found and found.name == runner.name else None
        listing = await self._list_runners(runner.repo)
        found = next((r for r in listing.items if r.name == runner.name), None)
        if not found and not listing.complete:
            raise Unavailable(listing.problem or "the list of runners changed while it was read")
        return found

    async def _absence(self, runner: RunnerRef) -> Presence:
        """Return the presence of a runner that the API does not show.

        A runner is also absent after `scope` has changed, while its job lives on. So it is SPENT
        only if the forge refuses its credentials too, or it has none.
        """
        alive = runner.credentials and await self._rpc.knows(runner.credentials)
        return Presence.GONE if alive else Presence.SPENT

    def _is_missing(self, reply: Reply) -> bool:
        """Return whether the reply says that the runner does not exist, and raise for another 404.

        A proxy's 404, or one for a scope that the token cannot see, says nothing of the runner.
        """
        if reply.status != 404:
            return False
        if _NO_SUCH_RUNNER.search(reply.body[:1000]):
            return True
        raise self._not_found(reply)

    async def _get(self, path: str, params: Sequence[tuple[str, str | int]] = ()) -> Reply:
        """Read a route that every supported server has, so a 404 means a wrong server or scope."""
        reply = await self._api.call("GET", path, params=params, allow=[404])
        if reply.status == 404:
            await self._check_server()
            raise self._not_found(reply)
        if path.startswith(f"{self._scope.route}/") and (now := _NAMED_SCOPE.search(reply.url)):
            self._scope_is_called(now[1] or now[2])
        return reply

    def _runner_was_deleted(self, runner: RunnerRef) -> None:
        """Hear that the server has deleted a runner, which it does when the runner's job ends."""

    def _scope_is_called(self, name: str) -> None:
        self._scope_name.seen(name)

    def _not_found(self, reply: Reply) -> AdapterError:
        match = _RUNNERS_OF_A_REPO.search(reply.url)
        place = f"repo:{match[1]}" if match else self._scope
        return NotFound(
            f"{reply.summary}; check that {place} exists, that the token can see it,"
            " and that Actions are enabled there"
        )

    def _refusal(self, reply: Reply) -> AdapterError | None:
        if reply.status == 401:
            return Misconfigured(
                f"{self.config.url} does not accept the token; set `token` to"
                f" {self._scope.permission}"
            )
        if reply.status == 403 and f"{self._scope.route}/actions/" in reply.url:
            return Misconfigured(f"{reply.summary}; {self._scope} needs {self._scope.permission}")
        if reply.status == 403 and _RUNNERS_OF_A_REPO.search(reply.url):
            return Misconfigured(f"{_FOR_FENCES} ({reply.summary})")
        return None

    async def _check_server(self) -> tuple[int, ...]:
        """Return the server's version, or raise if it is another product or too old."""
        url = self.config.url
        reply = await self._api.call("GET", "/api/v1/version", allow=[404])
        try:
            version = excerpt(reply.parse(_Version).version, 40)
        except Unavailable:
            raise Misconfigured(
                f"{url} is not a {self.product}: it has no /api/v1/version;"
                " set `url` to the address of the forge's front page"
            ) from None
        own_route = await self._api.call("GET", "/api/forgejo/v1/version", allow=[403, 404])
        product = "Forgejo" if own_route.status == 200 or "+gitea-" in version else "Gitea"
        if product != self.product:
            raise Misconfigured(
                f'{url} is {product} {version}, not {self.product}; set kind = "{product.lower()}"'
            )
        if () < version_of(version) < self.oldest:
            oldest = ".".join(map(str, self.oldest))
            raise Misconfigured(f"{url} is {product} {version}; upgrade it to {oldest} or later")
        return version_of(version)

    def _verified(self, headers: Mapping[str, str], body: bytes) -> bytes:
        """Verify a delivery, and return its JSON.

        In a form, the signature covers only that JSON.
        """
        if body.startswith(b"payload="):
            body = webhook_verification.json_body(body, headers.get("content-type", ""))
        signature = headers.get(f"x-{self.product.lower()}-signature")
        webhook_verification.verify_hmac(self.config.webhook_secret, body, signature)
        return body

    async def _login(self) -> str:
        return (await self._api.call("GET", "/api/v1/user")).parse(_User).login

    def _targets(self, pool: PoolView) -> dict[str, str]:
        """Return where the jobs of each of the pool's labels run. See `labels.parse_labels`."""
        if pool.docker != "runner":
            return parse_labels(pool.labels, self.schemes)
        image = pool.image or self.usual.image
        targets = parse_labels(pool.labels, self.schemes, bare=f"docker://{image}")
        for name in (
            name for name, target in targets.items() if not target.startswith("docker://")
        ):
            raise ValueError(
                f'with docker = "runner" a job on the machine itself would be root on its host;'
                f' write "{name}" or "{name}:docker://IMAGE"'
            )
        return targets


def report_of(listed: Listed) -> RunnerReport:
    return RunnerReport(listed.name, listed.presence, str(listed.id), labels=listed.offer)


def may_hold(runner: RunnerRef, presence: Presence, job: JobReport) -> bool:
    """Return whether the runner may still have the job that the core believes it has."""
    started = job.state in (JobState.RUNNING, JobState.DONE) and not job.conclusion
    its_own = job.runner == runner.name or (not job.runner and presence is Presence.BUSY)
    return started and its_own and presence is not Presence.SPENT


def page_params(page: int, size: int) -> list[tuple[str, str | int]]:
    return [("page", page), ("limit", size)] if page else [("limit", size)]
