"""Read, register and remove runners through GitHub's REST API."""

from abc import ABC, abstractmethod
from enum import Enum, auto

from hostler.adapters import PoolView
from hostler.core.reports import Presence, RunnerReport
from hostler.errors import Misconfigured, NoCapacity, Throttled, Unavailable
from hostler.forges.github import payloads
from hostler.forges.github.auth import Api
from hostler.forges.github.client import Denied
from hostler.forges.github.config import GitHubConfig, GitHubPool
from hostler.forges.github.rate_limits import QuotaReserved

DEFAULT_GROUP = 1
IDLE_RELIST = 3600.0
WORK_FOLDER = "_work"  # required, though the machine sets its own
TOO_LONG = "the list is so long that it is read less often, to spare GitHub's rate limit"


class Removal(Enum):
    REMOVED = auto()
    ABSENT = auto()
    BUSY = auto()


def pool_options(pool: PoolView) -> GitHubPool:
    return pool.options if isinstance(pool.options, GitHubPool) else GitHubPool()


def group_name(config: GitHubConfig, pool: PoolView) -> str | None:
    return pool_options(pool).runner_group or config.runner_group


def no_such_group(api: Api, name: str) -> Misconfigured:
    return Misconfigured(
        f'{api.scope} has no runner group "{name}"; create it, or correct `runner_group`'
    )


class Registry(ABC):
    """A scope's runners. Both modes read them alike, and each subclass adds and removes them."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self.path = f"{api.scope.path}/actions/runners"
        self._quota = api.listing
        self._is_long = False  # the last list had several pages
        self._without_ours_until = 0.0

    def expect_ours(self) -> None:
        """Note that the scope may have a runner of ours, so that even a long list is read."""
        self._without_ours_until = 0.0

    async def listed(self, prefix: str = "") -> list[RunnerReport]:
        """Return the scope's runners. A list of several pages is rate-limited.

        The scope may have thousands of runners that are not ours. If a long list has no name that
        begins with `prefix`, it is reported as empty for the next hour, or until a registration.
        """
        now = self.api.clock()
        if now < self._without_ours_until:
            return []
        if self._is_long and not self._quota.open:
            raise Throttled(TOO_LONG, 60)
        self._without_ours_until = now + IDLE_RELIST  # a registration meanwhile undoes it
        try:
            reports = await self._read_list()
        except BaseException:
            self.expect_ours()
            raise
        if not self._is_long or any(report.name.startswith(prefix) for report in reports):
            self.expect_ours()
        return reports

    async def _read_list(self) -> list[RunnerReport]:
        try:
            quota = self._quota if self._is_long else None
            may_go_on = self._quota.open
            first = await self.api.page(self.path, payloads.Runners, {"per_page": 100}, quota)
            self._is_long = first.following is not None
            if self._is_long and not may_go_on:
                raise QuotaReserved
            rest = await self.api.pages_from(
                first.following, self.path, payloads.Runners, self._quota
            )
        except QuotaReserved:
            raise Throttled(TOO_LONG, 60) from None
        pages = first.content, *rest
        reports = {runner.id: runner.report() for page in pages for runner in page.runners}
        return list(reports.values())

    async def find(self, name: str) -> str:
        """Return the id of the runner with this name, or ""."""
        pages = await self.api.pages(self.path, payloads.Runners, name=name)
        return next((str(r.id) for page in pages for r in page.runners if r.name == name), "")

    async def prove_visible(self) -> None:
        """Raise if the token has lost the scope, in which case every runner would read as gone."""
        await self.api.page(self.path, payloads.Runners, {"per_page": 1})

    async def presence(self, ref: str, name: str) -> Presence:
        """Read a runner by id. One with another name counts as gone.

        An Enterprise Server that is restored from a backup gives our ids to other runners.
        """
        try:
            found = await self.api.get(f"{self.path}/{ref}", payloads.Runner)
        except Denied as denied:
            if denied.reply.status != 404:
                raise
            return Presence.GONE
        return found.report().presence if found.name == name else Presence.GONE

    async def has(self, ref: str, name: str) -> bool:
        return await self.presence(ref, name) is not Presence.GONE

    @abstractmethod
    async def register(self, name: str, pool: PoolView) -> payloads.JitConfig: ...

    @abstractmethod
    async def remove(self, ref: str) -> Removal: ...

    @abstractmethod
    async def check(self, pool: PoolView) -> None: ...


class RestRegistry(Registry):
    """The runners of webhook mode, which belong to no scale set."""

    def __init__(self, api: Api) -> None:
        super().__init__(api)
        self._groups: dict[str, int] = {}

    async def register(self, name: str, pool: PoolView) -> payloads.JitConfig:
        asked = {
            "name": name,
            "runner_group_id": await self._group(pool),
            "labels": list(pool.labels),
            "work_folder": WORK_FOLDER,
        }
        try:
            path = f"{self.path}/generate-jitconfig"
            reply = await self.api.call("POST", path, json=asked, allow=(409, 422))
        except Denied:
            self._groups.clear()  # one may have been deleted and made again
            raise
        if reply.status == 409:
            raise Unavailable(reply.summary)
        if reply.status == 422:
            raise (NoCapacity if "limit" in reply.message else Misconfigured)(reply.summary)
        return reply.parse(payloads.JitConfig)

    async def remove(self, ref: str) -> Removal:
        reply = await self.api.call("DELETE", f"{self.path}/{ref}", allow=(404, 422))
        return {404: Removal.ABSENT, 422: Removal.BUSY}.get(reply.status, Removal.REMOVED)

    async def check(self, pool: PoolView) -> None:
        await self._group(pool)

    async def _group(self, pool: PoolView) -> int:
        if (name := group_name(self.api.config, pool)) is None:
            return DEFAULT_GROUP
        if name.casefold() not in self._groups:
            path = f"{self.api.scope.path}/actions/runner-groups"
            pages = await self.api.pages(path, payloads.Groups)
            self._groups = {g.name.casefold(): g.id for page in pages for g in page.runner_groups}
        if name.casefold() not in self._groups:
            raise no_such_group(self.api, name)
        return self._groups[name.casefold()]
