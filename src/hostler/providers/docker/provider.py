"""The provider port on the Docker Engine API, which Podman also serves."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from hostler.adapters import Installation, Pools, PoolView
from hostler.core.reports import MachineRef, Power, Sighting
from hostler.errors import AdapterError, Misconfigured, OutcomeUnknown, Unavailable
from hostler.guest.outfit import SHARED_ENGINE
from hostler.providers.docker import container, images, leftovers
from hostler.providers.docker.caches import Caches
from hostler.providers.docker.config import ContainerOptions, DockerConfig
from hostler.providers.docker.engine import Engine, unless_missing
from hostler.providers.docker.runners import Runners
from hostler.providers.port import ConnectInfo, MachineRequest, Provider, ProviderTraits

if TYPE_CHECKING:
    from aiodocker.containers import DockerContainer

MACHINE_LABEL = "hostler.machine"
CONSOLE_LINES = 500
CONSOLE_CHARACTERS = 64 * 1024


class Docker(Provider[DockerConfig]):
    Config = DockerConfig
    PoolOptions = ContainerOptions

    def __init__(
        self, name: str, config: DockerConfig, installation: Installation, pools: Pools
    ) -> None:
        super().__init__(name, config, installation, pools)
        self._engine = Engine(config.host)
        self._images = images.Images(self._engine, config.registries)
        self._marks = {"hostler.installation": installation.name, "hostler.provider": name}
        self._filters = {"label": [f"{key}={value}" for key, value in self._marks.items()]}
        self._creating: set[str] = set()
        self._runners = Runners(self._engine)
        of_pools = [(pools[pool], *self._settings(pool)) for pool in sorted(pools)]
        self._caches = Caches(
            self._engine, self._images, config, installation, self._marks, of_pools
        )

    @property
    def traits(self) -> ProviderTraits:
        return ProviderTraits(
            horizon=90.0,
            list_interval=10.0,
            can_suspend=True,
            concurrency=8,
            timeout=60.0,
            docker_modes=("runner", "private", "host"),
            reads_lag=False,
            ignores=("size",),
        )

    def validate(self, request: MachineRequest) -> None:
        image, options = self._settings(request.pool)
        if self._pool(request.pool).docker == "private" and options.network == "host":
            raise Misconfigured(
                'docker = "private" on network = "host" would change the host\'s own bridges '
                "and firewall; use another network"
            )
        if not images.NAME.fullmatch(image):
            raise Misconfigured(f"{image!r} is not the name of an image")

    async def create(self, request: MachineRequest) -> str:
        self.validate(request)
        image, options = self._settings(request.pool)
        await self._images.ensure(image, options.pull)
        labels = self._marks | {MACHINE_LABEL: request.id, "hostler.pool": request.pool}
        body = container.description(image, options, labels, await self._engine.is_podman())
        pool = self._pool(request.pool)
        body = container.merged(
            body, container.for_jobs(pool.docker, options, *self._engine.socket)
        )
        body = container.merged(body, await self._runners.mount(request.downloads, image, options))
        if caches := await self._caches.addresses(pool, options):
            body["Env"].append(f"HOSTLER_CACHES=/{container.CACHES}")
        body["Labels"] |= self._caches.labels(caches, options)
        archive = container.boot_archive(request.boot_script, caches)
        self._creating.add(request.id)
        try:
            with self._engine.errors(f"start a container of image {image}", write=True):
                made = await self._engine.client.containers.create(body, name=request.id)
                await made.put_archive("/", archive)  # type: ignore[no-untyped-call]
                await made.start()
                return made.id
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

    async def get(self, machine: MachineRef) -> Sighting | None:
        seen = await self._inspect(machine)
        if seen is None and machine.ref:  # it was made; if removed by hand, no delete will follow
            await self._sweep(machine)
        return seen

    async def _inspect(self, machine: MachineRef) -> Sighting | None:
        creating = machine.id in self._creating
        with self._engine.errors(f"inspect container {machine.id}"), unless_missing():
            inspected = await self._handle(machine.ref or machine.id).show()
            if self._machine_id(inspected["Config"]["Labels"]) != machine.id:
                return None
            seen = container.sighting(machine.id, inspected)
            if seen.power is Power.STARTING and not (creating or machine.id in self._creating):
                # Its create was cut short, and nothing will start it now.
                return Sighting(seen.id, Power.BROKEN, seen.ref, seen.detail or "never started")
            return seen
        return None

    async def delete(self, machine: MachineRef) -> bool:
        gone = await self._remove(machine)
        await self._sweep(machine)
        return gone

    async def _sweep(self, machine: MachineRef) -> None:
        pool = self.pools.get(machine.pool)  # if it has left the config, we cannot know
        if pool is None or pool.docker in SHARED_ENGINE:
            await leftovers.sweep(self._engine, machine.id)

    async def _remove(self, machine: MachineRef) -> bool:
        if (seen := await self._inspect(machine)) is None:
            return True
        try:
            with self._engine.errors(f"remove container {seen.id}", write=True), unless_missing():
                await self._handle(seen.ref).delete(force=True, v=True)
        except AdapterError:
            # Engines refuse a removal that is already under way.
            if (seen := await self._inspect(machine)) and seen.power is not Power.DELETING:
                raise
            return seen is None
        return True

    async def suspend(self, machine: MachineRef) -> None:
        if ref := await self._ref_unless(machine, Power.SUSPENDED):
            with self._engine.errors(f"pause container {machine.id}", write=True):
                await self._handle(ref).pause()

    async def resume(self, machine: MachineRef) -> None:
        if ref := await self._ref_unless(machine, Power.RUNNING):
            with self._engine.errors(f"unpause container {machine.id}", write=True):
                await self._handle(ref).unpause()

    async def connect_info(self, machine: MachineRef) -> ConnectInfo:
        return ConnectInfo("docker", machine.id, username=self._settings(machine.pool)[1].user)

    async def console(self, machine: MachineRef) -> str:
        with self._engine.errors(f"read the log of container {machine.id}"), unless_missing():
            handle = self._handle(machine.ref or machine.id)
            pieces = await handle.log(stdout=True, stderr=True, tail=CONSOLE_LINES)
            return "".join(pieces)[-CONSOLE_CHARACTERS:]
        return ""

    async def watch(self, changed: Callable[[str], None]) -> None:
        events: Any = self._engine.client.events
        subscription = events.subscribe(create_task=False)
        filters = self._filters | {"type": ["container"]}
        # `since` covers the moments that it takes to connect.
        reading = asyncio.create_task(events.run(filters=filters, since=int(time.time()) - 1))
        try:
            with self._engine.errors("follow the engine's events"):
                while (event := await subscription.get()) is not None:
                    machine_id = self._machine_id(event["Actor"]["Attributes"])
                    if machine_id and event["Action"] in ("die", "died"):
                        changed(machine_id)
                await reading
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)
        raise Unavailable(f"the engine at {self._engine.host} stopped sending events")

    async def check(self) -> None:
        await self.list()
        for pool in self.pools:
            self.validate(MachineRequest("", pool, ""))
            image, options = self._settings(pool)
            with suppress(images.StillPulling):  # so the registry has not refused it
                await self._images.ensure(image, "never" if options.pull == "never" else "missing")

    async def close(self) -> None:
        await self._images.close()
        await self._runners.close()
        await self._engine.close()

    async def _undo(self, machine_id: str) -> bool:
        with suppress(AdapterError):
            return await self._remove(MachineRef(machine_id))
        return False

    def _pool(self, name: str) -> PoolView:
        return self.pools.get(name) or PoolView(name)

    def _settings(self, pool_name: str) -> tuple[str, ContainerOptions]:
        pool = self._pool(pool_name)
        own = pool.options if isinstance(pool.options, ContainerOptions) else ContainerOptions()
        image, options = pool.image or self.config.image, container.for_pool(self.config, own)
        if pool.needs_root and not (image or options.user):
            options = options.model_copy(update={"user": "0"})
        return (image or pool.usual_image).strip(), options

    def _machine_id(self, labels: Mapping[str, str] | None) -> str:
        """Empty unless the labels are this provider's. The engine's filter is not relied on."""
        if labels and self._marks.items() <= labels.items():
            return labels.get(MACHINE_LABEL, "")
        return ""

    def _handle(self, name_or_id: str) -> "DockerContainer":
        return self._engine.client.containers.container(name_or_id)

    async def _ref_unless(self, machine: MachineRef, power: Power) -> str | None:
        if (seen := await self._inspect(machine)) is None:
            raise Unavailable(f"container {machine.id} is gone")
        return None if seen.power is power else seen.ref
