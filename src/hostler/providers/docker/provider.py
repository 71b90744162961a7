"""The provider port on the Docker Engine API, which Podman also serves."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hostler.adapters import Installation, Pools, Resource
from hostler.core.reports import MachineRef, Power, Shortage, Sighting
from hostler.core.sizes import Catalog
from hostler.core.spec import Site
from hostler.errors import AdapterError, Misconfigured, OutcomeUnknown, Unavailable
from hostler.guest.machine_profile import SHARED_ENGINE
from hostler.providers.docker import container, images, leftovers, networks
from hostler.providers.docker.config import ContainerOptions, DockerConfig
from hostler.providers.docker.container import MACHINE_LABEL
from hostler.providers.docker.container_factory import ContainerFactory
from hostler.providers.docker.disk import Disk
from hostler.providers.docker.engine import Engine, unless_missing
from hostler.providers.docker.host_ports import HostPorts
from hostler.providers.docker.saved_images import SavedImages
from hostler.providers.port import (
    ConnectInfo,
    Created,
    MachineRequest,
    Provider,
    ProviderTraits,
    SavedImage,
)

if TYPE_CHECKING:
    from aiodocker.containers import DockerContainer

UPKEEP_INTERVAL = 0.5
TIDYING_INTERVAL = 10.0
CONSOLE_LINES = 500
CONSOLE_CHARACTERS = 64 * 1024


class Docker(Provider[DockerConfig]):
    Config = DockerConfig
    PoolOptions = ContainerOptions

    def __init__(
        self, name: str, config: DockerConfig, installation: Installation, pools: Pools
    ) -> None:
        super().__init__(name, config, installation, pools)
        self._engine = Engine(config.host, config)
        self._owner_labels = {"hostler.installation": installation.name, "hostler.provider": name}
        self._filters = {"label": [f"{key}={value}" for key, value in self._owner_labels.items()]}
        self._creating: set[str] = set()
        self._vanished: set[MachineRef] = set()
        self._factory = ContainerFactory(self._engine, config, self._owner_labels, pools)
        named = {network for pool in pools if (network := self._factory.settings(pool)[1].network)}
        self._host_ports = HostPorts(self._engine, config.host_ports, named)
        self._saved = SavedImages(self._engine, self._owner_labels)
        self._disk = Disk(self._engine, config.min_free_disk, self._machine_id)

    @property
    def traits(self) -> ProviderTraits:
        return ProviderTraits(
            horizon=90.0,
            list_interval=10.0,
            can_suspend=True,
            shape_keys=("cpu", "ram", "disk", "arch", "gpu", "image"),
            saves_images=True,
            concurrency=8,
            timeout=60.0,
            docker_modes=("runner", "private", "host"),
            reads_lag=False,
            ignores=("size",),
        )

    def validate(self, request: MachineRequest) -> None:
        image, options = self._factory.settings(request.pool)
        if self._factory.pool(request.pool).docker == "private" and options.network == "host":
            raise Misconfigured(
                'docker = "private" on network = "host" would change the host\'s own bridges '
                "and firewall; use another network"
            )
        for name in (image, *self._factory.pool(request.pool).shape_images):
            if not images.NAME.fullmatch(name):
                raise Misconfigured(f"{name!r} is not the name of an image")

    async def locate(self) -> Site:
        return {"engine": (await self._engine.capabilities()).identity}

    async def create(self, request: MachineRequest) -> Created:
        self.validate(request)
        await self._host_ports.open()
        fetched = await self._factory.fetch(request)
        self._creating.add(request.id)
        try:
            return await self._factory.start(request, fetched)
        except OutcomeUnknown:
            raise
        except AdapterError as error:
            # Any other error promises that nothing was made.
            if not await self._undo(request.id):
                raise OutcomeUnknown(str(error)) from error
            raise
        finally:
            self._creating.discard(request.id)

    async def list(self) -> Sequence[Sighting]:
        with self._engine.errors("list containers"):
            rows = await self._engine.client.containers.list(all=True, filters=self._filters)
            found = [(self._machine_id(row["Labels"]), row.id, row["State"]) for row in rows]
        sightings = []
        for machine_id, ref, state in found:
            if not machine_id:
                continue
            power = container.POWER.get(state, Power.RUNNING)
            if power in (Power.RUNNING, Power.SUSPENDED, Power.DELETING):
                sightings.append(Sighting(machine_id, power, ref))
            elif seen := await self._inspect(MachineRef(machine_id, ref=ref)):  # it says why
                sightings.append(seen)
        return sightings

    async def _tidy(self) -> None:
        """Remove old probe containers and unused networks, which a crash during a create leaves."""
        with self._engine.errors("list containers"):
            rows = await self._engine.client.containers.list(all=True, filters=self._filters)
        for row in rows:
            if self._owner_labels.items() <= row["Labels"].items() and networks.is_left(
                row["Labels"]
            ):
                with suppress(AdapterError), self._engine.errors("remove a container"):
                    await row.delete(force=True, v=True)
        await self._factory.networks.tidy(
            {row["Names"][0].lstrip("/") for row in rows} | self._creating
        )

    async def get(self, machine: MachineRef) -> Sighting | None:
        seen = await self._inspect(machine)
        if seen is None and machine.ref:  # it was made; if removed by hand, no delete will follow
            self._vanished.add(machine)
        return seen

    async def _clean_up_vanished(self) -> None:
        for machine in list(self._vanished):
            await self._remove_leftovers(machine)
            self._vanished.discard(machine)

    async def _inspect(self, machine: MachineRef) -> Sighting | None:
        creating = machine.id in self._creating
        with self._engine.errors(f"inspect container {machine.id}"), unless_missing():
            inspected = await self._handle(machine.ref or machine.id).show()
            if self._machine_id(inspected["Config"]["Labels"]) != machine.id:
                return None
            seen = container.sighting(machine.id, inspected, await self._engine.is_podman())
            if seen.power is Power.STOPPED and (why := self._disk.stopped.get(machine.id)):
                return replace(seen, detail=why, shortage=Shortage.DISK)
            if seen.power is Power.STARTING and not (creating or machine.id in self._creating):
                # Its create was cut short, and nothing will start it now.
                return Sighting(seen.id, Power.BROKEN, seen.ref, seen.detail or "never started")
            return seen
        return None

    async def delete(self, machine: MachineRef) -> bool:
        gone = await self._remove(machine)
        await self._remove_leftovers(machine, network_too=gone)
        return gone

    async def _remove_leftovers(self, machine: MachineRef, network_too: bool = True) -> None:
        pool = self.pools.get(machine.pool)  # if it has left the config, we cannot know
        if pool is None or pool.docker in SHARED_ENGINE:
            await leftovers.remove(self._engine, machine.id)
        if network_too:
            await self._factory.networks.remove(machine.id)
            self._disk.stopped.pop(machine.id, None)
            await self._factory.images.remove_replaced()

    async def _remove(self, machine: MachineRef) -> bool:
        if (seen := await self._inspect(machine)) is None:
            return True
        if seen.power is Power.RUNNING and await self._engine.is_podman():
            # Its forced removal is a stop, for which a guest would let its job finish.
            with suppress(AdapterError), self._engine.errors(f"kill container {seen.id}"):
                await self._handle(seen.ref).kill()
        try:
            with self._engine.errors(f"remove container {seen.id}", write=True), unless_missing():
                await self._handle(seen.ref).delete(force=True, v=True)
        except AdapterError:
            # Engines refuse a removal that is already under way.
            if (seen := await self._inspect(machine)) and seen.power is not Power.DELETING:
                raise
            return seen is None
        return True

    async def catalog(self, pool: str) -> Catalog:
        return await self._factory.catalog(pool)

    async def suspend(self, machine: MachineRef) -> None:
        if ref := await self._ref_unless(machine, Power.SUSPENDED):
            with self._engine.errors(f"pause container {machine.id}", write=True):
                await self._handle(ref).pause()

    async def resume(self, machine: MachineRef) -> None:
        if ref := await self._ref_unless(machine, Power.RUNNING):
            with self._engine.errors(f"unpause container {machine.id}", write=True):
                await self._handle(ref).unpause()

    async def save_image(self, machine: MachineRef, name: str) -> SavedImage:
        return await self._saved.save(machine.ref or machine.id, name)

    async def list_images(self) -> Sequence[SavedImage]:
        return await self._saved.list()

    async def delete_image(self, image: SavedImage) -> bool:
        return await self._saved.delete(image)

    async def connect_info(self, machine: MachineRef) -> ConnectInfo:
        return ConnectInfo(
            "docker", machine.id, username=self._factory.settings(machine.pool)[1].user
        )

    async def console(self, machine: MachineRef) -> str:
        with self._engine.errors(f"read the log of container {machine.id}"), unless_missing():
            handle = self._handle(machine.ref or machine.id)
            pieces = await handle.log(stdout=True, stderr=True, tail=CONSOLE_LINES)
            return "".join(pieces)[-CONSOLE_CHARACTERS:]
        return ""

    async def watch(self, changed: Callable[[str], None]) -> None:
        """Follow the engine's events.

        The background upkeep runs here too, as only the leader watches.
        """
        events: Any = self._engine.client.events
        subscription = events.subscribe(create_task=False)
        filters = self._filters | {"type": ["container"]}
        # `since` covers the moments that it takes to connect.
        reading = asyncio.create_task(events.run(filters=filters, since=int(time.time()) - 1))
        upkeep = (
            _repeat(UPKEEP_INTERVAL, self._host_ports.open, self._disk.guard),
            _repeat(UPKEEP_INTERVAL, self._clean_up_vanished),
            _repeat(TIDYING_INTERVAL, self._tidy),
        )
        tasks = [reading, *map(asyncio.create_task, upkeep)]
        try:
            with self._engine.errors("follow the engine's events"):
                while (event := await subscription.get()) is not None:
                    machine_id = self._machine_id(event["Actor"]["Attributes"])
                    if machine_id and event["Action"] in ("die", "died"):
                        changed(machine_id)
                await reading
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        raise Unavailable(f"the engine at {self._engine.host} stopped sending events")

    async def resources(self) -> Sequence[Resource]:
        return await self._factory.runner_volumes.resources()

    async def check(self) -> None:
        await self.list()
        wanted = []
        for pool in self.pools:
            self.validate(MachineRequest("", pool, ""))
            image, options = self._factory.settings(pool)
            policy = "never" if options.pull == "never" else "missing"
            wanted += [(name, policy) for name in (image, *self.pools[pool].shape_images)]
        # All at once, since each may wait long for its pull.
        pulls = (self._factory.images.ensure(*each) for each in dict.fromkeys(wanted))
        for error in await asyncio.gather(*pulls, return_exceptions=True):
            if error and not isinstance(error, images.StillPulling):  # which is no refusal
                raise error
        (await self._factory.resources()).check()

    async def advice(self) -> Sequence[str]:
        said = [*(await self._factory.resources()).advice()]
        if self.config.min_free_disk != 0 and not await self._disk.paths():
            said.append(
                "hostler cannot see the engine's disk, so it cannot stop a job that fills it; "
                "run it on the engine's host, or set `min_free_disk = 0`"
            )
        return said

    async def close(self) -> None:
        self._host_ports.close()
        await self._factory.close()
        await self._engine.close()

    async def _undo(self, machine_id: str) -> bool:
        """Remove what a failed create has made, and return whether the container is gone."""
        with suppress(AdapterError):
            if await self._remove(MachineRef(machine_id)):
                with suppress(AdapterError):  # or `_tidy` removes it
                    await self._factory.networks.remove(machine_id)
                return True
        return False

    def _machine_id(self, labels: Mapping[str, str] | None) -> str:
        """Return the machine that the labels name, or "" if they are not this provider's."""
        if labels and self._owner_labels.items() <= labels.items():
            return labels.get(MACHINE_LABEL, "")
        return ""

    def _handle(self, name_or_id: str) -> "DockerContainer":
        return self._engine.client.containers.container(name_or_id)

    async def _ref_unless(self, machine: MachineRef, power: Power) -> str | None:
        """Return the container's id, or None if it is in this state already."""
        if (seen := await self._inspect(machine)) is None:
            raise Unavailable(f"container {machine.id} is gone")
        return None if seen.power is power else seen.ref


async def _repeat(interval: float, *duties: Callable[[], Awaitable[None]]) -> None:
    while True:
        for duty in duties:
            with suppress(AdapterError, OSError):  # a create or the check names it
                await duty()
        await asyncio.sleep(interval)
