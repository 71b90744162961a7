"""The sizes of machines, and the catalogue of those that a provider can make.

Memory and disks are in GB of 2**30 bytes, and prices are for an hour.
"""

from dataclasses import dataclass
from math import inf
from typing import Literal, NamedTuple

GB = 2**30
Arch = Literal["x64", "arm64", ""]


def spell_bytes(count: float) -> str:
    """Spell an amount of memory or disk, as "512 MB" or "1.5 GB"."""
    if count < 1000 * 2**20:
        return f"{count / 2**20:.0f} MB"
    return f"{count / GB:.1f}".removesuffix(".0") + " GB"


class Size(NamedTuple):
    """What one machine has. 0 or "" means that it is not stated, or not known."""

    name: str = ""  # its instance type, server type or flavor
    cpu: float = 0.0
    ram: float = 0.0
    disk: float = 0.0
    arch: Arch = ""
    gpu: int = 0
    spot: bool = False
    price: float | None = None  # from the provider's API


@dataclass(frozen=True, slots=True)
class Catalog:
    """The machines that one provider can make for one pool.

    A provider has either `types` or `limits`.
    """

    default: Size = Size()  # of a machine with no shape
    # Fixed types, with spot and on-demand capacity as two entries. `disk` is the most that the type
    # can have, which is infinite if its volume is made to size.
    types: tuple[Size, ...] = ()
    # For a provider that makes any size: the largest, one for each `arch`. Infinite is no limit,
    # and a `disk` of 0 means that no size of disk can be promised.
    limits: tuple[Size, ...] = ()
    # What the host has, if all the provider's machines share one.
    host_cpu: float = inf
    host_ram: float = inf
