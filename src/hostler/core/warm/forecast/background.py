"""Predict the jobs that no run announces, from the weekly pattern and from recent activity.

The arrival rate is a weighted sum of signals. Some are *seasons*, the usual rates for this time.
The others are *echoes*: each arrival adds to them, and each fades over its own time span.
"""

from bisect import bisect_left
from collections.abc import Hashable
from math import exp, expm1, inf
from operator import mul, neg
from typing import Any, NamedTuple

from hostler.core.warm.forecast.blend import Blend
from hostler.core.warm.forecast.bursts import Bursts
from hostler.core.warm.forecast.odds import HORIZONS, Prices, Tail
from hostler.core.warm.forecast.rhythm import CELLS, DAY, HOUR, Rhythm

ECHOES = (10.0, 60.0, 300.0, 1800.0, 10800.0)  # the seconds over which they fade
SEASONS = 4  # the rhythm's three rates, and the hour's scaled by how busy these days are
FIRST_GUESS = (0.1, 0.2, 0.15, 0.15, 0.02, 0.05, 0.05, 0.1, 0.1)
TREND = 3 * DAY
TOGETHER = 0.5  # jobs within so many seconds are one arrival
MIN_STEP = 10.0
MIN_RATE = 1 / (365 * DAY)
QUIET = 6 * HOUR  # with no arrival, after which it asks whether any spare can pay before the next
ASLEEP_AFTER = 8 * DAY  # with no arrival. Every time of the week has then been quiet
SAMPLES = 23  # of a long quiet. A prime, so that they fall on different times of the day


class Expected(NamedTuple):
    tails: list[Tail]  # the chances of jobs within each of `HORIZONS`
    shares: list[float]  # of the 1st, 2nd, ... of those jobs; see `run_shares`
    good_until: float


class Background:
    def __init__(self, now: float) -> None:
        self.rhythm, self.blend, self.bursts = Rhythm(), Blend(FIRST_GUESS), Bursts()
        self.echoes = [0.0] * len(ECHOES)  # as rates, at `watched`
        self.trend = [0.0, 0.0]  # lately: arrivals, and those that the rhythm expected
        self.watched = self.elevated_at = now
        self.arrived = now - DAY
        self.offset = 0.0  # of the wall clock
        self._known: dict[float, Expected] = {}  # by lead
        self._dormant: dict[float, tuple[float, bool]] = {}  # by lead: when asked, and the answer

    def arrive(self, now: float, lead: float, run: Hashable) -> None:
        """Count an arriving job. Jobs that come together are one arrival, in a burst."""
        if now - self.arrived >= TOGETHER:
            self._watch(now, to_the_end=True)
            seasons = self._seasons(now)
            self.blend.count(seasons + self.echoes, _least(seasons))
            self.bursts.begin(now, lead, self._expected(now, seasons, [lead])[0])
            # One long burst must not pass for a busy hour.
            weight = 1 / (1 + self.echoes[1] * ECHOES[1])
            self.rhythm.count(now + self.offset, weight)
            self.trend[0] += weight
            for i, span in enumerate(ECHOES):
                self.echoes[i] += 1 / span
            self.arrived = self.elevated_at = now
            self._known.clear()
        self.bursts.count(now, now, run)

    def expected(self, now: float, prices: Prices, step: float) -> Expected:
        """Return the chances of jobs. `prices` are those of the jobs that weigh most."""
        lead = prices.lead
        known = self._known.get(lead)
        if known is None or now >= known.good_until:
            self._watch(now, to_the_end=False)
            self.bursts.close(now)
            expected = self._expected(now, self._seasons(now + lead), [h * lead for h in HORIZONS])
            sizes, shares = self.bursts.tail(expected[1])
            tails = [_scaled(sizes, -expm1(-arrivals), prices.negligible) for arrivals in expected]
            faded = now + max(step, (now - self.elevated_at) / 2) - 1e-3
            good_until = min(faded, self._hour_end(now + lead) - lead - 1e-4)
            known = self._known[lead] = Expected(tails, shares, good_until)
        return Expected([[] for _ in HORIZONS], [], inf) if self._is_dormant(now, prices) else known

    def _is_dormant(self, now: float, prices: Prices) -> bool:
        """Whether no spare is worth keeping until a job comes.

        So it is after a quiet week, or if even the week's busiest time is far from worth one.
        """
        if not self.elevated_at + QUIET <= now < self.elevated_at + ASLEEP_AFTER:
            return now >= self.elevated_at + ASLEEP_AFTER
        asked_at, dormant = self._dormant.get(prices.lead, (-inf, False))
        if asked_at < self.elevated_at or (not dormant and now >= asked_at + DAY):
            peaks = self.rhythm.peaks()
            signals = [*peaks, peaks[1] * (self.trend[0] + 2) / 2, *self.echoes]
            weights = map(max, self.blend.weights, FIRST_GUESS)  # which they drift back to
            dormant = sum(map(mul, weights, signals)) * prices.worth < 0.5
            self._dormant[prices.lead] = now, dormant
        return dormant

    def jobs_within(self, now: float, seconds: float) -> float:
        """Return how many jobs are expected within so many seconds."""
        return self._expected(now, self._seasons(now), [seconds])[0] * sum(self.bursts.tails[-1])

    def is_elevated(self, now: float) -> bool:
        """Whether recent activity adds more to the rate than the weekly pattern does."""
        rhythm = sum(map(mul, self.blend.weights, self._seasons(now)))
        return self._expected(now, [], [1.0])[0] > rhythm

    def _hour_end(self, at: float) -> float:
        return ((at + self.offset + 1e-3) // HOUR + 1) * HOUR - self.offset

    def _seasons(self, at: float) -> list[float]:
        rates = self.rhythm.rates(at + self.offset + 1e-3)
        return [*rates, rates[1] * (self.trend[0] + 2) / (self.trend[1] + 2)]

    def _expected(self, now: float, seasons: list[float], within: list[float]) -> list[float]:
        """Return the arrivals expected within each of those times, if none adds an echo."""
        weights, age = self.blend.weights, now - self.watched
        rate = sum(map(mul, weights, seasons))
        expected = [rate * seconds for seconds in within]
        for weight, echo, span in zip(weights[SEASONS:], self.echoes, ECHOES, strict=True):
            if (left := weight * echo * span * exp(-age / span)) > 1e-9:
                for i, seconds in enumerate(within):
                    expected[i] -= left * expm1(-seconds / span)
        return expected

    def _watch(self, now: float, to_the_end: bool) -> None:
        """Learn from the time that has passed since the last call."""
        while self.watched < now:
            start = self.watched
            if now - start > DAY + HOUR and start >= self.elevated_at + QUIET:
                self._watch_quiet(int((now - start) / HOUR))
                continue
            end = min(start + max(MIN_STEP, start - self.elevated_at), self._hour_end(start))
            if end > now and not to_the_end:
                return
            self.watched = min(end, now)
            seconds, seasons = self.watched - start, self._seasons(start)
            signals = seasons.copy()
            for i, span in enumerate(ECHOES):
                faded = -self.echoes[i] * expm1(-seconds / span)
                signals.append(faded * span / seconds)
                self.echoes[i] -= faded
            self.blend.watch(signals, seconds, _least(seasons))
            self.rhythm.watch(start + self.offset + 1e-3, seconds)
            kept = exp(-seconds / TREND)
            self.trend = [self.trend[0] * kept, self.trend[1] * kept + seasons[1] * seconds]

    def _watch_quiet(self, hours: int) -> None:
        """Learn from a long quiet in one go, so the cost does not grow with its length."""
        start, seconds = self.watched, hours * HOUR
        self.watched += seconds
        samples = [self._seasons(start + (n + 0.5) * seconds / SAMPLES) for n in range(SAMPLES)]
        for seasons in samples:
            self.blend.watch(seasons + [0.0] * len(ECHOES), seconds / SAMPLES, _least(seasons))
        self.blend.fit()
        self.rhythm.watch_hours(start + self.offset + 1e-3, hours)
        self.echoes = [0.0] * len(ECHOES)
        kept, hourly = exp(-seconds / TREND), sum(seasons[1] for seasons in samples) / SAMPLES
        self.trend = [self.trend[0] * kept, self.trend[1] * kept + hourly * TREND * (1 - kept)]

    def _parameters(self) -> dict[str, list[Any]]:
        return {
            "arrivals": self.rhythm.arrivals,
            "seconds": self.rhythm.seconds,
            "weights": self.blend.weights,
            "products": self.blend.products,
            "hits": self.blend.hits,
            "bursts": self.bursts.seen,
            "sizes": self.bursts.tails,
            "saved": self.bursts.saved,
            "trend": self.trend,
            "echoes": self.echoes,
        }

    def dump(self) -> dict[str, Any]:
        self.blend.fit()
        return {"at": self.watched, **{name: _copy(v) for name, v in self._parameters().items()}}

    def load(self, dumped: dict[str, Any]) -> None:
        """Restore what was learned. The time since does not count as quiet, as nobody watched."""
        if len(dumped.get("arrivals", ())) > CELLS:
            dumped = _without_deleted_signals(dumped)
        lessons = {name: values for name, values in self._parameters().items() if name in dumped}
        if all(len(dumped[name]) == len(values) for name, values in lessons.items()):
            for name, values in lessons.items():
                values[:] = _copy(dumped[name])
            age = max(0.0, self.watched - dumped["at"])
            self.echoes = [
                e * exp(-age / span) for e, span in zip(self.echoes, ECHOES, strict=True)
            ]


def _without_deleted_signals(dumped: dict[str, Any]) -> dict[str, Any]:
    """Migrate what earlier releases stored.

    Their fourth signal, a rate for each ten minutes, is folded into the hour's. Their last two, the
    echoes of jobs' ends, are dropped.
    """

    def others(values: list[Any]) -> list[Any]:
        return values[:3] + values[4:-2]

    weights = others(dumped["weights"])
    weights[1] += dumped["weights"][3]
    return dumped | {
        "arrivals": dumped["arrivals"][:CELLS],
        "seconds": dumped["seconds"][:CELLS],
        "weights": weights,
        "echoes": dumped["echoes"][:-2],
        "hits": others(dumped["hits"]),
        "products": [others(row) for row in others(dumped["products"])],
    }


def _scaled(sizes: Tail, chance: float, negligible: float) -> Tail:
    length = bisect_left(sizes, -negligible / chance, key=neg) if chance else 0
    return [chance * size for size in sizes[:length]]


def _least(seasons: list[float]) -> float:
    return max(MIN_RATE, seasons[0] / 10)


def _copy(values: list[Any]) -> list[Any]:
    return [row.copy() for row in values] if isinstance(values[0], list) else values.copy()
