"""Shapes: the machine that a label such as `linux/cpu=8/ram=32` asks for.

A label comes from a workflow's author, so it is parsed strictly, and checked against the pool's
`ShapeRules` before anything is done for it.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hostler.core.sizes import Arch, Catalog, Size

MAX_LABEL = 128  # every forge takes so many characters
MENU = " (menu)"  # ends the key of a subpool that a forge knows beforehand
MAX_FALLBACKS = 8
MAX_MARKUP = 4.0  # a fallback costs at most so many times the cheapest type that fits
ARCHES = ("x64", "arm64")
IMAGE_NAME = re.compile(r"[a-z0-9][a-z0-9._+-]*")

_NUMBER = re.compile(r"(0|[1-9][0-9]{0,5})(\.[0-9]{1,3})?")
_BASE = re.compile(r"([^=]+)/(?=[^/]*=)")


class BadShape(ValueError):
    """A shape is malformed. The message says how."""


class Shape(NamedTuple):
    """What a job asks for. None leaves a value as the pool has it."""

    cpu: float | None = None
    ram: float | None = None
    disk: float | None = None
    arch: Arch | None = None
    gpu: int | None = None
    spot: bool | None = None
    image: str | None = None

    def asked(self) -> dict[str, Any]:
        """Return the keys that it sets, with their values."""
        return {key: value for key, value in self._asdict().items() if value is not None}

    def __str__(self) -> str:
        return "/".join(f"{key}={_spelled(value)}" for key, value in self.asked().items())


def _spelled(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def split(label: str) -> tuple[str, str] | None:
    """Return a label's base, such as "linux", and its shape as text. None if it has no shape."""
    match = _BASE.match(label) if "=" in label else None
    return (match[1], label[match.end() :]) if match else None


def label(base: str, shape: Shape) -> str:
    return f"{base}/{shape}" if shape.asked() else base


def parse(text: str) -> Shape:
    """Parse the part of a label after its base, such as "cpu=8/ram=32". Raises `BadShape`."""
    if len(text) > MAX_LABEL:
        raise BadShape(f"it is longer than {MAX_LABEL} characters")
    values: dict[str, Any] = {}
    for part in text.split("/"):
        key, equals, value = part.partition("=")
        if not equals:
            raise BadShape(f"{part!r} is not like KEY=VALUE")
        if key not in Shape._fields:
            raise BadShape(f"{key!r} is not a key; there are: {', '.join(Shape._fields)}")
        if key in values:
            raise BadShape(f"{key} is given twice")
        values[key] = _value(key, value)
    return Shape(**values)


def _value(key: str, text: str) -> object:
    if key == "arch":
        valid, value, form = text in ARCHES, text, " or ".join(ARCHES)
    elif key == "image":
        valid, value = bool(IMAGE_NAME.fullmatch(text)), text
        form = "a name of lower-case letters, digits and . _ + -"
    elif key == "spot":
        if text in ("true", "false"):
            return text == "true"
        valid, form = False, "true or false"
    elif key == "gpu":
        if _NUMBER.fullmatch(text) and "." not in text:
            return int(text)
        valid, form = False, "a whole number"
    else:
        if _NUMBER.fullmatch(text) and float(text):
            return float(text)
        valid, form = False, "a number above 0" + ("" if key == "cpu" else ", in GB with no unit")
    if not valid:
        raise BadShape(f"{key} must be {form}, and not {text!r}")
    return value


@dataclass(frozen=True, slots=True)
class Amounts:
    """The values that one numeric key may have: those listed, or else any in a range."""

    listed: tuple[float, ...] = ()  # in rising order
    min: float = 0.0
    max: float = 0.0

    def __contains__(self, value: float) -> bool:
        return value in self.listed if self.listed else self.min <= value <= self.max

    def at_least(self, value: float) -> float:
        """Return the smallest allowed value that is no less, or else the largest."""
        if self.listed:
            return next((each for each in self.listed if each >= value), self.listed[-1])
        return min(max(value, self.min), self.max)

    def __str__(self) -> str:
        if self.listed:
            return _either([f"{each:g}" for each in self.listed])
        return f"{self.min:g} to {self.max:g}"


def _either(words: list[str]) -> str:
    return " or ".join(filter(None, (", ".join(words[:-1]), words[-1])))


@dataclass(frozen=True, slots=True)
class ShapeRules:
    """The shapes that a pool allows. A key with nothing listed may not be asked for."""

    cpu: Amounts | None = None
    ram: Amounts | None = None
    disk: Amounts | None = None
    arch: tuple[str, ...] = ()
    gpu: Amounts | None = None
    spot: tuple[bool, ...] = ()
    image: Mapping[str, str] = field(default_factory=dict)  # by its name in a label
    menu: tuple[Shape, ...] = ()  # allowed whatever the keys say
    max_in_use: int = 256

    def refusal(self, shape: Shape) -> str:
        """Return which part of the shape is not allowed, or "" if all of it is."""
        if shape in self.menu:
            return ""
        for key, value in shape.asked().items():
            if not (allowed := getattr(self, key)):
                return f"{key} may not be asked for"
            if value not in allowed:
                return f"{key}={_spelled(value)} is not allowed"
        return ""

    def __str__(self) -> str:
        """Say what is allowed, as in "cpu 1, 2 or 8; ram 0.5 to 32"."""
        parts = []
        for key in Shape._fields:
            if isinstance(allowed := getattr(self, key), Amounts):
                parts.append(f"{key} {allowed}")
            elif allowed:
                parts.append(f"{key} {_either([_spelled(each) for each in allowed])}")
        if self.menu:
            parts.append(f"the menu {_either([str(each) for each in self.menu])}")
        return "; ".join(parts)


def sizes_for(shape: Shape, catalog: Catalog) -> tuple[Size, ...]:
    """Return the machines that have at least the shape, the cheapest first. There may be none."""
    own = catalog.default
    wanted = Size(
        cpu=shape.cpu or own.cpu,
        ram=shape.ram or own.ram,
        disk=shape.disk or 0.0,
        arch=shape.arch or own.arch,
        gpu=own.gpu if shape.gpu is None else shape.gpu,
        spot=own.spot if shape.spot is None else shape.spot,
    )
    if not catalog.types:
        # What the pool has anyway needs no leave from the limits.
        asked = wanted._replace(cpu=shape.cpu or 0.0, ram=shape.ram or 0.0, gpu=shape.gpu or 0)
        limits = [limit for limit in catalog.limits if _has(limit, asked)]
        spot = wanted.spot and any(limit.spot for limit in limits)
        return (wanted._replace(spot=spot),) if limits else ()
    fitting = [
        each for each in catalog.types if _has(each, wanted) and (wanted.gpu or not each.gpu)
    ]
    spot = wanted.spot and any(each.spot for each in fitting)  # on-demand will do for spot
    fitting = sorted((each for each in fitting if each.spot == spot), key=_cost)[:MAX_FALLBACKS]
    return tuple(
        each._replace(disk=wanted.disk) for each in fitting if _is_affordable(each, fitting[0])
    )


def _has(size: Size, wanted: Size) -> bool:
    enough = size.cpu >= wanted.cpu and size.ram >= wanted.ram and size.disk >= wanted.disk
    return enough and size.gpu >= wanted.gpu and wanted.arch in ("", size.arch)


def _bulk(size: Size) -> float:
    """Stand in for an unknown price. Clouds charge about as much for 8 GB as for a CPU."""
    return size.cpu + size.ram / 8


def _cost(size: Size) -> tuple[bool, float, int, float, float, str]:
    return size.price is None, size.price or 0.0, size.gpu, _bulk(size), size.disk, size.name


def _is_affordable(size: Size, cheapest: Size) -> bool:
    if size.price and cheapest.price:
        return size.price <= MAX_MARKUP * cheapest.price
    return _bulk(size) <= MAX_MARKUP * _bulk(cheapest)


def subpool_name(pool: str, shape: str) -> str:
    """Return the name of the part of a pool whose machines have one shape, or none."""
    return f"{pool}[{shape}]" if shape else pool


def pool_name(subpool: str) -> str:
    """Return the name that a subpool's pool has in the config."""
    return subpool.partition("[")[0]
