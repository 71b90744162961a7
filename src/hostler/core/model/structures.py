"""A queue, a line and a set of timers whose operations stay cheap however large the fleet is."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from enum import StrEnum
from heapq import heapify, heappop, heappush
from itertools import count, islice
from math import inf
from typing import Generic, TypeVar

from hostler.core.model.records import Job, Lease

T = TypeVar("T", Job, Lease)
M = TypeVar("M")

Rank = tuple[float, int]  # since when someone waits, and their sequence; lower goes first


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


class Line(Generic[M]):
    """Members in the order of their ranks. Among equals, the first to have joined is first."""

    __slots__ = ("_entries", "_sorted", "_tickets")

    def __init__(self) -> None:
        self._entries: dict[M, tuple[Rank, int, M]] = {}
        self._sorted: list[tuple[Rank, int, M]] = []
        self._tickets = count()

    def put(self, member: M, rank: Rank) -> None:
        """Add a member, or give it a new rank."""
        old = self._entries.get(member)
        if old is None or old[0] != rank:
            self.discard(member)
            self._entries[member] = rank, old[1] if old else next(self._tickets), member
            insort(self._sorted, self._entries[member])

    def discard(self, member: M) -> None:
        if entry := self._entries.pop(member, None):
            del self._sorted[bisect_left(self._sorted, entry[:2])]

    def before(self, rank: Rank) -> Iterator[M]:
        """Yield the members whose rank is lower than this."""
        return islice(self, bisect_left(self._sorted, (rank,)))

    def __getitem__(self, member: M) -> Rank:
        return self._entries[member][0]

    def __contains__(self, member: M) -> bool:
        return member in self._entries

    def __len__(self) -> int:
        return len(self._sorted)

    def __iter__(self) -> Iterator[M]:
        return (member for _, _, member in self._sorted)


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
