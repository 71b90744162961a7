"""A queue and a set of timers whose operations stay cheap however large the fleet is."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from enum import StrEnum
from heapq import heapify, heappop, heappush
from math import inf
from typing import Generic, TypeVar

from hostler.core.model.records import Job, Lease

T = TypeVar("T", Job, Lease)


class Fifo(Generic[T]):
    """Jobs or leases in the order of their `sequence`. Any of them can be removed quickly."""

    __slots__ = ("members", "sequences")

    def __init__(self) -> None:
        self.sequences: list[int] = []
        self.members: dict[int, T] = {}

    def add(self, record: T) -> None:
        insort(self.sequences, record.sequence)
        self.members[record.sequence] = record

    def remove(self, record: T) -> None:
        del self.sequences[bisect_left(self.sequences, record.sequence)]
        del self.members[record.sequence]

    def at(self, position: int) -> T:
        return self.members[self.sequences[position]]

    def position(self, record: T) -> int:
        return bisect_left(self.sequences, record.sequence)

    def __len__(self) -> int:
        return len(self.sequences)

    def __iter__(self) -> Iterator[T]:
        return map(self.members.__getitem__, self.sequences)


class Wake(StrEnum):
    """What a timer wakes. Its key also has that thing's name."""

    MACHINE = "machine"
    LEASE = "lease"
    RUNNER = "runner"
    JOB = "job"
    PROBLEM = "problem"
    POOL = "pool"
    FORGE = "forge"  # all its pools
    READ_JOBS = "read"
    LIST_RUNNERS = "runners"
    LIST_MACHINES = "machines"


Key = tuple[Wake, str]


class Timers:
    """The earliest wake-up that was asked for under each key.

    Waking early is harmless, since whatever is woken asks again.
    """

    __slots__ = ("due", "heap")

    def __init__(self) -> None:
        self.due: dict[Key, float] = {}
        self.heap: list[tuple[float, Key]] = []

    def set(self, key: Key, at: float) -> None:
        if at < self.due.get(key, inf):
            self.due[key] = at
            heappush(self.heap, (at, key))
            if len(self.heap) > 2 * len(self.due) + 1024:
                self.heap = [(when, name) for name, when in self.due.items()]
                heapify(self.heap)

    def cancel(self, key: Key) -> None:
        self.due.pop(key, None)

    def next(self) -> float:
        """Return the time of the earliest timer, or infinity."""
        heap, due = self.heap, self.due
        while heap and due.get(heap[0][1]) != heap[0][0]:
            heappop(heap)
        return heap[0][0] if heap else inf

    def pop(self) -> Key:
        """Remove and return the key whose time `next` has just given."""
        key = heappop(self.heap)[1]
        del self.due[key]
        return key
