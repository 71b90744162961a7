"""Which jobs follow which: a run is expected to go on as others did from the same stage."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from math import inf

from hostler.core.forecast.odds import HORIZONS, Chances, Prices, mean

EXAMPLES_KEPT = 120  # for each key
ENOUGH = 8  # examples, for a key to be used before a coarser one
FEWEST = 2
CLOSE_WATCH = 20.0  # jobs expected, times their price, from which a run is looked at every step
DOUBT = 0.5  # the weight of "nothing follows", whatever the examples say
# By age: a workflow changes slowly, and the state of its caches and queues quickly.
WEIGHTS = tuple(0.5 ** (age / 60) + 0.5 ** (age / 8) for age in range(EXAMPLES_KEPT))


@dataclass(slots=True, eq=False)
class Stage:
    """A stretch of one run in which it queued nothing. The first key describes it best."""

    keys: tuple[Hashable, ...]
    began: float
    arrivals: dict[str, list[float]]  # all of its run's, by pool
    ended: float | None = None  # infinite if its run went no further


class Examples:
    def __init__(self) -> None:
        self.by_key: dict[Hashable, list[Stage]] = {}

    def add(self, stage: Stage) -> None:
        for key in stage.keys:
            stages = self.by_key.setdefault(key, [])
            stages.append(stage)
            del stages[: -EXAMPLES_KEPT - 1]

    def remove(self, stage: Stage) -> None:
        for key in stage.keys:
            stages = self.by_key.get(key, [])
            if stage in stages:
                stages.remove(stage)
                if not stages:
                    del self.by_key[key]

    def like(self, stage: Stage) -> list[Stage]:
        """Those of other runs, newest first."""
        best: list[Stage] = []
        for key in stage.keys:
            stages = self.by_key.get(key, [])
            if len(stages) > len(best):
                best = stages
            if len(best) > ENOUGH:
                break
        others = [other for other in reversed(best) if other.arrivals is not stage.arrivals]
        return others[:EXAMPLES_KEPT] if len(others) >= FEWEST else []


@dataclass(slots=True)
class Outlook:
    """What one run may queue for one pool, from the examples of its stage."""

    began: float
    # For each example: how long its stage lasted, its weight, and how long after that began its
    # first job for the pool came; then those jobs' times, and how many had come before.
    rows: list[tuple[float, float, float, Sequence[float], float, int]]
    chances: list[Chances] = field(default_factory=list)  # for each horizon; none if all is quiet
    good_until: float = -inf

    @classmethod
    def of(cls, stage: Stage, examples: Sequence[Stage], pool: str, now: float) -> Outlook:
        rows = []
        for example, weight in zip(examples, WEIGHTS, strict=False):
            began, times = example.began, example.arrivals.get(pool, ())
            before = bisect_right(times, began)
            first = times[before] - began if before < len(times) else inf
            lasted = (now if example.ended is None else example.ended) - began
            rows.append((lasted, weight, first, times, began, before))
        return cls(stage.began, rows)

    def refresh(self, now: float, prices: Prices, step: float) -> None:
        age, lead = now - self.began, prices.lead
        # An example that had moved on by this age no longer says anything.
        self.rows = rows = [row for row in self.rows if row[0] >= age]
        reach = age + HORIZONS[-1] * lead
        near = [row for row in rows if row[2] <= reach]
        self.chances = []
        if not near:
            self.good_until = now + min((row[2] for row in rows), default=inf) - reach
            return
        weights = DOUBT + sum([row[1] for row in rows])
        for share in HORIZONS:
            reach = age + share * lead
            counts: Chances = {}
            for _, weight, first, times, began, before in near:
                if first <= reach:
                    count = bisect_right(times, began + reach) - before
                    counts[count] = counts.get(count, 0.0) + weight
            self.chances.append(_simplified(counts, weights, prices.negligible))
        # Where little is at stake, a stale answer costs little.
        stake = mean(self.chances[-1]) * prices.wait
        self.good_until = now + min(lead, step * max(1.0, CLOSE_WATCH / max(stake, 1e-9)))


def _simplified(counts: Chances, weights: float, negligible: float) -> Chances:
    """Rare counts are merged into the next lower, since each costs time in every sum."""
    chances: Chances = {}
    carried = 0.0
    for count in sorted(counts, reverse=True):
        carried += counts[count] / weights
        if count and carried >= 5 * negligible:
            chances[count], carried = carried, 0.0
    chances[0] = 1 - sum(chances.values())
    return chances
