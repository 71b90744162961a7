"""Create a machine's container, with its image, network, runner program and limits."""

import logging
import re
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hostler.adapters import Pools, PoolView
from hostler.core.sizes import Catalog
from hostler.errors import Misconfigured, Unavailable
from hostler.providers import sizing
from hostler.providers.docker import container, sizes
from hostler.providers.docker.cloud_role import CloudRole
from hostler.providers.docker.config import ContainerOptions, DockerConfig
from hostler.providers.docker.engine import Engine, unless_missing
from hostler.providers.docker.gpus import Gpus
from hostler.providers.docker.images import Images
from hostler.providers.docker.limits import DISK, PoolResources, ResourcePlan
from hostler.providers.docker.networks import MADE, Networks
from hostler.providers.docker.runner_volumes import RunnerVolumes
from hostler.providers.port import Created, MachineRequest

if TYPE_CHECKING:
    from aiodocker.containers import DockerContainer

NO_QUOTAS = re.compile(r"storage.opt|quota|overlay\.size", re.IGNORECASE)


class ContainerFactory:
    def __init__(
        self,
        engine: Engine,
        config: DockerConfig,
        owner_labels: Mapping[str, str],
        pools: Pools,
    ) -> None:
        self._engine = engine
        self._config = config
        self._owner_labels = owner_labels
        self._pools = pools
        self.images = Images(engine, config.registries)
        self.networks = Networks(engine, owner_labels, config.attach)
        self.runner_volumes = RunnerVolumes(engine, owner_labels)
        self._cloud_role = CloudRole(engine, owner_labels)
        self._gpus = Gpus(engine, config.gpus)
        self._refused: set[int | None] = set()  # values of `disk`
        self._has_quotas: bool | None = None

    def pool(self, name: str) -> PoolView:
        return self._pools.get(name) or PoolView(name)

    def settings(self, pool_name: str, shape_image: str = "") -> tuple[str, ContainerOptions]:
        """Return a pool's image and container options."""
        pool = sizing.with_image(self.pool(pool_name), shape_image)
        own = pool.options if isinstance(pool.options, ContainerOptions) else ContainerOptions()
        image, options = pool.image or self._config.image, container.for_pool(self._config, own)
        if pool.needs_root and not (image or options.user):
            options = options.model_copy(update={"user": "0"})
        return (image or pool.usual_image).strip(), options

    async def resources(self) -> ResourcePlan:
        pools = {
            name: PoolResources(
                pool.max_machines, self.settings(name)[1], _slots(pool), pool.shape_keys
            )
            for name, pool in self._pools.items()
        }
        return ResourcePlan(await self._engine.capabilities(), pools, self._config.max_machines)

    async def catalog(self, pool_name: str) -> Catalog:
        pool, plan = self.pool(pool_name), await self.resources()
        default = sizes.size_of(plan, self.settings(pool_name)[1], _slots(pool))
        has_quotas = "disk" in pool.shape_keys and await self._applies_quotas(pool_name)
        return sizes.catalog(plan, default, has_quotas, await self._gpus.count())

    async def fetch(self, request: MachineRequest) -> dict[str, Any]:
        """Pull the image and fetch the runner program. Return the additions that `start` takes."""
        image, options = self.settings(request.pool, request.shape_image)
        await self.images.ensure(request.image or image, "never" if request.image else options.pull)
        return await self.runner_volumes.mount(request.downloads, image, options)

    async def start(self, request: MachineRequest, fetched: Mapping[str, Any]) -> Created:
        """Create and start the container.

        After a failure the container or its network may be left, and the caller removes them.
        """
        pool, size = self.pool(request.pool), sizing.to_make(request)
        image, options = self.settings(request.pool, request.shape_image)
        image, options = request.image or image, sizes.shaped(options, size)
        if request.for_image:  # it writes in /opt, and removes its boot script
            options = options.model_copy(update={"user": "0"})
        own = None if options.network else await self.networks.make(request.id)
        placed = options.model_copy(update={"network": options.network or own})
        labels = {
            **self._owner_labels,
            container.MACHINE_LABEL: request.id,
            "hostler.pool": request.pool,
        }
        if self._config.host_ports:  # for the guest's relay
            labels["hostler.host-ports"] = str(sorted(set(self._config.host_ports)))
        body = container.description(image, placed, labels, await self._engine.is_podman())
        resources = await self.resources()
        if not options.cloud_role:
            probe = resources.limited(body, options, resources.slot_memory)
            await self._cloud_role.refuse_if_open(probe, options.network)
        for_jobs = container.for_jobs(pool.docker, options, *self._engine.socket)
        for more in (for_jobs, fetched):
            body = container.merged(body, more)
        body = resources.limited(body, options, resources.slot_memory, _slots(pool))
        script = request.boot_script
        if request.for_image:
            body, script = container.with_env_in_script(body, script)
        async with self._gpus.take(size.gpu) as gpus:
            body = container.with_grace(container.merged(body, gpus))
            made = await self._create(request.id, body, options)
        archive = container.boot_archive(script)
        with self._engine.errors(f"start a container of image {image}", write=True):
            await made.put_archive("/", archive)  # type: ignore[no-untyped-call]
            await made.start()
        has = sizes.size_of(resources, options, _slots(pool))
        return Created(made.id, has._replace(disk=size.disk, gpu=size.gpu))

    async def close(self) -> None:
        await self.images.close()
        await self.runner_volumes.close()

    async def _applies_quotas(self, pool: str) -> bool:
        """Return whether the engine has disk quotas, which only a container's create shows."""
        if self._has_quotas is None and (await self._engine.capabilities()).may_have_quotas:
            image, options = self.settings(pool)
            await self.images.ensure(image, "never" if options.pull == "never" else "missing")
            probe: dict[str, Any] = {
                "Image": image,
                "Cmd": ["/bin/sh"],  # it is never started
                "Labels": {**self._owner_labels, MADE: str(time.time())},
                "HostConfig": {"NetworkMode": "none", "StorageOpt": {"size": str(DISK)}},
            }
            try:
                with self._engine.errors("try a disk quota"):
                    made = await self._engine.client.containers.create(probe)
                    with unless_missing():
                        await made.delete(force=True, v=True)
                self._has_quotas = True
            except (Misconfigured, Unavailable) as error:
                if not NO_QUOTAS.search(str(error.__cause__)):
                    raise
                self._has_quotas = False
        return bool(self._has_quotas)

    async def _create(
        self, name: str, body: dict[str, Any], options: ContainerOptions
    ) -> "DockerContainer":
        """Create the container with a disk quota, or without one if the engine has no quotas."""
        quota = {} if options.disk in self._refused else (await self.resources()).quota(options)
        try:
            with self._engine.errors(f"start a container of image {body['Image']}", write=True):
                with_quota = container.merged({"HostConfig": quota}, body)
                return await self._engine.client.containers.create(with_quota, name=name)
        except (Misconfigured, Unavailable) as error:
            if not (quota and NO_QUOTAS.search(str(error))):
                raise
            if options.disk and options.disk not in self._refused:
                message = f"the engine at {self._engine.host} cannot apply `disk`: {error}"
                logging.getLogger("hostler").warning(message, extra={"kind": "disk.no_quota"})
            self._refused.add(options.disk)
        return await self._create(name, body, options)


def _slots(pool: PoolView) -> int:
    return max(1, pool.max_runners // max(1, pool.max_machines))
