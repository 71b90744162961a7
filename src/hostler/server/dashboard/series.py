"""Time series for the charts. Each range has a fixed number of buckets, so the size is bounded."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

Key = tuple[str, ...]  # a measure, a pool, and what else the measure is split by
Sums = defaultdict[Key, float]

NOTES = "chart/"  # how the names of the stored buckets begin


class Range(NamedTuple):
    step: int  # seconds
    buckets: int


RANGES = {
    "5m": Range(2, 150),
    "1h": Range(20, 180),
    "24h": Range(480, 180),
    "7d": Range(2880, 210),
    "30d": Range(14400, 180),
}


class Series:
    def __init__(self, notes: Iterable[Mapping[str, Any]] = ()) -> None:
        self._buckets: dict[str, dict[int, Sums]] = {name: {} for name in RANGES}
        self._unsaved: set[tuple[str, int]] = set()
        self.until: float | None = None  # the end of what has been counted
        keys: dict[Key, Key] = {}  # shared, since most buckets have the same ones
        for note in notes:
            if note["range"] in RANGES and note["step"] == RANGES[note["range"]].step:
                pairs = ((tuple(key), amount) for *key, amount in note["sums"])
                sums = defaultdict(float, {keys.setdefault(k, k): amount for k, amount in pairs})
                self._buckets[note["range"]][note["number"]] = sums
                self.until = max(self.until or 0.0, note["until"])

    def count(self, end: float, rates: Mapping[Key, float], amounts: Mapping[Key, float]) -> None:
        """Add `rates` for each second since the last call, and `amounts` once, at `end`."""
        start = end if self.until is None else min(self.until, end)
        self.until = end
        for name, (step, buckets) in RANGES.items():
            last = int(end // step)
            for number in range(max(int(start // step), last - buckets + 1), last + 1):
                sums = self._bucket(name, number)
                seconds = min(end, (number + 1) * step) - max(start, number * step)
                for key, rate in rates.items():
                    sums[key] += rate * seconds
            for key, amount in amounts.items():
                sums[key] += amount

    def window(self, name: str) -> tuple[float, list[Mapping[Key, float]]]:
        """Return a range's start time and its buckets, which another thread may safely read."""
        step, buckets = RANGES[name]
        last = int((self.until or 0.0) // step)
        first, kept = last - buckets + 1, self._buckets[name]
        closed: list[Mapping[Key, float]] = [kept.get(number, {}) for number in range(first, last)]
        return first * step, [*closed, dict(kept.get(last, {}))]

    def unsaved(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the changed buckets as notes. Names repeat, so old buckets are overwritten."""
        for name, number in sorted(self._unsaved):
            self._unsaved.remove((name, number))
            (step, buckets), kept = RANGES[name], self._buckets[name]
            if number in kept:
                note = {
                    "range": name,
                    "step": step,
                    "number": number,
                    "until": self.until,
                    "sums": [(*key, amount) for key, amount in kept[number].items()],
                }
                yield f"{NOTES}{name}/{number % buckets}", note

    def _bucket(self, name: str, number: int) -> Sums:
        kept = self._buckets[name]
        if number not in kept:
            for old in [old for old in kept if old <= number - RANGES[name].buckets]:
                del kept[old]
            kept[number] = defaultdict(float)
        self._unsaved.add((name, number))
        return kept[number]
