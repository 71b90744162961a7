"""A rate limiter for the requests that hostler serves."""

import time

from hostler.errors import Throttled
from hostler.util.token_bucket import TokenBucket

BURST_SECONDS = 10


class RateLimiter:
    """Limits one client's calls. Ten seconds' worth may come at once.

    Its tokens are seconds, so each call can name its own rate.
    """

    __slots__ = ("_bucket",)

    def __init__(self) -> None:
        self._bucket = TokenBucket(1, BURST_SECONDS)

    def spend(self, per_second: float) -> None:
        """Count one call, or raise `Throttled` if the client is over the limit."""
        if self._bucket.level(time.monotonic()) < 0:
            raise Throttled(f"the limit is {per_second:g} such calls a second", 1)
        self.charge(per_second, 1)

    def charge(self, per_second: float, calls: float) -> None:
        """Count work that is already done as so many calls. It never refuses."""
        self._bucket.take(time.monotonic(), calls / per_second)
