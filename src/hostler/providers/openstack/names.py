"""Finding images, flavors and networks by name or id, and checking the other names."""

import asyncio
import difflib
import re
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from hostler.errors import Misconfigured
from hostler.providers.openstack.api import CINDER, GLANCE, NEUTRON, NOVA, Api, Json, Service
from hostler.providers.openstack.config import GIB, ServerOptions

FRESH_FOR = 60.0  # so an image that is replaced under its name is used within a minute
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class Names:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._lists: dict[str, tuple[float, list[Json]]] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def forget(self) -> None:
        self._lists.clear()

    async def image(self, name: str) -> Json:
        """The newest, since a rebuilt image is often uploaded before the old one is removed."""
        if _UUID.fullmatch(name):  # no list has community or hidden images by default
            reply = await self._api.send(GLANCE, "GET", f"/images/{name.lower()}")
            images = [] if reply.status == 404 or not reply.read("id", str) else [reply.body]
        else:
            listed = await self._list(GLANCE, "/images", "images", name=name)
            images = [image for image in listed if image.get("name") == name]
        if not images:
            raise _unknown("image", name, ())
        if not (active := [image for image in images if image["status"] == "active"]):
            raise Misconfigured(f'the image "{name}" is {images[0]["status"]}, not active')
        return dict(max(active, key=lambda image: image["created_at"]))

    async def flavor(self, name: str) -> Json:
        return _one("flavor", name, await self._list(NOVA, "/flavors/detail", "flavors"))

    async def network(self, name: str) -> Json:
        by = {"id": name.lower()} if _UUID.fullmatch(name) else {"name": name}
        return _one("network", name, await self._list(NEUTRON, "/networks", "networks", **by))

    async def check(self, image_name: str, flavor_name: str, options: ServerOptions) -> None:
        """Refuse what Nova or Cinder would refuse at each create."""
        image, flavor = await self.image(image_name), await self.flavor(flavor_name)
        _check_fit(image, flavor, options.volume_size)
        for network in options.networks:
            await self.network(network)
        if options.security_groups:
            groups = await self._list(NEUTRON, "/security-groups", "security_groups")
            for group in options.security_groups:
                if not any(group in (each["id"], each["name"]) for each in groups):
                    raise _unknown("security group", group, (each["name"] for each in groups))
        if options.zone:
            await self._check_zone(NOVA, "zone", options.zone.partition(":")[0])
        if options.key_name:
            path = f"/os-keypairs/{quote(options.key_name, safe='')}"
            if (reply := await self._api.send(NOVA, "GET", path)).absent:
                raise _unknown("key pair", options.key_name, ())
            reply.read("keypair")
        if options.volume_size and options.volume_type:
            types = await self._list(CINDER, "/types", "volume_types")
            _one("volume type", options.volume_type, types)
        if options.volume_size and options.volume_zone:
            await self._check_zone(CINDER, "volume zone", options.volume_zone)

    async def _check_zone(self, service: Service, kind: str, name: str) -> None:
        reply = await self._api.send(service, "GET", "/os-availability-zone")
        zones = [zone["zoneName"] for zone in reply.read("availabilityZoneInfo", list)]
        if name not in zones:
            raise _unknown(kind, name, zones)

    async def _list(self, service: Service, path: str, key: str, **query: Any) -> list[Json]:
        """Creates that come together share one read."""
        entry = f"{key} {query}"
        async with self._locks[entry]:
            known = self._lists.get(entry)
            if known is None or known[0] < time.monotonic():
                items = await self._api.pages(service, path, key, **query)
                known = self._lists[entry] = time.monotonic() + FRESH_FOR, items
            return known[1]


def _one(kind: str, name: str, items: list[Json]) -> Json:
    found = [item for item in items if item["id"].lower() == name.lower()]
    found = found or [item for item in items if item["name"] == name]
    if not found:
        raise _unknown(kind, name, (item["name"] for item in items))
    if len(found) > 1:
        ids = ", ".join(sorted(item["id"] for item in found))
        raise Misconfigured(f'more than one {kind} is named "{name}"; use an id: {ids}')
    return found[0]


def _unknown(kind: str, name: str, known: Iterable[str]) -> Misconfigured:
    near = difflib.get_close_matches(name, list(known), 1)
    return Misconfigured(f'no {kind} "{name}"' + (f'; did you mean "{near[0]}"?' if near else ""))


def _check_fit(image: Json, flavor: Json, volume_size: int | None) -> None:
    needs = f'the image "{image["name"]}" needs'
    if (ram := image.get("min_ram") or 0) > flavor["ram"]:
        raise Misconfigured(f'{needs} {ram} MiB of memory, more than the flavor "{flavor["name"]}"')
    sizes = image.get("size"), image.get("virtual_size"), (image.get("min_disk") or 0) * GIB
    disk = -(-max(size or 0 for size in sizes) // GIB)
    if volume_size and disk > volume_size // GIB:
        raise Misconfigured(f"{needs} a disk of {disk} GiB; raise `volume_size`")
    if not volume_size and 0 < flavor["disk"] < disk:
        raise Misconfigured(
            f'{needs} a disk of {disk} GiB, more than the flavor "{flavor["name"]}"; '
            "take another, or set `volume_size`"
        )
