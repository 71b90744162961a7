"""Resolve a pool's names to the project's ids, and refuse what Hetzner would refuse."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

from hostler.errors import Misconfigured
from hostler.providers.checking import unknown
from hostler.providers.hetzner import wire
from hostler.providers.hetzner.api import Api
from hostler.providers.hetzner.config import HetznerConfig

N = TypeVar("N", bound=wire.Named)


@dataclass(frozen=True, slots=True)
class Choice:
    """One combination of server type, location and image to try."""

    server_type: str
    location: str
    image: int
    architecture: str
    disk: float

    def __str__(self) -> str:
        return f"{self.server_type} in {self.location}"


@dataclass(frozen=True, slots=True)
class Order:
    """Everything that is resolved once for all of a pool's creates."""

    choices: Sequence[Choice]  # the most wanted first
    attachments: dict[str, Any]  # as keys of a create


async def look_up(api: Api, options: HetznerConfig) -> Order:
    types = await _named(api, wire.ServerType, "server_type", options.server_types)
    networks = await _named(api, wire.Network, "network", options.networks)
    places = await _named(api, wire.Location, "location", options.locations)
    places = places or await _one_zone(api, types, networks)
    images = {
        architecture: await _image(api, options.image or "", architecture)
        for architecture in dict.fromkeys(kind.architecture for kind in types)
    }
    choices = []
    for kind in types:
        image = images[kind.architecture]
        if image.disk_size > kind.disk:
            raise Misconfigured(
                f'the image "{options.image}" needs a disk of {image.disk_size:g} GB, '
                f"and {kind.name} has {kind.disk:g}"
            )
        sold = _sold_in(kind)
        names = [place.name for place in places if place.name in sold]
        if not options.locations:
            names.sort(key=lambda name: not sold[name].available)
        choices += [
            Choice(kind.name, name, image.id, kind.architecture, kind.disk) for name in names
        ]
    if not choices:
        wanted = " or ".join(options.server_types)
        raise Misconfigured(
            f"{wanted} is not sold in {', '.join(options.locations) or 'any place'}"
        )

    async def ids(kind: str, names: Sequence[str]) -> list[int]:
        return [item.id for item in await _named(api, wire.Named, kind, names)]

    attachments = {
        "ssh_keys": [
            key.name for key in await _named(api, wire.Named, "ssh_key", options.ssh_keys)
        ],
        "networks": [network.id for network in networks],
        "firewalls": [{"firewall": each} for each in await ids("firewall", options.firewalls)],
        "placement_group": next(iter(await ids("placement_group", options.placement_group)), 0),
    }
    return Order(choices, {key: value for key, value in attachments.items() if value})


def _sold_in(kind: wire.ServerType) -> dict[str, wire.Offer]:
    now = datetime.now(UTC)
    return {o.name: o for o in kind.locations if not (o.withdrawn_at and o.withdrawn_at < now)}


async def _one_zone(
    api: Api, types: Sequence[wire.ServerType], networks: Sequence[wire.Network]
) -> list[wire.Location]:
    """Return the locations of the networks' zone, or else of the first that sells one of the types.

    A shortage must not send jobs to another continent, at another price.
    """
    places = await api.every(wire.Location, "/locations")
    selling = (p.network_zone for kind in types for p in places if p.name in _sold_in(kind))
    zone = next((network.zone for network in networks if network.zone), None) or next(selling, "")
    return [place for place in places if place.network_zone == zone]


async def _named(api: Api, model: type[N], kind: str, names: Sequence[str]) -> list[N]:
    items = await api.every(model, f"/{kind}s") if names else []
    known = {item.name.lower(): item for item in items}
    known |= {item.name: item for item in items} | {str(item.id): item for item in items}
    found = []
    for name in names:
        if not (item := known.get(name) or known.get(name.lower())):
            raise unknown(kind.replace("_", " "), name, (item.name for item in items))
        found.append(item)
    return found


async def _image(api: Api, name: str, architecture: str) -> wire.Image:
    """Find an image by id, label selector, name or description. Of several, take the newest."""
    others: list[wire.Image] = []
    if name.isascii() and name.isdigit():
        found = [image] if (image := await api.one(wire.Image, "image", int(name))) else []
    elif "=" in name:
        found = await api.every(wire.Image, "/images", label_selector=name)
    else:
        others = await api.every(wire.Image, "/images", include_deprecated="true")
        # A snapshot has no name, and Hetzner's console shows its description as one.
        found = [each for each in others if name == (each.name or each.description)]
    if not found:
        raise unknown("image", name, (each.name or each.description for each in others))
    if not (fitting := [each for each in found if each.architecture == architecture]):
        raise Misconfigured(f'the image "{name}" is not for {architecture} server types')
    if not (ready := [each for each in fitting if each.status == "available"]):
        raise Misconfigured(f'the image "{name}" is {fitting[0].status}')
    return max(ready, key=lambda each: (each.created, each.id))
