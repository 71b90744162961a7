"""Give each of the engine's GPUs to one machine at a time.

The engine would give every container that asks for one GPU the same one.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from hostler.core.reports import Power
from hostler.errors import NoCapacity
from hostler.providers.docker.container import POWER
from hostler.providers.docker.engine import Engine

LABEL = "hostler.gpus"  # those that a container has, with commas


class Gpus:
    def __init__(self, engine: Engine, devices: Sequence[str]) -> None:
        self._engine = engine
        self._devices = devices
        self._choosing = asyncio.Lock()

    async def count(self) -> int:
        """Return how many a machine can have. Podman accepts a request for one, and ignores it."""
        return 0 if await self._engine.is_podman() else len(self._devices)

    @asynccontextmanager
    async def take(self, count: int) -> AsyncIterator[dict[str, Any]]:
        """Yield the additions to a create that give it free GPUs. Create it within the block."""
        if not count:
            yield {}
            return
        async with self._choosing:
            if len(free := await self._free()) < count:
                raise NoCapacity(f"{len(free)} of `gpus` are free, and a machine needs {count}")
            request = {"DeviceIDs": free[:count], "Capabilities": [["gpu"]]}
            labels = {LABEL: ",".join(free[:count])}
            yield {"Labels": labels, "HostConfig": {"DeviceRequests": [request]}}

    async def _free(self) -> list[str]:
        """Return those that no machine has, of any provider on this engine."""
        with self._engine.errors("list containers"):
            rows = await self._engine.client.containers.list(all=True, filters={"label": [LABEL]})
            living = [row for row in rows if POWER.get(row["State"]) is not Power.STOPPED]
            taken = {device for row in living for device in row["Labels"][LABEL].split(",")}
        return [device for device in self._devices if device not in taken]
