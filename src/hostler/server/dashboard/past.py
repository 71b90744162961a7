"""Turns a time range's buckets into the dashboard's charts and tables. It runs in a thread."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import ceil
from typing import Any, NamedTuple

from hostler.core.queries import ALL, Levels
from hostler.server.dashboard.ledger import BIN_GROWTH, CALLERS, MIN_WAIT, SEEN
from hostler.server.dashboard.series import Key, Sums

Buckets = Sequence[Mapping[Key, float]]

WAIT_COLUMNS = 30
MAX_ROWS = 8
_PERCENTILES = (50, 90, 95, 99)
_UNITS = ("seconds", "cost")
_ROUNDING = 0.25  # seconds of work that are not worth a row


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
            "costs": _costs(total),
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


def _costs(total: Sums) -> dict[str, Any]:
    """Return the costs by pool, repository and workflow, each as [machine-seconds, money]."""

    def figure(part: str, *whose: str) -> list[float]:
        return [max(0.0, total.get((f"{part}_{unit}", *whose), 0.0)) for unit in _UNITS]

    pools = {}
    for name in (key[1] for key in total if key[0] == "machine_seconds"):
        jobs, booting = figure("jobs", name), figure("booting", name)
        idle = _less(figure("machine", name), jobs, booting)
        pools[name] = {"jobs": jobs, "booting": booting, "idle": idle}
    whole = {part: _add(p[part] for p in pools.values()) for part in ("jobs", "booting", "idle")}
    named = [key[1:] for key in total if key[0] == "workflow_seconds"]
    workflows = {whose: figure("workflow", *whose) for whose in named}
    return {
        "total": whole,
        "pools": [
            {"name": name or "(orphans)", **parts}
            for name, parts in sorted(pools.items(), key=lambda p: _size(_add(p[1].values())))
        ],
        "repos": _rows(workflows, slice(1, 2), whole["jobs"]),
        "workflows": _rows(workflows, slice(1, 3), whole["jobs"]),
    }


def _rows(figures: dict[Key, list[float]], names: slice, jobs: list[float]) -> list[dict[str, Any]]:
    """Return the most expensive rows, then one for the rest and for jobs with no known name."""
    grouped = defaultdict(list)
    for key, figure in figures.items():
        if key[names][-1] or key[1] == CALLERS:
            grouped[" / ".join(filter(None, key[names]))].append(figure)
    ranked = sorted(
        ((name, _add(some)) for name, some in grouped.items()), key=lambda r: _size(r[1])
    )
    rows = [row for row in ranked[:MAX_ROWS] if row[1][0] > _ROUNDING]
    rest = _less(jobs, *(figure for _, figure in rows))
    if rest[0] > _ROUNDING:
        rows.append(("(other or unnamed)", rest))
    return [{"name": name, "jobs": figure} for name, figure in rows]


def _add(figures: Iterable[list[float]]) -> list[float]:
    return [sum(unit) for unit in zip([0.0, 0.0], *figures, strict=True)]


def _less(whole: list[float], *parts: list[float]) -> list[float]:
    return [max(0.0, all_ - some) for all_, some in zip(whole, _add(parts), strict=True)]


def _size(figure: list[float]) -> tuple[float, float]:
    return -figure[1], -figure[0]
