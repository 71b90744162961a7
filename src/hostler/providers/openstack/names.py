"""Find images, flavors and networks by name or id, and check a pool's other names."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from hostler.errors import Misconfigured
from hostler.providers.checking import unknown
from hostler.providers.openstack.api import (
    CINDER,
    GLANCE,
    NEUTRON,
    NOVA,
    NOVA_WITH_EXTRA_SPECS,
    Api,
    Json,
    Service,
)
from hostler.providers.openstack.config import DISKS, ServerOptions
from hostler.providers.openstack.flavors import Flavor, for_shapes, least_disk, misfit
from hostler.providers.openstack.groups import DEFAULT_GROUP, gets_our_group

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Ids:
    image: str
    flavors: tuple[Flavor, ...]  # the pool's own, or all that its shapes may get
    networks: tuple[str, ...]
    least_disk: int = 0  # in GiB, for the image
    group: str = ""  # our own security group, where the config names none


class Names:
    def __init__(self, api: Api) -> None:
        self._api = api

    async def ids(self, image: str, flavor: str, options: ServerOptions, shaped: bool) -> Ids:
        found = await self.image(image)
        nova = NOVA_WITH_EXTRA_SPECS if shaped else NOVA
        listed = await self._api.pages(nova, "/flavors/detail", "flavors")
        own = _one("flavor", flavor, listed)
        if not shaped and (problem := misfit(found, own, options.volume_size)):
            raise Misconfigured(problem)
        offered = for_shapes(own, listed, found, options) if shaped else [own]
        flavors = tuple(Flavor.of(each, found, options) for each in offered)
        networks = [await self.network(name) for name in options.networks]
        for network in networks:
            if gets_our_group(options) and network.get("port_security_enabled") is False:
                raise Misconfigured(
                    f'the network "{network["name"]}" has no port security, so no security group '
                    f"can close its servers; to accept that, set {DEFAULT_GROUP}"
                )
        return Ids(found["id"], flavors, tuple(each["id"] for each in networks), least_disk(found))

    async def image(self, name: str) -> Json:
        """Return the newest active image of this name.

        A rebuilt one often overlaps with the old.
        """
        if _UUID.fullmatch(name):  # no list has community or hidden images by default
            reply = await self._api.send(GLANCE, "GET", f"/images/{name.lower()}")
            images = [] if reply.status == 404 or not reply.read("id", str) else [reply.body]
        else:
            wanted = f"eq:{name}" if ":" in name else name  # Glance reads an operator before one
            listed = await self._api.pages(GLANCE, "/images", "images", name=wanted)
            images = [image for image in listed if image.get("name") == name]
        if not images:
            raise unknown("image", name)
        if not (active := [image for image in images if image["status"] == "active"]):
            raise Misconfigured(f'the image "{name}" is {images[0]["status"]}, not active')
        return dict(max(active, key=lambda image: image["created_at"]))

    async def network(self, name: str) -> Json:
        by = {"id": name.lower()} if _UUID.fullmatch(name) else {"name": name}
        return _one("network", name, await self._api.pages(NEUTRON, "/networks", "networks", **by))

    async def check(self, options: ServerOptions) -> None:
        """Check the names that are sent unresolved, which Nova or Cinder would refuse at each
        create.
        """
        if options.security_groups:
            groups = await self._api.pages(NEUTRON, "/security-groups", "security_groups")
            for group in options.security_groups:
                if not any(group in (each["id"], each["name"]) for each in groups):
                    raise unknown("security group", group, (each["name"] for each in groups))
        if options.zone:
            await self._check_zone(NOVA, "zone", options.zone.partition(":")[0])
        if options.key_name:
            path = f"/os-keypairs/{quote(options.key_name, safe='')}"
            if (reply := await self._api.send(NOVA, "GET", path)).absent:
                raise unknown("key pair", options.key_name)
            reply.read("keypair")
        if options.volume_size and options.volume_type:
            types = await self._api.pages(CINDER, "/types", "volume_types")
            _one("volume type", options.volume_type, types)
        if options.volume_size and options.volume_zone:
            await self._check_zone(CINDER, "volume zone", options.volume_zone)

    async def check_defaults(self, flavor: str, options: ServerOptions) -> None:
        """Check what Nova refuses at each create where the config leaves a key out."""
        if not (options.networks or "networks" in options.create_options):
            project = await self._api.project()
            listed = await self._api.pages(NEUTRON, "/networks", "networks")
            usable = [each for each in listed if each["shared"] or each["tenant_id"] == project]
            if len(usable) > 1:
                choices = ", ".join(sorted(each["name"] or each["id"] for each in usable))
                raise Misconfigured(f"Nova cannot choose a network; set `networks` from: {choices}")
        if not (options.volume_size or DISKS in options.create_options):
            flavors = await self._api.pages(NOVA, "/flavors/detail", "flavors")
            if not _one("flavor", flavor, flavors)["disk"]:
                others = ", ".join(sorted(each["name"] for each in flavors if each["disk"])[:20])
                raise Misconfigured(
                    f'the flavor "{flavor}" has no disk; set `volume_size`'
                    + (f", or take one of: {others}" if others else "")
                )

    async def _check_zone(self, service: Service, kind: str, name: str) -> None:
        reply = await self._api.send(service, "GET", "/os-availability-zone")
        zones = [zone["zoneName"] for zone in reply.read("availabilityZoneInfo", list)]
        if name not in zones:
            raise unknown(kind, name, zones)


def _one(kind: str, name: str, items: list[Json]) -> Json:
    found = [item for item in items if item["id"].lower() == name.lower()]
    found = found or [item for item in items if item["name"] == name]
    if not found:
        raise unknown(kind, name, (item["name"] for item in items))
    if len(found) > 1:
        ids = ", ".join(sorted(item["id"] for item in found))
        raise Misconfigured(f'more than one {kind} is named "{name}"; use an id: {ids}')
    return found[0]
