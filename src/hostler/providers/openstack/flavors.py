"""Read a flavor's size, and say which flavors can boot an image. No I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf

from hostler.core.sizes import Size
from hostler.errors import Misconfigured
from hostler.providers import sizing
from hostler.providers.openstack.api import Json
from hostler.providers.openstack.config import DISKS, GIB, ServerOptions


@dataclass(frozen=True, slots=True)
class Flavor:
    id: str
    size: Size

    @classmethod
    def of(cls, flavor: Json, image: Json, options: ServerOptions) -> "Flavor":
        """A flavor has no architecture, so it gets the image's."""
        arch = sizing.arch_of(image.get("hw_architecture") or image.get("architecture") or "")
        disk = inf if options.volume_size else flavor["disk"]
        gpus = sum(_gpus(flavor.get("extra_specs") or {}))
        size = Size(flavor["name"], flavor["vcpus"], flavor["ram"] / 1024, disk, arch, gpus)
        return cls(flavor["id"], size)


def least_disk(image: Json) -> int:
    """Return the GiB that the image needs."""
    sizes = image.get("size"), image.get("virtual_size"), (image.get("min_disk") or 0) * GIB
    return -(-max(size or 0 for size in sizes) // GIB)


def misfit(image: Json, flavor: Json, volume_size: int | None) -> str:
    """Return why the flavor cannot boot the image, or "" if it can."""
    needs, disk = f'the image "{image["name"]}" needs', least_disk(image)
    if (ram := image.get("min_ram") or 0) > flavor["ram"]:
        return f'{needs} {ram} MiB of memory, more than the flavor "{flavor["name"]}"'
    if volume_size and disk > volume_size // GIB:
        return f"{needs} a disk of {disk} GiB; raise `volume_size`"
    if not volume_size and 0 < flavor["disk"] < disk:
        return (
            f'{needs} a disk of {disk} GiB, more than the flavor "{flavor["name"]}"; '
            "take another, or set `volume_size`"
        )
    return ""


def for_shapes(
    own: Json, listed: Sequence[Json], image: Json, options: ServerOptions
) -> list[Json]:
    """Return the flavors that shapes may get with this image, the pool's own first."""
    others = [each for each in listed if each is not own and _is_offered(each, options)]
    # A shape's volume grows to hold its image.
    volume_size = options.volume_size and max(options.volume_size, least_disk(image) * GIB)
    if fitting := [each for each in (own, *others) if not misfit(image, each, volume_size)]:
        return fitting
    raise Misconfigured(misfit(image, own, volume_size))


def _is_offered(flavor: Json, options: ServerOptions) -> bool:
    is_bare_metal = (flavor.get("extra_specs") or {}).get("resources:VCPU") == "0"
    has_disk = flavor["disk"] or options.volume_size or DISKS in options.create_options
    is_usable = has_disk and not (is_bare_metal or flavor.get("OS-FLV-DISABLED:disabled"))
    return bool(is_usable) and sizing.matches(flavor["name"], options.shape_flavors)


def _gpus(extra_specs: Json) -> Iterator[int]:
    """Yield each count of devices. Only an administrator can see what a PCI alias stands for."""
    for key, value in extra_specs.items():
        if key == "pci_passthrough:alias":  # "NAME:COUNT,NAME:COUNT"
            counts = [alias.partition(":")[2].strip() for alias in value.split(",")]
        elif key.startswith("resources") and key.endswith((":VGPU", ":PGPU")):
            counts = [value]
        else:
            continue
        yield from (int(count) if count.isdecimal() else 1 for count in counts)
