"""Stay within AWS's default rate limits, so that it never has to refuse a request."""

import asyncio
import time
from collections.abc import Hashable
from functools import cache

from hostler.core.spec import Rate
from hostler.errors import Throttled
from hostler.util.token_bucket import TokenBucket

MAX_WAIT = 15.0
# A slow connection bunches requests up on their way, so a part of each burst is left unused.
USED_BURST = 0.9

_READS = Rate(20, 100)  # those with a filter or a page size
_REQUESTS = {
    "describe_instances": _READS,
    "describe_spot_instance_requests": _READS,
    "terminate_instances": Rate(5, 100),
    "start_instances": Rate(2, 5),
}
_OTHER_REQUESTS = Rate(5, 50)
_INSTANCES = {
    "create_fleet": Rate(2, 1000),
    "start_instances": Rate(2, 1000),
    "stop_instances": Rate(20, 1000),
    "terminate_instances": Rate(20, 1000),
}


class RateLimiter:
    """A token bucket for each of AWS's own, scaled by the provider's `request_share`."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._buckets: dict[tuple[str, str], TokenBucket] = {}

    def rate(self, operation: str) -> Rate:
        return self._ours(_REQUESTS.get(operation, _OTHER_REQUESTS))

    def max_instances(self, operation: str) -> int:
        """Return the most instances that one call may name, which is its bucket's size."""
        return self._ours(_INSTANCES[operation]).burst

    async def take_turn(self, operation: str, instances: int) -> None:
        """Wait until the call may be sent, or raise `Throttled` if that is far off."""
        costs = [(self._bucket("requests", operation, self.rate(operation)), 1)]
        if rate := _INSTANCES.get(operation):
            costs.append((self._bucket("instances", operation, self._ours(rate)), instances))
        now = time.monotonic()
        if (wait := max(bucket.ready_at(count) for bucket, count in costs) - now) > MAX_WAIT:
            raise Throttled(f"holding back {operation} to stay inside AWS's limits", wait)
        for bucket, count in costs:
            bucket.take(now, count)
        if wait > 0:
            await asyncio.sleep(wait)

    def _ours(self, rate: Rate) -> Rate:
        burst = int(rate.burst * self._share * USED_BURST)
        return Rate(rate.per_second * self._share, max(1, burst))

    def _bucket(self, kind: str, operation: str, rate: Rate) -> TokenBucket:
        return self._buckets.setdefault((kind, operation), TokenBucket(rate.per_second, rate.burst))


@cache
def limiter_for(account_and_region: Hashable, share: float) -> RateLimiter:
    """Return the one limiter for an account and region, shared by providers and across reloads."""
    return RateLimiter(share)
