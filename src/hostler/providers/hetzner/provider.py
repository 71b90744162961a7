"""The provider port on Hetzner Cloud."""

import base64
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hostler.adapters import Installation, Pools, PoolView, Resource
from hostler.core.reports import MachineRef, Power, Sighting
from hostler.core.sizes import Catalog
from hostler.core.spec import FINGERPRINT, Rate, Site
from hostler.errors import Misconfigured, NoCapacity, OutcomeUnknown, Unavailable
from hostler.providers import access, cloud_init, clouds
from hostler.providers.checking import check_each
from hostler.providers.hetzner import wire
from hostler.providers.hetzner.api import Api, SoldOut
from hostler.providers.hetzner.catalog import Choice, Order, look_up
from hostler.providers.hetzner.config import OUR_LABELS, HetznerConfig, ServerOptions
from hostler.providers.hetzner.defaults import Defaults, gets_our_firewall, ssh_sources
from hostler.providers.hetzner.pending_creates import PendingCreates, sighting_from_actions
from hostler.providers.port import (
    ConnectInfo,
    Created,
    MachineRequest,
    Provider,
    ProviderTraits,
    SavedImage,
)

MAX_USER_DATA = 32 * 1024
MACHINE, IMAGE = f"{OUR_LABELS}machine", f"{OUR_LABELS}image"
SOLD_OUT_FOR = 120.0
# A project gets one request a second, and a machine's life takes up to four.
CREATE_RATE = Rate(per_second=0.25, burst=600)


class _Variant(NamedTuple):
    """What an order depends on. All of a pool's shapes share one, since requests are scarce."""

    pool: str
    image: str = ""  # a saved one, or a shape's
    for_shapes: bool = False

    @classmethod
    def of(cls, request: MachineRequest) -> "_Variant":
        return cls(request.pool, request.image or request.shape_image, bool(request.sizes))


class Hetzner(Provider[HetznerConfig]):
    Config = HetznerConfig
    PoolOptions = ServerOptions

    def __init__(
        self, name: str, config: HetznerConfig, installation: Installation, pools: Pools
    ) -> None:
        super().__init__(name, config, installation, pools)
        self._api = Api(config)
        self._owner_labels = {f"{OUR_LABELS}name": installation.name, f"{OUR_LABELS}provider": name}
        self._defaults = Defaults(self._api, installation)
        self._orders = clouds.Lookups(self._look_up)
        self._sold_out = clouds.expiring_keys(SOLD_OUT_FOR)
        self._pending = PendingCreates(self._api, self._sold_out)

    @property
    def traits(self) -> ProviderTraits:
        # It cannot suspend: a server that is off costs as much as one that runs.
        return ProviderTraits(
            halt_command=cloud_init.HALT,
            stock_images=True,
            billing_period=3600.0,
            # A volume would carry one job's files to the next.
            can_rebuild=self.config.rebuild
            and not any(self._options(pool).create_options.get("volumes") for pool in self.pools),
            shape_keys=("cpu", "ram", "disk", "arch", "image"),
            saves_images=True,
            create_rate=CREATE_RATE,
            # A rebuild is followed to its end, and must not hold up the creates beside it.
            concurrency=64,
            timeout=600.0,
        )

    def validate(self, request: MachineRequest) -> None:
        _user_data(request, self._complete_options(request.pool))

    async def locate(self) -> Site:
        # The API does not name a token's project.
        login = f"{self.config.endpoint} {self.config.token.get_secret_value()}"
        return {FINGERPRINT: self.installation.fingerprint(login.encode())}

    async def create(self, request: MachineRequest) -> Created:
        self._api.spare_the_reserve()
        order = await self._orders.get(variant := _Variant.of(request))
        server, choices, refusal = self._server(request, order), _choices(request, order), ""
        # Those that were sold out a moment ago go last, since each try costs a request.
        for choice in sorted(choices, key=lambda choice: str(choice) in self._sold_out):
            server |= {"server_type": choice.size.name, "image": str(choice.image)}
            server["location"] = choice.location
            try:
                created = await self._api.create(server)
            except SoldOut as error:
                self._sold_out[str(choice)] = None
                refusal = str(error)
            except Misconfigured:
                self._orders.forget(variant)  # its image or firewall may have gone
                raise
            else:
                self._pending.add(request.id, str(choice), created)
                return Created(str(created.server.id), choice.size)
        raise NoCapacity(f"sold out: {', '.join(map(str, choices))}; {refusal}")

    async def rebuild(self, ref: str, request: MachineRequest) -> None:
        self._api.spare_the_reserve()
        order = await self._orders.get(variant := _Variant.of(request))
        number, new = int(ref), self._server(request, order)
        # The last job may have left a program that waits to read the next machine's boot token.
        used = await self._api.one(wire.Server, "server", number)
        if used and used.power is not Power.STOPPED:
            await self._api.finish((await self._api.act(number, "poweroff")).action)
        server = await self._api.update(number, {key: new[key] for key in ("name", "labels")})
        self._pending.forget_server(ref)
        images = {choice.architecture: choice.image for choice in order.choices}
        if server.architecture not in images:
            raise Misconfigured(f"the pool has no image for {server.architecture} servers")
        # With no `user_data`, Hetzner would use the last machine's again.
        form = {"image": str(images[server.architecture]), "user_data": new["user_data"]}
        try:
            await self._api.finish((await self._api.act(number, "rebuild", **form)).action)
        except Misconfigured:
            self._orders.forget(variant)
            raise
        rebuilt = await self._api.one(wire.Server, "server", number)
        if rebuilt and rebuilt.power is Power.STOPPED:
            await self._api.act(number, "poweron")

    async def list(self) -> Sequence[Sighting]:
        unfinished = await self._pending.unfinished()
        seen = {
            server.labels[MACHINE]: self._sighting(server.labels[MACHINE], server, unfinished)
            for server in await self._owned()
        }
        return tuple((unfinished | seen).values())

    async def get(self, machine: MachineRef) -> Sighting | None:
        unfinished = await self._pending.unfinished(machine.id)
        if (server := await self._find(machine)) is None:
            return unfinished.get(machine.id)
        seen = self._sighting(machine.id, server, unfinished)
        if seen.power is Power.STOPPED:  # or else about to start, and made before our restart
            actions = await self._api.every(wire.Action, f"/servers/{server.id}/actions")
            starting = [a for a in actions if a.command in ("create_server", "start_server")]
            return sighting_from_actions(machine.id, seen.ref, starting) or seen
        return seen

    async def delete(self, machine: MachineRef) -> bool:
        numbers = [int(machine.ref)] if machine.ref else [s.id for s in await self._owned(machine)]
        for number in numbers:
            await self._api.delete("server", number)
        self._pending.forget(machine.id)
        return True  # a deleted server leaves the project at once

    async def catalog(self, pool: str) -> Catalog:
        return (await look_up(self._api, self._complete_options(pool), for_shapes=True)).catalog

    async def save_image(self, machine: MachineRef, name: str) -> SavedImage:
        if not (server := await self._find(machine)):
            raise Unavailable(f"the project has no server for {machine.id}")
        labels = self._owner_labels | {IMAGE: name}
        form = {"type": "snapshot", "description": name, "labels": labels}
        begun = await self._api.act(server.id, "create_image", **form)
        await self._api.finish(begun.action)
        if not begun.image:
            raise OutcomeUnknown(f"Hetzner did not say which image it made of {machine.id}")
        return SavedImage(str(begun.image.id), name)

    async def list_images(self) -> Sequence[SavedImage]:
        selector = _selector(self._owner_labels)
        images = await self._api.every(wire.Image, "/images", label_selector=selector, sort="id")
        ours = (i for i in images if self._owner_labels.items() <= i.labels.items())
        return [SavedImage(str(i.id), i.labels[IMAGE]) for i in ours if IMAGE in i.labels]

    async def delete_image(self, image: SavedImage) -> bool:
        found = await self._api.one(wire.Image, "image", int(image.id))
        if found and (self._owner_labels | {IMAGE: image.name}).items() <= found.labels.items():
            if found.status == "creating":
                return False
            await self._api.delete("image", found.id)
        return True

    async def connect_info(self, machine: MachineRef) -> ConnectInfo | None:
        options, server = self._options(machine.pool), await self._find(machine)
        if not server or not (address := server.address(options.private_address)):
            return None
        if gets_our_firewall(options) and not ssh_sources(options) and address != server.private:
            raise access.ssh_is_closed(machine.pool, self.name)
        return ConnectInfo("ssh", address, access.SSH_PORT)

    async def resources(self) -> Sequence[Resource]:
        return await self._defaults.resources()

    async def check(self) -> None:
        await self._owned()
        await self._api.prove_write_access()
        await check_each(self.pools, self._check_pool)

    async def close(self) -> None:
        await self._orders.close()
        await self._api.close()

    def _server(self, request: MachineRequest, order: Order) -> dict[str, Any]:
        options = self._options(request.pool)
        owner_labels = self._owner_labels | {MACHINE: request.id, f"{OUR_LABELS}pool": request.pool}
        ours = {
            "name": request.id,
            "labels": options.labels | owner_labels,
            "user_data": _user_data(request, options),
            "public_net": {"enable_ipv4": options.ipv4, "enable_ipv6": options.ipv6},
        }
        return clouds.merged(ours | order.attachments, options.create_options)

    @staticmethod
    def _sighting(name: str, server: wire.Server, unfinished: dict[str, Sighting]) -> Sighting:
        # One that runs may have a job, even if a firewall or the like could not be attached.
        if server.power in (Power.STARTING, Power.STOPPED) and name in unfinished:
            return unfinished[name]
        return Sighting(name, server.power, str(server.id), final=server.power is Power.STOPPED)

    async def _owned(self, machine: MachineRef | None = None) -> Sequence[wire.Server]:
        owner_labels = self._owner_labels | ({MACHINE: machine.id} if machine else {})
        selector = _selector(owner_labels)
        found = await self._api.every(wire.Server, "/servers", label_selector=selector, sort="id")
        return [
            s for s in found if MACHINE in s.labels and owner_labels.items() <= s.labels.items()
        ]

    async def _find(self, machine: MachineRef) -> wire.Server | None:
        if machine.ref:
            return await self._api.one(wire.Server, "server", int(machine.ref))
        return next(iter(await self._owned(machine)), None)

    async def _look_up(self, variant: _Variant) -> Order:
        options = self._complete_options(variant.pool)
        options = options.model_copy(update={"image": variant.image or options.image})
        order = await look_up(self._api, options, for_shapes=variant.for_shapes)
        ours = await self._defaults.attachments(options)
        return replace(order, attachments=order.attachments | ours)

    async def _check_pool(self, pool: str) -> None:
        options = self._complete_options(pool)
        await look_up(self._api, options)
        for image in self.pools[pool].shape_images:
            await look_up(self._api, options.model_copy(update={"image": image}), for_shapes=True)
        await self._defaults.check(options)

    def _options(self, name: str) -> HetznerConfig:
        pool = self.pools.get(name) or PoolView(name)
        chosen = {
            "image": pool.image or self.config.image,
            "server_types": clouds.sizes(pool) or self.config.server_types,
        }
        return clouds.for_pool(self.config, pool).model_copy(update=chosen)

    def _complete_options(self, pool: str) -> HetznerConfig:
        options = self._options(pool)
        if not options.image:
            raise Misconfigured("set `image` on the provider or on the pool")
        if not options.server_types:
            raise Misconfigured("set `server_types` on the provider or `size` on the pool")
        if not (options.ipv4 or options.ipv6 or options.networks):
            raise Misconfigured("a server with neither `ipv4` nor `ipv6` needs `networks`")
        if options.ssh_from and options.firewalls:
            raise access.beside_own_rules("firewalls")
        return options


def _choices(request: MachineRequest, order: Order) -> Sequence[Choice]:
    choices = order.for_sizes(request.sizes) if request.sizes else order.choices
    if not choices:
        names = ", ".join(size.name for size in request.sizes)
        raise Misconfigured(f"the image fits none of {names}, or they are no longer sold")
    if request.for_image:  # a snapshot fits no disk that is smaller than its server's
        smallest = min(choice.size.disk for choice in choices)
        return [choice for choice in choices if choice.size.disk == smallest]
    return choices


def _selector(labels: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())


def _user_data(request: MachineRequest, options: ServerOptions) -> str:
    data = cloud_init.user_data(request.boot_script, options.user_data, options.metadata_for_jobs)
    if len(data) > MAX_USER_DATA:  # Hetzner takes only text, so its cloud-init decodes base64
        data = base64.b64encode(cloud_init.within(MAX_USER_DATA // 4 * 3, data, may_compress=True))
    return data.decode()
