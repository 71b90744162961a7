"""Virtual time: what is due later, and what the core has yet to be told."""

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import Any, TypeVar

from hostler.core.events import Event

T = TypeVar("T")


class Agenda:
    def __init__(self, now: float) -> None:
        self.now = now
        self.news: list[Event] = []
        self._due: list[tuple[float, int, Callable[[Any], None], object]] = []
        self._order = count()

    def at(self, when: float, then: Callable[[T], None], argument: T) -> None:
        heappush(self._due, (when, next(self._order), then, argument))

    def after(self, delay: float, then: Callable[[T], None], argument: T) -> None:
        self.at(self.now + delay, then, argument)

    def next(self) -> float:
        return self._due[0][0] if self._due else inf

    def carry_out(self) -> None:
        while self._due and self._due[0][0] <= self.now:
            _, _, then, argument = heappop(self._due)
            then(argument)
