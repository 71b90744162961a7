"""What a shape label means, who allows it and what it costs, worked out apart from the core.

No label is parsed here. The world knows what each of its labels asks for, and any other is
malformed.
"""

from collections.abc import Iterable
from functools import cache
from math import inf
from typing import NamedTuple

from hostler.core.shapes import MENU, Amounts, Shape, ShapeRules, subpool_name
from hostler.core.sizes import Catalog, Size
from hostler.core.spec import Labels, PoolSpec, Source, Spec

SHAPES = {
    "cpu=1": Shape(cpu=1.0),
    "cpu=2": Shape(cpu=2.0),
    "cpu=4": Shape(cpu=4.0),
    "cpu=8": Shape(cpu=8.0),
    "cpu=0.5/ram=0.5": Shape(cpu=0.5, ram=0.5),
    "cpu=2/ram=4": Shape(cpu=2.0, ram=4.0),
    "ram=4/cpu=2": Shape(cpu=2.0, ram=4.0),
    "cpu=4/ram=16": Shape(cpu=4.0, ram=16.0),
    "ram=2": Shape(ram=2.0),
    "ram=8": Shape(ram=8.0),
    "disk=50": Shape(disk=50.0),
    "arch=arm64": Shape(arch="arm64"),
    "gpu=1": Shape(gpu=1),
    "spot=true": Shape(spot=True),
    "image=node": Shape(image="node"),
    "cpu=3": Shape(cpu=3.0),
    "cpu=64": Shape(cpu=64.0),
    "ram=512": Shape(ram=512.0),
    "image=miner": Shape(image="miner"),
}
MALFORMED = ("cpu=", "cpu=2/cpu=4", "CPU=2", "ram=4g", "cpu=-1", "cpu=2/", "net=host", "cpu=1e0")
NO_SHAPE = Shape()
NO_LABELS: Labels = frozenset()


class Subpool(NamedTuple):
    """What a record's `shape` says of its runners and machines."""

    labels: Labels  # none for a pool's plain machines
    shape: Shape | None  # None if it is malformed
    grown: float  # the GB that `grow_on_oom` has given it, or 0

    @property
    def wanted(self) -> Shape:
        shape = self.shape or NO_SHAPE
        return shape._replace(ram=self.grown or shape.ram)


@cache
def subpool(key: str) -> Subpool:
    text, _, grown = key.removesuffix(MENU).partition(",+ram=")
    labels = frozenset(text.split(",")) if text else NO_LABELS
    return Subpool(labels, shape_in(labels), float(grown or 0))


@cache
def shape_in(labels: Labels) -> Shape | None:
    """Return the shape that these labels ask for, or None if they are malformed."""
    texts = [label.partition("/")[2] for label in labels if "/" in label]
    if not texts:
        return NO_SHAPE
    return SHAPES.get(texts[0]) if len(texts) == 1 else None


@cache
def bases(labels: Labels) -> Labels:
    """Return the labels without their shapes."""
    return frozenset(label.partition("/")[0] for label in labels)


def scale_sets(pool: PoolSpec, forge: str) -> dict[str, Labels]:
    """Return the labels of the pool's scale sets at a forge, by the name of their adverts."""
    found = {pool.name: pool.offers[forge]} if forge in pool.offers else {}
    for label, offers in pool.menu_offers.items():
        if forge in offers:
            found[subpool_name(pool.name, label + MENU)] = offers[forge]
    return found


def _lists(allowed: Amounts | None, value: float | None) -> bool:
    if value is None or allowed is None:
        return value is None
    return value in allowed.listed if allowed.listed else allowed.min <= value <= allowed.max


def allows(rules: ShapeRules | None, shape: Shape | None) -> bool:
    if rules is None or shape is None:
        return False
    return shape in rules.menu or (
        _lists(rules.cpu, shape.cpu)
        and _lists(rules.ram, shape.ram)
        and _lists(rules.disk, shape.disk)
        and _lists(rules.gpu, shape.gpu)
        and shape.arch in (None, *rules.arch)
        and shape.spot in (None, *rules.spot)
        and shape.image in (None, *rules.image)
    )


def most_ram(pool: PoolSpec) -> float:
    """Return the most memory to which the pool lets a job grow."""
    allowed = pool.shapes.ram if pool.shapes and pool.grow_on_oom else None
    return max((*allowed.listed, allowed.max)) if allowed else 0.0


def has(size: Size, shape: Shape, plain: Size) -> bool:
    """Whether a machine has a shape. What that leaves out is as on the plain machines."""
    return (
        size.cpu >= (shape.cpu or plain.cpu)
        and size.ram >= (shape.ram or plain.ram)
        and size.disk >= (shape.disk or 0)
        and size.arch == (shape.arch or plain.arch)
        and (size.gpu >= shape.gpu if shape.gpu else not size.gpu)
        and (bool(shape.spot) or not size.spot)
    )


@cache
def offered(catalog: Catalog, shape: Shape) -> tuple[Size, ...]:
    """Return all that a provider has for a shape, the cheapest first."""
    plain = catalog.default
    if catalog.types:
        found = [size for size in catalog.types if has(size, shape, plain)]
        spot = [size for size in found if size.spot]
        return tuple(sorted(spot or found, key=lambda size: size.price or 0.0))
    cpu, ram = shape.cpu or plain.cpu, shape.ram or plain.ram
    made = Size("", cpu, ram, shape.disk or 0.0, shape.arch or plain.arch, shape.gpu or 0)
    limits = (limit._replace(gpu=min(limit.gpu, made.gpu)) for limit in catalog.limits)
    return (made,) if any(has(limit, shape, plain) for limit in limits) else ()


def limits(spec: Spec, name: str) -> tuple[float, float]:
    """Return a provider's caps in CPUs and GB, which may be its host's."""
    provider = spec.providers[name]
    cpus = ram = inf
    for pool, catalog in provider.catalogs.items():
        if pool in spec.pools and spec.pools[pool].shapes:
            cpus, ram = catalog.host_cpu, catalog.host_ram
    return provider.max_cpus or cpus, provider.max_ram or ram


def makers(spec: Spec, pool: PoolSpec, shape: Shape) -> list[str]:
    """Return the pool's providers that can make a shape within their caps, or have not said."""
    found = []
    for provider in (spec.providers[source.provider] for source in pool.sources):
        if not provider.shape_keys or (shape.image and "image" not in provider.shape_keys):
            continue
        catalog, (cpus, ram) = provider.catalogs.get(pool.name), limits(spec, provider.name)
        if not catalog or any(s.cpu <= cpus and s.ram <= ram for s in offered(catalog, shape)):
            found.append(provider.name)
    return found


def serves(spec: Spec, pool: PoolSpec, shape: Shape | None) -> bool:
    """Whether the pool allows a shape, and has a provider for it."""
    return shape is not None and allows(pool.shapes, shape) and bool(makers(spec, pool, shape))


def fits(spec: Spec, pool: PoolSpec, forge: str, labels: Labels) -> bool:
    """Whether the pool is to serve a job with these labels, as they are or as a shape."""
    offer = pool.offers.get(forge)
    if offer is None or labels <= offer or pool.shapes is None:
        return offer is not None and labels <= offer
    if spec.forges[forge].advertises:
        known = labels in scale_sets(pool, forge).values()
    else:
        known = bases(labels) <= offer
    return known and serves(spec, pool, shape_in(labels))


def keeps(spec: Spec, pool: PoolSpec, key: str) -> bool:
    """Whether the config still allows the machines of a record's `shape`."""
    if not key:
        return True
    part = subpool(key)
    if key.endswith(MENU) and key.removesuffix(MENU) not in pool.menu_offers:
        return False
    if not (pool.shapes and allows(pool.shapes, part.shape) and makers(spec, pool, part.wanted)):
        return False
    return not part.grown or (pool.grow_on_oom and _lists(pool.shapes.ram, part.grown))


def image_for(pool: PoolSpec, key: str) -> str:
    return pool.shapes.image.get(subpool(key).wanted.image or "", "") if pool.shapes else ""


def price(source: Source, size: Size, *, shaped: bool) -> float:
    """Return what a machine costs. A price in the config is for the plain machines."""
    if size.price is not None and (shaped or not source.price):
        return size.price
    return source.price + source.cpu_price * size.cpu


def largest(sizes: Iterable[Size]) -> Size:
    """Return a size with the most CPUs and the most memory of any of these."""
    sizes = (Size(), *sizes)
    return Size(cpu=max(size.cpu for size in sizes), ram=max(size.ram for size in sizes))
