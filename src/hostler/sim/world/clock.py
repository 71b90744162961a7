"""Virtual time."""

from collections.abc import Callable
from heapq import heappop, heappush
from math import inf
from typing import Any


class Clock:
    """Things due at one instant happen in the order in which they were set."""

    def __init__(self, now: float) -> None:
        self.now = now
        self._instants = [inf]
        self._due: dict[float, list[tuple[Callable[..., object], tuple[Any, ...]]]] = {}

    def after(self, delay: float, happen: Callable[..., object], *args: Any) -> None:
        at = self.now + delay
        due = self._due.get(at)
        if due is None:
            self._due[at] = [(happen, args)]
            heappush(self._instants, at)
        else:
            due.append((happen, args))

    def advance(self, limit: float) -> None:
        """Go to the next instant, or to `limit` if that is sooner, and let all of it happen."""
        if limit < self._instants[0]:
            self.now = max(self.now, limit)
            return
        self.now = now = heappop(self._instants)
        for happen, args in self._due[now]:  # grows while it is walked
            happen(*args)
        del self._due[now]
