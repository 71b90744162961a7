"""Limit the requests that polling makes, so that some are always left for registration."""

import math
import time
from collections.abc import Mapping

from hostler.util.token_bucket import TokenBucket

SPARED = 0.2  # polling leaves this fraction of GitLab's announced limit unused
RECOVERY = 600.0  # seconds in which the rate climbs back after a refusal
MIN_RATE_FACTOR = 1 / 16


class ApiQuota:
    """A token bucket whose rate drops after a 429, and follows GitLab's RateLimit headers.

    Every request is charged, but only polling checks `level` first. So the level can be negative.
    """

    def __init__(self, per_minute: float, poll: float) -> None:
        self._rate = per_minute / 60
        self.burst = max(4.0, self._rate * min(max(poll, 10.0), 30.0))
        # The rate varies, so the bucket's clock counts the requests earned so far, not seconds.
        self._bucket, self._earned = TokenBucket(1, self.burst), 0.0
        self._at = self.clock()
        self._rate_factor = 1.0  # each 429 halves it
        self._resting_until = -math.inf
        self._pace = math.inf  # the requests a second that GitLab's headers allow
        self._paced_until = -math.inf

    @staticmethod
    def clock() -> float:
        return time.monotonic()

    @property
    def level(self) -> float:
        self._fill()
        return round(self._bucket.level(self._earned), 6)

    @property
    def resting_for(self) -> float:
        """Return the seconds left of the pause that a 429 asked for."""
        return max(0.0, self._resting_until - self.clock())

    def spend(self) -> None:
        # A burst of registrations must not stop polling for minutes.
        self._set_level(max(self.level - 1, -self.burst))

    def refused(self, retry_after: float) -> None:
        """Pause after a 429, and halve the rate."""
        if not self.resting_for:
            self._set_level(min(self.level, 1.0))
            self._rate_factor = max(self._rate_factor / 2, MIN_RATE_FACTOR)
            self._resting_until = self.clock() + retry_after

    def observe(self, headers: Mapping[str, str]) -> None:
        """Spread what is left of an announced limit over the time until it is reset."""
        try:
            limit, remaining, reset = (
                int(headers[f"RateLimit-{name}"][:12]) for name in ("Limit", "Remaining", "Reset")
            )
        except (KeyError, ValueError):
            return
        usable = max(0.0, remaining - SPARED * limit)
        window = min(max(reset - time.time(), 1.0), 3600.0)
        self._set_level(level := min(self.level, usable))
        self._pace = (usable - max(level, 0.0)) / window
        self._paced_until = self.clock() + window

    def _set_level(self, level: float) -> None:
        self._bucket.set_level(self._earned, level)

    def _fill(self) -> None:
        now = self.clock()
        start, self._at = min(now, max(self._at, self._resting_until)), now
        paced = max(0.0, min(now, self._paced_until) - start)
        rate = self._rate * self._rate_factor
        self._earned += paced * min(rate, self._pace) + (now - start - paced) * rate
        self._rate_factor = min(1.0, self._rate_factor + (now - start) / RECOVERY)
