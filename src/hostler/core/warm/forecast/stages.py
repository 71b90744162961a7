"""Predict which jobs follow which: a run is expected to go on as others did from the same stage."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from math import floor, inf
from sys import maxsize

from hostler.core.warm.forecast.odds import HORIZONS, Chances, Prices, mean

EXAMPLES_KEPT = 120  # for each key
ENOUGH = 8  # examples, for a key to be used before a coarser one
MIN_EXAMPLES = 2
SLACK = 0.3
RECENT = 40  # the examples that decide which clock to go by
CLOSE_WATCH = 30.0  # the most jobs expected, times their price, times the steps between looks
IMMINENT = 0.5  # the chance of jobs just beyond a lead, at which it looks at every step
MOST_FROM_ONE = 32  # jobs, on the word of one example. Or twice what the next largest had
DOUBT = 1.5  # the weight of "nothing follows", whatever the examples say
# By age: a workflow changes slowly, and the state of its caches and queues quickly.
WEIGHTS = tuple(0.5 ** (age / 60) + 0.5 ** (age / 8) for age in range(EXAMPLES_KEPT))

# One example, as a plain tuple for speed: how long its stage lasted, its weight, how soon its next
# job for the pool came, the times of all those jobs, when it began, and how many had come by then.
Row = tuple[float, float, float, Sequence[float], float, int]


@dataclass(slots=True, eq=False)
class Stage:
    """A stretch of one run in which it queued nothing. Its first key describes it best."""

    keys: tuple[Hashable, ...]
    began: float
    arrivals: dict[str, list[float]]  # all of its run's, by pool
    started: float | None = None  # when the last of its jobs did
    ended: float | None = None  # infinite if its run went no further

    def later_jobs(self, pool: str) -> int:
        """Count the jobs that its run went on to queue for the pool."""
        times = self.arrivals.get(pool, ())
        return len(times) - bisect_right(times, self.began)


class Examples:
    """The recent stages of all runs, by key."""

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
        """Return other runs' stages that are like this one, the newest first."""
        best: list[Stage] = []
        for key in stage.keys:
            stages = self.by_key.get(key, [])
            if len(stages) > len(best):
                best = stages
            if len(best) > ENOUGH:
                break
        others = [other for other in reversed(best) if other.arrivals is not stage.arrivals]
        return others[:EXAMPLES_KEPT] if len(others) >= MIN_EXAMPLES else []


def _follows_start(examples: Sequence[Stage], lead: float) -> bool:
    """Whether recent examples are timed as well from their jobs' start as from their queueing."""
    ends = [(e, e.ended) for e in examples[:RECENT] if e.ended is not None and e.ended < inf]
    from_start = [ended - e.started for e, ended in ends if e.started is not None]
    if len(from_start) < MIN_EXAMPLES:
        return False
    unstarted = lead * (len(ends) - len(from_start))
    from_queue = [ended - e.began for e, ended in ends]
    return _scatter(from_start, lead) + unstarted <= _scatter(from_queue, lead)


def _scatter(lengths: list[float], lead: float) -> float:
    """Return how far the lengths are from their median.

    Any miss beyond a lead counts as one lead.
    """
    middle = sorted(lengths)[len(lengths) // 2]
    return sum([min(lead, abs(length - middle)) for length in lengths])


@dataclass(slots=True)
class Outlook:
    """What one run may queue for one pool, from the examples of its stage."""

    began: float
    rows: list[Row]
    chances: list[Chances] = field(default_factory=list)  # for each horizon; none if all is quiet
    good_until: float = -inf
    most: int = maxsize  # jobs that any example counts for

    @classmethod
    def of(
        cls, stage: Stage, examples: Sequence[Stage], pool: str, lead: float, now: float
    ) -> Outlook:
        follows_start = _follows_start(examples, lead)
        started = stage.started if follows_start else None
        rows: list[Row] = []
        for example, weight in zip(examples, WEIGHTS, strict=False):
            began, ended = example.began, now if example.ended is None else example.ended
            if started is not None:
                if example.started is None:
                    continue
                began = example.started
            elif follows_start and example.started is not None:
                ended = example.started  # from then on it was ahead of this run
            times = example.arrivals.get(pool, ())
            before = bisect_right(times, began)
            first = times[before] - began if before < len(times) else inf
            # The fewer the examples, the likelier this run is to be slower than them all.
            lasted = (ended - began) * (1 + SLACK / len(examples)) + SLACK * lead / len(examples)
            rows.append((lasted, weight, first, times, began, before))
        sizes = sorted([0, 0, *[len(row[3]) - row[5] for row in rows]])
        most = max(MOST_FROM_ONE, 2 * sizes[-2])
        return cls(stage.began if started is None else started, rows, most=most)

    def refresh(self, now: float, prices: Prices, step: float) -> None:
        """Work out the chances for now, and until when they hold."""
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
        for portion in HORIZONS:
            reach = age + portion * lead
            counts: Chances = {}
            for _, weight, first, times, began, before in near:
                if first <= reach:
                    count = min(self.most, bisect_right(times, began + reach) - before)
                    counts[count] = counts.get(count, 0.0) + weight
            self.chances.append(_simplified(counts, weights, prices.negligible))
        # Where little is at stake, a stale answer costs little.
        stake = mean(self.chances[-1]) * prices.wait
        gap = next((steps * step for steps in (12, 6, 3) if steps * stake < CLOSE_WATCH), step)
        if self.chances[1][0] - self.chances[-1][0] >= IMMINENT:
            gap = step
        self.good_until = (floor(now / gap + 1e-3) + 1) * gap  # so that runs share one forecast


def _simplified(counts: Chances, weights: float, negligible: float) -> Chances:
    """Merge rare counts into the next lower one, since each count costs time in every sum."""
    chances: Chances = {}
    carried = 0.0
    for count in sorted(counts, reverse=True):
        carried += counts[count] / weights
        if count and carried >= 5 * negligible:
            chances[count], carried = carried, 0.0
    chances[0] = 1.0 - sum(chances.values(), 0.0)
    return chances
