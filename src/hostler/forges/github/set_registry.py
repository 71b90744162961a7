"""Register and remove a scale set's runners, through the Actions service."""

from pydantic import Field

from hostler.adapters import PoolView
from hostler.core.reports import Presence
from hostler.forges.github.auth import Api
from hostler.forges.github.payloads import JitConfig, Numbered, Part
from hostler.forges.github.pool_sets import PoolSets
from hostler.forges.github.registry import WORK_FOLDER, Registry, Removal
from hostler.forges.github.scale_sets import SETS, ScaleSets
from hostler.forges.github.service import decode, raised
from hostler.forges.github.session import Vanished

AGENTS = "distributedtask/pools/0/agents"


class Agent(Part):
    name: str


class Generated(Part):
    runner: Numbered
    config: str = Field(min_length=1, alias="encodedjitconfig", repr=False)


class SetRegistry(Registry):
    def __init__(self, api: Api, sets: ScaleSets, pool_sets: PoolSets) -> None:
        super().__init__(api)
        self._sets, self._service, self._pool_sets = sets, sets.service, pool_sets

    async def register(self, name: str, pool: PoolView) -> JitConfig:
        scale_set = await self._pool_sets.of(pool)
        path = f"{SETS}/{scale_set.id}/generatejitconfig"
        asked = {"name": name, "workFolder": WORK_FOLDER}
        reply = await self._service.call("POST", path, json=asked, allow=(400, 404, 409))
        if reply.status == 404:
            self._pool_sets.forget(pool)
            raise Vanished(scale_set)
        if reply.status >= 400:
            raise reply.error()
        made = decode(reply, Generated)
        return JitConfig(runner=made.runner, encoded_jit_config=made.config)

    async def find(self, name: str) -> str:
        runners = await self._sets.search(AGENTS, agentName=name)
        return str(runners[0].id) if runners else ""

    async def presence(self, ref: str, name: str) -> Presence:
        """Read the busy flag from the REST API, but let only the service say "gone"."""
        presence = await super().presence(ref, name)
        if presence is not Presence.GONE:
            return presence
        return Presence.OFFLINE if await self.has(ref, name) else Presence.GONE

    async def has(self, ref: str, name: str) -> bool:
        reply = await self._service.call("GET", f"{AGENTS}/{ref}", allow=(404,))
        return reply.status != 404 and decode(reply, Agent).name == name

    async def remove(self, ref: str) -> Removal:
        reply = await self._service.call("DELETE", f"{AGENTS}/{ref}", allow=(400, 404, 409, 422))
        if raised(reply, "JobStillRunning"):
            return Removal.BUSY
        if reply.status == 404 or raised(reply, "AgentNotFound"):
            return Removal.ABSENT
        if reply.status >= 400:
            raise reply.error()
        return Removal.REMOVED

    async def check(self, pool: PoolView) -> None:
        await self._sets.named(await self._pool_sets.group(pool), self._pool_sets.name(pool))
