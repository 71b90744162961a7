"""The provider port on OpenStack. A machine is a server, and perhaps a boot volume."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from hostler.adapters import Installation, Pools, PoolView, Resource
from hostler.core.reports import MachineRef, Power, Sighting
from hostler.core.sizes import Catalog
from hostler.core.spec import Site
from hostler.errors import AdapterError, Misconfigured, NoCapacity, OutcomeUnknown, Unavailable
from hostler.providers import access, cloud_init, clouds
from hostler.providers.checking import check_each
from hostler.providers.openstack import servers, volumes
from hostler.providers.openstack.api import Api, Json
from hostler.providers.openstack.blueprint import Blueprint
from hostler.providers.openstack.config import GIB, OpenStackConfig, ServerOptions
from hostler.providers.openstack.flavors import Flavor
from hostler.providers.openstack.groups import Groups, gets_our_group, ssh_sources
from hostler.providers.openstack.names import Ids, Names
from hostler.providers.openstack.ownership import Ownership
from hostler.providers.openstack.saved_images import SavedImages
from hostler.providers.port import (
    ConnectInfo,
    Created,
    MachineRequest,
    Provider,
    ProviderTraits,
    SavedImage,
)

NO_HOST_FOR = 600.0  # a flavor for which Nova found no host is tried last for this long


class _Variant(NamedTuple):
    """What a lookup of ids depends on."""

    pool: str
    image: str = ""  # a saved one, or a shape's
    shaped: bool = False

    @classmethod
    def of(cls, request: MachineRequest) -> "_Variant":
        return cls(request.pool, request.image or request.shape_image, bool(request.sizes))


class OpenStack(Provider[OpenStackConfig]):
    Config = OpenStackConfig
    PoolOptions = ServerOptions

    def __init__(
        self, name: str, config: OpenStackConfig, installation: Installation, pools: Pools
    ) -> None:
        super().__init__(name, config, installation, pools)
        self._api = Api(config)
        self._ownership = Ownership(installation.name, name)
        self._names = Names(self._api)
        self._groups = Groups(self._api, installation.name)
        self._ids = clouds.Lookups(self._look_up)
        self._servers = servers.Servers(self._api, self._ownership)
        self._volumes = volumes.Volumes(self._api, self._ownership)
        self._images = SavedImages(self._api, self._ownership)
        self._uses_volumes = bool(config.volume_size) or any(
            self._options(pool).volume_size for pool in pools
        )
        self._creating: set[str] = set()
        self._without_host = clouds.expiring_keys(NO_HOST_FOR)  # names of flavors

    @property
    def traits(self) -> ProviderTraits:
        # Nova goes on with a request that its proxy has given up, so both allow for a slow one.
        timeout = max(300.0, 5 * self.config.timeout)
        return ProviderTraits(
            halt_command=cloud_init.HALT,
            stock_images=True,
            horizon=timeout,
            list_interval=10.0,  # only a list shows that there was no host for a server
            can_suspend=True,
            shape_keys=("cpu", "ram", "disk", "arch", "gpu", "image"),
            saves_images=True,
            site=self.config.region or "",
            concurrency=self.config.concurrency,
            timeout=timeout + (self.config.volume_timeout if self._uses_volumes else 0),
        )

    def validate(self, request: MachineRequest) -> None:
        self._blueprint(request.pool).user_data(request)

    async def locate(self) -> Site:
        return await self._api.site()

    async def create(self, request: MachineRequest) -> Created:
        self._creating.add(request.id)
        try:
            return await self._create(request, self._blueprint(request.pool))
        except Misconfigured:
            # An image may have been replaced, or be about to be.
            self._ids.forget(_Variant.of(request))
            raise
        finally:
            self._creating.discard(request.id)

    async def list(self) -> Sequence[Sighting]:
        # In the order in which they are made, so that no volume seems to lack its server.
        alone = [self._without_server(volume) for volume in await self._boot_volumes()]
        found = [self._sighting(server) for server in await self._servers.owned()]
        return tuple({seen.id: seen for seen in (*alone, *found)}.values())

    async def get(self, machine: MachineRef) -> Sighting | None:
        if server := await self._servers.find(machine):
            return self._sighting(server)
        if not (left := await self._boot_volumes(machine.id)):
            return None
        seen = self._without_server(left[0])
        # With no id to ask by, its server may only be in a cell that is down, and so in no list.
        hidden = not machine.ref and left[0]["status"] in volumes.HELD
        return replace(seen, power=Power.RUNNING) if hidden else seen

    async def delete(self, machine: MachineRef) -> bool:
        found = {server["id"]: server for server in await self._servers.owned(machine.id)}
        if machine.ref and machine.ref not in found and (lone := await self._servers.find(machine)):
            found[lone["id"]] = lone
        for server in found.values():
            await self._servers.delete(server)  # and Nova deletes its volume
        if found:
            return False
        left = await self._boot_volumes(machine.id)
        for volume in left:
            await self._volumes.free(volume, self._servers.is_gone)
            await self._volumes.delete(volume)
        return not left

    async def catalog(self, pool: str) -> Catalog:
        ids = await self._named_ids(_Variant(pool, shaped=True))
        types = tuple(flavor.size for flavor in ids.flavors)
        volume = (self._options(pool).volume_size or 0) // GIB
        return Catalog(types[0]._replace(disk=volume or types[0].disk), types)

    async def suspend(self, machine: MachineRef) -> None:
        how = self._options(machine.pool).suspend_by
        await self._servers.suspend(machine, "os-stop" if how == "stop" else how)

    async def resume(self, machine: MachineRef) -> None:
        await self._servers.resume(machine)

    async def save_image(self, machine: MachineRef, name: str) -> SavedImage:
        if not await self._images.owned(name):  # or else an earlier call has begun it
            if not (server := await self._servers.find(machine)):
                raise Unavailable(f"the server {machine.id} is gone")
            properties = self._images.properties(name)
            if server.get("image"):
                await self._servers.snapshot(server, name, properties)
            elif held := [v for v in await self._boot_volumes(machine.id) if v["attachments"]]:
                await self._volumes.upload(held[0], name, properties, self.config.volume_timeout)
            else:
                raise Misconfigured("baking needs the boot volume to be that of `volume_size`")
        return await self._images.finished(name)

    async def list_images(self) -> Sequence[SavedImage]:
        return await self._images.list()

    async def delete_image(self, image: SavedImage) -> bool:
        return await self._images.delete(image)

    async def connect_info(self, machine: MachineRef) -> ConnectInfo | None:
        options = self._options(machine.pool)
        server = await self._servers.find(machine)
        if not server or not (address := servers.address(server, options.networks)):
            return None
        if gets_our_group(options) and not ssh_sources(options):
            raise access.ssh_is_closed(machine.pool, self.name)
        return ConnectInfo("ssh", address, access.SSH_PORT)

    async def console(self, machine: MachineRef) -> str:
        server = await self._servers.find(machine)
        return await self._servers.console(server) if server else ""

    async def resources(self) -> Sequence[Resource]:
        return await self._groups.resources()

    async def check(self) -> None:
        await self.list()
        await check_each(self.pools, self._check_pool)

    async def close(self) -> None:
        await self._ids.close()
        self._api.close()

    async def _look_up(self, variant: _Variant) -> Ids:
        ids, options = await self._named_ids(variant), self._options(variant.pool)
        if not gets_our_group(options):
            return ids
        return replace(ids, group=await self._groups.ensure(ssh_sources(options)))

    async def _named_ids(self, variant: _Variant) -> Ids:
        blueprint = self._blueprint(variant.pool)
        image = variant.image or blueprint.image
        return await self._names.ids(image, blueprint.flavor, blueprint.options, variant.shaped)

    async def _check_pool(self, pool: str) -> None:
        await self._named_ids(_Variant(pool))
        for image in self._pool(pool).shape_images:
            await self._named_ids(_Variant(pool, image, shaped=True))
        await self._names.check(options := self._options(pool))
        await self._names.check_defaults(self._blueprint(pool).flavor, options)
        if gets_our_group(options):
            await self._groups.check(ssh_sources(options))

    async def _create(self, request: MachineRequest, blueprint: Blueprint) -> Created:
        ids = await self._ids.get(_Variant.of(request))
        *preferred, last = self._flavors(request, ids)
        volume: Json = {}
        if blueprint.options.volume_size:
            form = blueprint.volume(request, ids)
            volume = await self._volumes.create(form, self.config.volume_timeout)

        async def make(flavor: Flavor) -> Created:
            body = blueprint.server(request, ids, flavor.id, volume.get("id", ""))
            size = flavor.size._replace(disk=volume.get("size", flavor.size.disk))
            return Created(await self._servers.create(body), size)

        try:
            for flavor in preferred:
                with suppress(NoCapacity):  # a quota of memory may leave room for more CPUs
                    return await make(flavor)
            return await make(last)
        except AdapterError as error:
            if volume and not isinstance(error, OutcomeUnknown):
                await self._volumes.discard(volume)
            raise

    def _flavors(self, request: MachineRequest, ids: Ids) -> Sequence[Flavor]:
        """Return the flavors to try, in order."""
        known = {flavor.size.name: flavor for flavor in ids.flavors}
        names = [size.name for size in request.sizes] or [*known]
        if not (found := [known[name] for name in names if name in known]):
            raise Misconfigured(f"the image fits none of {', '.join(names)}, or they are gone")
        return sorted(found, key=lambda flavor: flavor.size.name in self._without_host)

    def _sighting(self, server: Json) -> Sighting:
        """Read a server's state. Nova says that it has no host only after it accepts a create."""
        seen = servers.sighting(server)
        if seen.power is Power.NO_CAPACITY:
            self._without_host[server.get("flavor", {}).get("original_name", "")] = None
        return seen

    async def _boot_volumes(self, machine_id: str = "") -> Sequence[Json]:
        return await self._volumes.owned(machine_id) if self._uses_volumes else ()

    def _without_server(self, volume: Json) -> Sighting:
        seen = volumes.sighting(volume)
        return replace(seen, power=Power.STARTING) if seen.id in self._creating else seen

    def _pool(self, name: str) -> PoolView:
        return self.pools.get(name) or PoolView(name)

    def _options(self, pool: str) -> ServerOptions:
        return clouds.for_pool(self.config, self._pool(pool))

    def _blueprint(self, pool: str) -> Blueprint:
        return Blueprint.of(self.config, self._pool(pool), self._ownership)
