"""Small structures that keep a step's cost apart from the size of the fleet."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from math import inf
from typing import Generic, TypeVar

from hostler.core.model.records import Job, Lease

T = TypeVar("T", Job, Lease)


class Line(Generic[T]):
    """Records in the order of their `place`."""

    __slots__ = ("members", "places")

    def __init__(self) -> None:
        self.places: list[int] = []
        self.members: dict[int, T] = {}

    def add(self, record: T) -> None:
        insort(self.places, record.place)
        self.members[record.place] = record

    def remove(self, record: T) -> None:
        del self.places[bisect_left(self.places, record.place)]
        del self.members[record.place]

    def at(self, position: int) -> T:
        return self.members[self.places[position]]

    def position(self, record: T) -> int:
        return bisect_left(self.places, record.place)

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[T]:
        return map(self.members.__getitem__, self.places)


Key = tuple[str, str]


class Timers:
    """The earliest wake-up asked for under each key. Waking early is harmless: it asks again."""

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
        heap, due = self.heap, self.due
        while heap and due.get(heap[0][1]) != heap[0][0]:
            heappop(heap)
        return heap[0][0] if heap else inf

    def pop(self) -> Key:
        """Take the key whose time `next` has just given."""
        key = heappop(self.heap)[1]
        del self.due[key]
        return key
