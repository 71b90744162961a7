"""A clock that jumps from one scheduled call to the next."""

from collections.abc import Callable
from heapq import heappop, heappush
from math import inf
from typing import Any


class Clock:
    """Runs scheduled calls in virtual time. Calls due at one instant run in the order set."""

    def __init__(self, now: float) -> None:
        self.now = now
        self._instants = [inf]
        self._due: dict[float, list[tuple[Callable[..., object], tuple[Any, ...]]]] = {}

    @property
    def next_at(self) -> float:
        """When the next call is due, or infinity."""
        return self._instants[0]

    def after(self, delay: float, happen: Callable[..., object], *args: Any) -> None:
        self.at(self.now + delay, happen, *args)

    def at(self, at: float, happen: Callable[..., object], *args: Any) -> None:
        due = self._due.get(at)
        if due is None:
            self._due[at] = [(happen, args)]
            heappush(self._instants, at)
        else:
            due.append((happen, args))

    def advance(self, limit: float) -> None:
        """Go to the next scheduled instant, or to `limit` if sooner, and run what is due."""
        self.now = max(self.now, min(limit, self._instants[0]))
        self.run_due()

    def run_due(self) -> None:
        """Run every call that is due by now, including those that these calls schedule."""
        while self._instants[0] <= self.now:
            at = heappop(self._instants)
            for happen, args in self._due[at]:  # grows while it is walked
                happen(*args)
            del self._due[at]
