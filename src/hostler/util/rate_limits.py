"""Limits on the rate of requests."""

import time

from hostler.errors import Throttled


class Allowance:
    """A rate of calls, of which ten seconds' worth may come at once."""

    __slots__ = ("_spent_until",)

    def __init__(self) -> None:
        self._spent_until = 0.0

    def spend(self, per_second: float) -> None:
        if self._spent_until > time.monotonic() + 10:
            raise Throttled(f"the limit is {per_second:g} such calls a second", 1)
        self.charge(per_second, 1)

    def charge(self, per_second: float, calls: float) -> None:
        self._spent_until = max(time.monotonic(), self._spent_until) + calls / per_second
