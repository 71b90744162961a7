"""The token bucket under every rate limit. It has no clock, so the core can use it too."""

from math import inf

TOLERANCE = 1e-3  # seconds, so that rounding never makes a caller wait for a token that is due


class TokenBucket:
    """Holds up to `burst` tokens, and gains `per_second` of them. It starts full.

    Taking more than it holds puts it in debt. Its whole state is `full_at`, the time at which it
    will be full again. With no arguments it limits nothing.
    """

    __slots__ = ("burst", "full_at", "per_second")

    def __init__(self, per_second: float = inf, burst: float = 1) -> None:
        self.per_second = per_second
        self.burst = burst
        self.full_at = -inf

    @property
    def is_limited(self) -> bool:
        return self.per_second < inf

    def ready_at(self, count: float = 1) -> float:
        """Return the time from which the bucket holds `count` tokens."""
        return self.full_at - (self.burst - count) / self.per_second - TOLERANCE

    def take(self, now: float, count: float = 1) -> None:
        """Remove tokens, whether or not the bucket holds them. A negative count gives some back."""
        self.full_at = max(self.full_at, now) + count / self.per_second

    def level(self, now: float) -> float:
        """Return how many tokens the bucket holds. The number is negative in debt."""
        return (
            self.burst - (self.full_at - now) * self.per_second
            if self.full_at > now
            else self.burst
        )

    def set_level(self, now: float, level: float) -> None:
        self.full_at = now + (self.burst - level) / self.per_second

    def resize(self, now: float, per_second: float, burst: float) -> None:
        """Change the rate and the size. The tokens that are missing stay missing."""
        missing = self.burst - self.level(now)
        self.per_second, self.burst = per_second, burst
        self.set_level(now, burst - missing)
