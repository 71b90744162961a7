"""Turns a time range's buckets into the dashboard's charts. It runs in a thread."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import ceil
from typing import Any, NamedTuple

from hostler.core.queries import ALL, Levels
from hostler.server.dashboard.series import Key, Sums
from hostler.server.dashboard.tally import BIN_GROWTH, MIN_WAIT, SEEN

Buckets = Sequence[Mapping[Key, float]]

WAIT_COLUMNS = 30
_PERCENTILES = (50, 90, 95, 99)


class _Settled(NamedTuple):
    """The sums of every column but the last. They change only when the range moves on."""

    start: float
    pool: str
    waits: list[dict[str, Any]]
    total: Sums


class Charts:
    def __init__(self) -> None:
        self._settled: dict[str, _Settled] = {}  # the latest of each range

    def figures(self, span: str, start: float, buckets: Buckets, pool: str) -> dict[str, Any]:
        width = len(buckets) // WAIT_COLUMNS
        *earlier, latest = (buckets[at : at + width] for at in range(0, len(buckets), width))
        settled = self._settled.get(span)
        if settled is None or (settled.start, settled.pool) != (start, pool):
            columns = [_sum(column, pool) for column in earlier]
            settled = _Settled(start, pool, list(map(_waits, columns)), _sum(columns, pool))
            self._settled[span] = settled
        last = _sum(latest, pool)
        total = _sum((settled.total, last), pool)
        waits = {"parts": _split(total, "waited"), "columns": [*settled.waits, _waits(last)]}
        return {
            "levels": {name: _means(buckets, (name, pool)) for name in vars(Levels())},
            "waits": _waits(total) | waits,
        }


def _sum(buckets: Iterable[Mapping[Key, float]], pool: str) -> Sums:
    total: Sums = defaultdict(float)
    for bucket in buckets:
        for key, amount in bucket.items():
            if pool == ALL or key[1] == pool:
                total[key] += amount
    return total


def _means(buckets: Buckets, key: Key) -> list[float | None]:
    """Return a level's mean in each bucket, or None where hostler was not running."""
    return [round(b.get(key, 0.0) / b[SEEN], 2) if b.get(SEEN) else None for b in buckets]


def _split(sums: Sums, measure: str) -> dict[str, float]:
    found: dict[str, float] = defaultdict(float)
    for key, amount in sums.items():
        if key[0] == measure:
            found[key[2]] += amount
    return found


def _waits(sums: Sums) -> dict[str, Any]:
    """Return the count and the percentiles of waits, from their histogram."""
    bins = sorted((int(number), count) for number, count in _split(sums, "waits").items())
    jobs = round(sum(count for _, count in bins))
    found: dict[str, Any] = {"count": jobs}
    for percentile in _PERCENTILES:
        left, wait = float(ceil(jobs * percentile / 100)), None
        for number, count in bins:
            wait, left = round(MIN_WAIT * BIN_GROWTH**number, 2), left - count
            if left <= 0:
                break
        found[f"p{percentile}"] = wait
    return found
