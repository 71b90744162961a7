"""Amounts of machines, CPUs and memory, in which shared caps are counted."""

from math import ceil, inf
from typing import NamedTuple

from hostler.core.sizes import Size

PARTS = 1024  # of a CPU or a GB. Counting whole parts keeps sums exact.


class Load(NamedTuple):
    """What machines take of a cap. In a limit, infinite means that there is none."""

    machines: float = 0
    cpus: float = 0
    ram: float = 0

    def plus(self, other: "Load", times: float = 1) -> "Load":
        return Load(
            self[0] + other[0] * times, self[1] + other[1] * times, self[2] + other[2] * times
        )

    def minus(self, other: "Load") -> "Load":
        return Load(self[0] - other[0], self[1] - other[1], self[2] - other[2])

    def fits(self, need: "Load") -> float:
        """Return how many times `need` fits in. It is negative if this is overdrawn."""
        count = inf
        for part in (0, 1, 2):
            if need[part] and self[part] < inf and (times := self[part] // need[part]) < count:
                count = times
        return count

    def exceeds(self, limit: "Load") -> bool:
        return self[0] > limit[0] or self[1] > limit[1] or self[2] > limit[2]


NO_LOAD = Load()
ONE_MACHINE = Load(1)
NO_LIMIT = Load(inf, inf, inf)


def load_of(size: Size | None) -> Load:
    """Return what one machine takes. Parts are rounded down, so ten tenths fit into one."""
    return Load(1, int(size.cpu * PARTS), int(size.ram * PARTS)) if size else ONE_MACHINE


def limit_of(machines: float | None, cpus: float | None, ram: float | None) -> Load:
    """Return a limit from a number of machines, of CPUs and of GB. None is no limit."""
    amounts = (inf if each in (None, inf) else ceil((each or 0) * PARTS) for each in (cpus, ram))
    return Load(inf if machines is None else machines, *amounts)
