"""The core's clock. It starts at Unix time and is monotonic from then on."""

import asyncio
import time
from collections.abc import Callable

from hostler.core.events import ClockStepped

TOLERANCE = 1.0


class Clock:
    """Never runs backwards, not even across a restart: it starts no earlier than `stopped_at`."""

    def __init__(self, stopped_at: float | None, wall: Callable[[], float] = time.time) -> None:
        self._wall = wall
        self._monotonic = asyncio.get_running_loop().time
        self._start = max(wall(), stopped_at or 0.0)
        self._origin = self._monotonic()
        self.offset = 0.0  # how far ahead the core believes the wall clock to be

    def now(self) -> float:
        return self._start + (self._monotonic() - self._origin)

    def stepped(self) -> ClockStepped | None:
        """Return an event for the core if the wall clock has jumped since the last call."""
        offset = self._wall() - self.now()
        if abs(offset - self.offset) <= TOLERANCE:
            return None
        self.offset = offset
        return ClockStepped(offset)
