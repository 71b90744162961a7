"""GitHub's rate limits, and the API quota that each kind of background read gets of them.

Registration, and the reads that protect a job, have no quota: they may use all that is left.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from hostler.errors import Throttled
from hostler.util.http_client import MAX_RETRY_AFTER, Reply
from hostler.util.retries import delays
from hostler.util.token_bucket import TokenBucket

Clock = Callable[[], float]  # Unix time

HOUR = 3600.0
USUAL_LIMIT = 5000  # also assumed of an Enterprise Server that has none
SECONDARY_WAIT = 60.0  # after a first refusal that names no time, as GitHub asks
READS_A_MINUTE = 300  # a third of the secondary limit, which counts a 304 too


@dataclass(frozen=True, slots=True)
class QuotaPolicy:
    """The size of one API quota. The numbers are fractions of GitHub's hourly limit."""

    hourly: float  # the steady rate
    burst: float  # what may be spent at once
    floor: float  # reads stop when only this much of the limit is left, whoever used the rest
    refunded: bool = False  # a 304 is not charged


POLLING = QuotaPolicy(0.30, 0.05, floor=0.5, refunded=True)  # every repository, on every poll
# The next three come to under a quarter of the limit, even in an hour that uses every burst.
ROTATION = QuotaPolicy(0.08, 0.005, floor=0.5)  # a few repositories at a time
REPAIR = QuotaPolicy(0.06, 0.04, floor=0.3)  # missed deliveries, and jobs that wait for our runners
UPKEEP = QuotaPolicy(0.03, 0.005, floor=0.5)  # other jobs of which we have not heard for long
# One read for each run that has a job for us, so less than registering its runners takes.
ORIGINS = QuotaPolicy(0.10, 0.01, floor=0.5)
# Up to four reads for each run that uses hostler's cache. Its jobs wait for them.
CACHE_SCOPES = QuotaPolicy(0.15, 0.05, floor=0.3, refunded=True)
# The list of a scope's runners, if it has several pages.
LISTING = QuotaPolicy(0.10, 0.005, floor=0.2, refunded=True)


class RateLimit:
    """One credential's rate limits, as GitHub's replies have last described them."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.limit = USUAL_LIMIT
        self.minute = TokenBucket(READS_A_MINUTE / 60, READS_A_MINUTE)
        self._elapsed, self._read_at = 0.0, clock()
        self._remaining = inf
        self._reset_at = 0.0
        self._held_until = self._quiet_until = 0.0
        self._why = ""
        self._secondary_wait = SECONDARY_WAIT
        self._secondary_waits = delays(SECONDARY_WAIT, MAX_RETRY_AFTER)

    def elapsed(self) -> float:
        """Return the time for the token buckets. Unlike the clock, it never steps back."""
        before, self._read_at = self._read_at, self.clock()
        self._elapsed += max(0.0, self._read_at - before)
        return self._elapsed

    def above(self, floor: float) -> bool:
        """Return whether more than the fraction `floor` of the hourly limit is left for reads."""
        now = self.clock()
        plenty = now >= self._reset_at or self._remaining > floor * self.limit
        return plenty and now >= self._quiet_until

    def admit(self) -> None:
        """Raise `Throttled` while a limit is in force, since further calls would risk a ban."""
        if (wait := self._held_until - self.clock()) > 0:
            raise Throttled(self._why, wait)

    def observe(self, reply: Reply) -> Throttled | None:
        """Learn from a reply's headers, and return the error if a rate limit refused it."""
        now = self.clock()
        limit, remaining, reset_at = (_number(reply, n) for n in ("limit", "remaining", "reset"))
        # Registration tokens have a limit of their own, which holds up no other call.
        is_main = reply.headers.get("x-ratelimit-resource", "core") == "core"
        if is_main and limit and remaining is not None and reset_at is not None:
            self.limit, self._remaining, self._reset_at = (
                limit,
                remaining,
                min(reset_at, now + HOUR),
            )
        limited = remaining == 0 or reply.retry_after or "rate limit" in _refusal_text(reply)
        if not (reply.status == 429 or (reply.status == 403 and limited)):
            if now >= self._held_until:
                self._secondary_waits = delays(SECONDARY_WAIT, MAX_RETRY_AFTER)
            return None
        if remaining == 0 and not is_main:
            wait = reply.retry_after or min(max((reset_at or 0) - now, 0), HOUR) + 1
            return Throttled(f"{reply.summary}: the rate limit for such calls is used up", wait)
        if remaining == 0:
            wait = reply.retry_after or max(self._reset_at - now, 0) + 1
            until = time.strftime("%H:%M UTC", time.gmtime(self._reset_at))
            self._why = (
                f"GitHub's rate limit of {self.limit} requests an hour is used up until {until}; "
                "give hostler an App of its own, or use scale sets, which need almost none"
            )
        else:
            if now >= self._held_until:  # calls in flight together count once
                self._secondary_wait = next(self._secondary_waits)
            wait = reply.retry_after or self._secondary_wait
            self._why = (
                "GitHub's secondary rate limit was hit, by too many requests in a minute; "
                "if it recurs, give hostler an App of its own, or use scale sets"
            )
        self._held_until = now + wait
        self._quiet_until = self._held_until + 60  # registration goes first
        return Throttled(self._why, wait)


class ApiQuota:
    """The requests that one kind of read may make.

    A read that has begun may go into debt, so that a list of many pages is finished.
    """

    def __init__(self, limit: RateLimit, policy: QuotaPolicy) -> None:
        self._limit, self._policy = limit, policy
        self._bucket = TokenBucket()

    @property
    def above_floor(self) -> bool:
        return self._limit.above(self._policy.floor)

    @property
    def open(self) -> bool:
        """Return whether another read may begin."""
        return self._has_room(1.0)

    @property
    def half_open(self) -> bool:
        """Return whether one repository may go on reading.

        Half of a burst is kept for the others.
        """
        return self._has_room(0.5)

    def _has_room(self, part: float) -> bool:
        """Return whether one more read would stay within `part` of each burst."""
        now = self._resize()
        return self.above_floor and all(
            bucket.ready_at(1 + bucket.burst - max(part * bucket.burst, 1)) <= now
            for bucket in (self._bucket, self._limit.minute)
        )

    def charge(self) -> None:
        """Count one request, or raise `QuotaReserved` if the hourly limit is down to the floor."""
        if not self.above_floor:
            raise QuotaReserved
        now = self._resize()
        self._bucket.take(now)
        self._limit.minute.take(now)

    def unchanged(self) -> None:
        """Give back a request that GitHub answered with 304, if the policy refunds those."""
        if self._policy.refunded:
            self._bucket.take(self._resize(), -1)

    def _resize(self) -> float:
        """Fit the bucket to the limit that GitHub last announced, and return the bucket's time."""
        now, policy, limit = self._limit.elapsed(), self._policy, self._limit.limit
        self._bucket.resize(now, policy.hourly * limit / HOUR, policy.burst * limit)
        return now


class QuotaReserved(Exception):
    """What is left of the hourly limit is kept for registering runners."""


def _number(reply: Reply, name: str) -> int | None:
    value = reply.headers.get(f"x-ratelimit-{name}", "")
    return int(value) if value.isdecimal() and len(value) < 16 else None


def _refusal_text(reply: Reply) -> str:
    return reply.message.lower() if reply.status == 403 else ""
