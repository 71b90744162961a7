"""What providers share to make a machine to a shape. No I/O."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from math import ceil

from hostler.adapters import PoolView
from hostler.core.sizes import Arch, Size
from hostler.providers.port import MachineRequest

_ARCHES: dict[str, Arch] = {
    **dict.fromkeys(("amd64", "x86", "x86_64"), "x64"),
    **dict.fromkeys(("aarch64", "arm64"), "arm64"),
}


def arch_of(name: str) -> Arch:
    """Return a shape's word for a service's architecture, or "" if shapes have none."""
    return _ARCHES.get(name.lower(), "")


def to_make(request: MachineRequest) -> Size:
    """Return the request's first size. Without a shape it is empty, and so changes nothing."""
    return request.sizes[0] if request.sizes else Size()


def in_bytes(gigabytes: float) -> int:
    """Round up to whole MiB, which every hypervisor and engine takes."""
    return ceil(gigabytes * 1024) * 1024**2


def with_image(pool: PoolView, image: str) -> PoolView:
    """Return the pool with a shape's image in place of its own, if the shape names one."""
    return replace(pool, image=image) if image else pool


def with_each_image(pool: PoolView) -> Iterator[PoolView]:
    """Yield the pool as it is, and then with each image that its shapes may name."""
    for image in ("", *pool.shape_images):
        yield with_image(pool, image)


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Return whether a type's name is one of the patterns, in which * is any text."""
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)
