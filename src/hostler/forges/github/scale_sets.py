"""One scale set for each pool, and the runners in it."""

import asyncio

from pydantic import Field

from hostler.adapters import PoolView
from hostler.core.reports import Presence
from hostler.errors import Misconfigured, OutcomeUnknown, Unavailable
from hostler.forges.github.auth import Api
from hostler.forges.github.payloads import JitConfig, Numbered, Part, folded
from hostler.forges.github.registry import (
    DEFAULT_GROUP,
    WORK_FOLDER,
    Registry,
    Removal,
    group_name,
    no_such_group,
    pool_options,
)
from hostler.forges.github.service import Service, decode, raised

SETS = "runtime/runnerscalesets"
AGENTS = "distributedtask/pools/0/agents"


class Statistics(Part):
    assigned: int = Field(default=0, alias="totalassignedjobs")
    running: int = Field(default=0, alias="totalrunningjobs")


class Label(Part):
    name: str


class ScaleSet(Part):
    id: int
    labels: list[Label] = Field(default_factory=list)
    statistics: Statistics | None = None

    @property
    def label_names(self) -> frozenset[str]:
        return folded(label.name for label in self.labels)


class Found(Part):
    value: list[ScaleSet] = Field(default_factory=list)  # or groups, or runners: all have an id


class Generated(Part):
    runner: Numbered
    config: str = Field(min_length=1, alias="encodedjitconfig", repr=False)


class ScaleSets(Registry):
    def __init__(self, api: Api, installation: str) -> None:
        super().__init__(api)
        self.service = Service(api)
        self._installation = installation
        self._ids: dict[str, int] = {}
        self._making = asyncio.Lock()

    def name(self, pool: PoolView) -> str:
        # Without the installation's id: a set left behind with lost state would still draw jobs.
        return pool_options(pool).scale_set or f"{self._installation}-{pool.name}"

    async def id(self, pool: PoolView) -> int:
        """Find or make the pool's set, with the pool's labels."""
        if pool.name not in self._ids:
            async with self._making:
                if pool.name not in self._ids:
                    self._ids[pool.name] = await self._ensure(pool)
        return self._ids[pool.name]

    def vanished(self, pool: PoolView) -> Unavailable:
        self._ids.pop(pool.name, None)
        return Unavailable(f"scale set {self.name(pool)} is gone, and will be made again")

    async def _ensure(self, pool: PoolView) -> int:
        name, group, wanted = self.name(pool), await self._group(pool), folded(pool.labels)
        found = await self._search(SETS, runnerGroupId=group, name=name)
        if found and found.label_names == wanted:
            return found.id
        described = {
            "name": name,
            "runnerGroupId": group,
            "labels": [{"type": "System", "name": label} for label in pool.labels],
            # A one-job runner would update itself again on every machine.
            "RunnerSetting": {"disableUpdate": True},
        }
        method, path = ("PATCH", f"{SETS}/{found.id}") if found else ("POST", SETS)
        try:
            made = decode(await self.service.call(method, path, json=described), ScaleSet)
        except OutcomeUnknown as error:  # no runner was made, and the next search settles it
            raise Unavailable(str(error)) from None
        if not wanted <= made.label_names:
            raise Misconfigured(
                f"GitHub dropped the labels of scale set {name}, as Enterprise Server before 3.21 "
                f"does; give pool {pool.name} one label and the same word as its `scale_set`, "
                'or set mode = "webhook"'
            )
        return made.id

    async def _group(self, pool: PoolView) -> int:
        if (name := group_name(self.api.config, pool)) is None:
            return DEFAULT_GROUP
        if (group := await self._search("runtime/runnergroups/", groupName=name)) is None:
            raise no_such_group(self.api, name)
        return group.id

    async def _search(self, path: str, **query: str | int) -> ScaleSet | None:
        found = decode(await self.service.call("GET", path, params=query), Found)
        return next(iter(found.value), None)

    async def register(self, name: str, pool: PoolView) -> JitConfig:
        path = f"{SETS}/{await self.id(pool)}/generatejitconfig"
        asked = {"name": name, "workFolder": WORK_FOLDER}
        reply = await self.service.call("POST", path, json=asked, allow=(400, 404, 409))
        if reply.status == 404:
            raise self.vanished(pool)
        if reply.status >= 400:
            raise reply.error()
        made = decode(reply, Generated)
        return JitConfig(runner=made.runner, encoded_jit_config=made.config)

    async def find(self, name: str) -> str:
        runner = await self._search(AGENTS, agentName=name)
        return str(runner.id) if runner else ""

    async def presence(self, ref: str) -> Presence:
        """Only the REST API has a busy flag, but the service is the one to say that it is gone."""
        presence = await super().presence(ref)
        if presence is not Presence.GONE:
            return presence
        reply = await self.service.call("GET", f"{AGENTS}/{ref}", allow=(404,))
        return Presence.GONE if reply.status == 404 else Presence.OFFLINE

    async def remove(self, ref: str) -> Removal:
        reply = await self.service.call("DELETE", f"{AGENTS}/{ref}", allow=(400, 404, 409, 422))
        if raised(reply, "JobStillRunning"):
            return Removal.BUSY
        if reply.status == 404 or raised(reply, "AgentNotFound"):
            return Removal.ABSENT
        if reply.status >= 400:
            raise reply.error()
        return Removal.REMOVED

    async def check(self, pool: PoolView) -> None:
        await self._search(SETS, runnerGroupId=await self._group(pool), name=self.name(pool))
