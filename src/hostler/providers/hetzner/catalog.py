"""Resolve a pool's names to the project's ids, and refuse what Hetzner would refuse."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

from hostler.core.sizes import Catalog, Size
from hostler.errors import Misconfigured
from hostler.providers import sizing
from hostler.providers.checking import unknown
from hostler.providers.hetzner import wire
from hostler.providers.hetzner.api import Api
from hostler.providers.hetzner.config import HetznerConfig

N = TypeVar("N", bound=wire.Named)


@dataclass(frozen=True, slots=True)
class Choice:
    """One combination of server type, location and image to try."""

    size: Size  # the server type, with its price there
    location: str
    image: int
    architecture: str
    in_stock: bool

    def __str__(self) -> str:
        return f"{self.size.name} in {self.location}"


@dataclass(frozen=True, slots=True)
class Order:
    """Everything that is resolved once for all of a pool's creates."""

    choices: Sequence[Choice]  # the most wanted first
    attachments: dict[str, Any]  # as keys of a create

    def for_sizes(self, sizes: Sequence[Size]) -> list[Choice]:
        """Return the choices of these types in their order, with those out of stock last."""
        found = [each for size in sizes for each in self.choices if each.size.name == size.name]
        return sorted(found, key=lambda choice: not choice.in_stock)

    @property
    def catalog(self) -> Catalog:
        """Return each type with its price in the location that is tried first."""
        types: dict[str, Size] = {}
        for choice in self.choices:
            types.setdefault(choice.size.name, choice.size)
        return Catalog(self.choices[0].size, tuple(types.values()))


async def look_up(api: Api, options: HetznerConfig, *, for_shapes: bool = False) -> Order:
    """Resolve the pool's names.

    With `for_shapes`, the choices are of every type that the image fits, the pool's own first.
    """
    all_types = await api.every(wire.ServerType, "/server_types")
    types = _pick(all_types, "server_type", options.server_types)
    networks = await _named(api, wire.Network, "network", options.networks)
    places = await _named(api, wire.Location, "location", options.locations)
    places = places or await _one_zone(api, types, networks)
    images = await _images(api, options.image or "")
    if for_shapes:
        others = [kind for kind in all_types if sizing.matches(kind.name, options.shape_types)]
        types += [kind for kind in others if kind not in types]
    choices, misfits = [], []
    for kind in types:
        try:
            image = _image_for(kind, images, options.image or "")
        except Misconfigured as error:
            misfits.append(error)
            continue
        offers = [offer for place in places if (offer := _sold_in(kind).get(place.name))]
        if not options.locations:
            offers.sort(key=lambda offer: not offer.available)
        choices += [
            Choice(_size(kind, each.name), each.name, image.id, kind.architecture, each.available)
            for each in offers
        ]
    if misfits and not (for_shapes and choices):
        raise misfits[0]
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


def _size(kind: wire.ServerType, location: str) -> Size:
    price = next((each.hourly for each in kind.prices if each.location == location), None)
    arch = "arm64" if kind.architecture == "arm" else sizing.arch_of(kind.architecture)
    return Size(kind.name, kind.cores, kind.memory, kind.disk, arch, price=price)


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
    return _pick(await api.every(model, f"/{kind}s") if names else [], kind, names)


def _pick(items: Sequence[N], kind: str, names: Sequence[str]) -> list[N]:
    known = {item.name.lower(): item for item in items}
    known |= {item.name: item for item in items} | {str(item.id): item for item in items}
    found = []
    for name in names:
        if not (item := known.get(name) or known.get(name.lower())):
            raise unknown(kind.replace("_", " "), name, (item.name for item in items))
        found.append(item)
    return found


async def _images(api: Api, name: str) -> list[wire.Image]:
    """Find the images of an id, a label selector, a name or a description."""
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
    return found


def _image_for(kind: wire.ServerType, found: Sequence[wire.Image], name: str) -> wire.Image:
    """Return the newest finished image of the type's architecture, if it fits the type's disk."""
    architecture = kind.architecture
    if not (fitting := [each for each in found if each.architecture == architecture]):
        raise Misconfigured(f'the image "{name}" is not for {architecture} server types')
    if not (ready := [each for each in fitting if each.status == "available"]):
        raise Misconfigured(f'the image "{name}" is {fitting[0].status}')
    image = max(ready, key=lambda each: (each.created, each.id))
    if image.disk_size > kind.disk:
        raise Misconfigured(
            f'the image "{name}" needs a disk of {image.disk_size:g} GB, '
            f"and {kind.name} has {kind.disk:g}"
        )
    return image
