"""The usual warm policies, tuned in hindsight, as baselines for the forecast.

They are a fixed `min_idle`, a schedule, and gitlab-runner's scale factor. Thousands of settings are
estimated with a simple model: one uncapped pool of single-use machines, with no core. Only the best
are then replayed.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import product
from math import ceil, inf
from typing import NamedTuple

from hostler.core.spec import WarmRule
from hostler.traces.replay.settings import DAYS, Setting, Window
from hostler.traces.replay.specs import Timing
from hostler.traces.trace_file import TraceJob

HOUR, WEEK_HOURS = 3600, 168
PRICES = tuple(1.25**power for power in range(-6, 40))  # of a second of waiting


class Estimate(NamedTuple):
    idle_hours: float
    mean_wait: float
    setting: Setting


def frontier(estimates: Iterable[Estimate]) -> list[Estimate]:
    """Return the estimates that no other, and no mix of two others, beats. Cheapest first."""
    best: list[Estimate] = []
    for new in sorted(estimates, key=lambda estimate: estimate[:2]):
        if best and new.mean_wait >= best[-1].mean_wait:
            continue
        while len(best) > 1 and _is_above(best[-1], best[-2], new):
            best.pop()
        best.append(new)
    return best


def _is_above(middle: Estimate, left: Estimate, right: Estimate) -> bool:
    drop = (left.mean_wait - middle.mean_wait) * (right.idle_hours - left.idle_hours)
    return drop < (left.mean_wait - right.mean_wait) * (middle.idle_hours - left.idle_hours)


def _hour_of_week(at: float) -> int:
    return int(at // HOUR + 72) % WEEK_HOURS  # Unix time began on a Thursday


@dataclass(frozen=True)
class Estimator:
    """Estimates a setting's idle hours and mean wait without replaying it."""

    jobs: Sequence[TraceJob]  # of one pool
    timing: Timing
    since: float  # nothing earlier is scored
    max_spares: int

    @property
    def _first(self) -> int:
        return bisect_left(self.jobs, self.since, key=lambda job: job.queued_at)

    @property
    def _until(self) -> float:
        return max(job.queued_at + job.duration for job in self.jobs)

    def levels(self) -> list[int]:
        """Return the `min_idle` values to try: from 0 to the largest burst, in growing steps."""
        times = [job.queued_at for job in self.jobs]
        burst = max(i + 1 - bisect_left(times, at - self.timing.boot) for i, at in enumerate(times))
        levels, top = [0], min(burst, self.max_spares)
        while levels[-1] < top:
            levels.append(min(top, max(levels[-1] + 1, round(levels[-1] * 1.25))))
        return levels

    def waits(self, level: int) -> list[float]:
        """Return each scored job's wait. It gets the machine created `level` jobs earlier."""
        jobs, boot = self.jobs, self.timing.boot
        return [
            max(0.0, jobs[max(0, i - level)].queued_at + boot - jobs[i].queued_at)
            for i in range(self._first, len(jobs))
        ]

    def _estimate(self, setting: Setting, spare_seconds: float, saved: float) -> Estimate:
        """Build an estimate. A spare is idle for all its time but the wait that it saves."""
        wait = self.timing.boot - saved / (len(self.jobs) - self._first)
        return Estimate(max(0.0, spare_seconds - saved) / HOUR, wait, setting)

    def fixed(self, level: int) -> Estimate:
        saved = sum(self.timing.boot - wait for wait in self.waits(level))
        setting = Setting("fixed", WarmRule(level))
        return self._estimate(setting, level * (self._until - self.since), saved)

    def scheduled(self) -> list[Estimate]:
        """For each price of waiting, estimate the best window and levels in and outside it."""
        levels = self.levels()
        # For each hour of the week: its seconds, and then the wait that each level saves in it.
        table = [[0.0] * (len(levels) + 1) for _ in range(WEEK_HOURS)]
        weeks, rest = divmod(self._until - self.since, WEEK_HOURS * HOUR)
        for row in table:
            row[0] = weeks * HOUR
        until = self.since + rest
        for start in range(int(self.since // HOUR) * HOUR, ceil(until), HOUR):
            table[_hour_of_week(start)][0] += min(start + HOUR, until) - max(start, self.since)
        hours = [_hour_of_week(job.queued_at) for job in self.jobs[self._first :]]
        for column, level in enumerate(levels, start=1):
            for hour, wait in zip(hours, self.waits(level), strict=True):
                table[hour][column] += self.timing.boot - wait
        best: dict[float, tuple[float, Estimate]] = {}
        for (start, length, days), inside, outside in _windows(table):
            for price in PRICES:
                cost, level, spent, saved = _best_level(inside, levels, price)
                more_cost, base, more_spent, more_saved = _best_level(outside, levels, price)
                if level > base and cost + more_cost < best.get(price, (inf,))[0]:
                    setting = Setting(
                        "scheduled", WarmRule(base), Window(start, length, days, level)
                    )
                    estimate = self._estimate(setting, spent + more_spent, saved + more_saved)
                    best[price] = cost + more_cost, estimate
        return [estimate for _, estimate in best.values()]

    def gitlab_settings(self) -> list[Setting]:
        limits = self.levels()[:0:-1]
        limits = limits[:: ceil(len(limits) / 8)]
        return [
            Setting("gitlab", WarmRule(min_idle, idle_time, factor, limit))
            for limit in limits
            for min_idle in sorted({0, limit // 6, limit // 2})
            for factor, idle_time in product((0.25, 1.0, 4.0), (60.0, 600.0, 3600.0))
        ]

    def gitlab(self, setting: Setting) -> Estimate:
        """Estimate gitlab-runner's policy: spares in proportion to the jobs that are running."""
        rule, boot, since = setting.rule, self.timing.boot, self.since
        coming, queued = deque(self.jobs), deque[TraceJob]()
        booting, ready = deque[float](), deque[float]()  # when each is or was ready
        ends: list[float] = []
        idle = waited = 0.0
        expiry = inf
        while coming or queued or ends:
            now = min(
                coming[0].queued_at if coming else inf,
                booting[0] if booting else inf,
                ends[0] if ends else inf,
                expiry,
            )
            while coming and coming[0].queued_at <= now:
                queued.append(coming.popleft())
            while booting and booting[0] <= now:
                ready.append(booting.popleft())
            while ends and ends[0] <= now:
                heappop(ends)
            while queued and ready:
                job = queued.popleft()
                idle += max(0.0, now - max(since, ready.pop()))
                waited += now - job.queued_at if job.queued_at >= since else 0.0
                heappush(ends, now + job.duration)
            scaled = min(ceil(rule.scale_factor * len(ends)), rule.scale_factor_limit)
            surplus = len(ready) + len(booting) - len(queued) - max(rule.min_idle, scaled)
            booting.extend([now + boot] * -surplus)
            while surplus > 0 and ready and ready[0] + rule.idle_time <= now:
                idle += max(0.0, now + self.timing.delete - max(since, ready.popleft() - boot))
                surplus -= 1
            expiry = ready[0] + rule.idle_time if surplus > 0 and ready else inf
        idle += sum(max(0.0, now - max(since, at - boot)) for at in ready)
        return Estimate(idle / HOUR, waited / (len(self.jobs) - self._first), setting)


def _windows(
    table: list[list[float]],
) -> Iterator[tuple[tuple[int, int, int], list[float], list[float]]]:
    """Yield each weekly window, with the table's sums inside and outside it."""
    whole = [sum(column) for column in zip(*table, strict=True)]
    for days, start in product(DAYS, range(24)):
        inside = [0.0] * len(whole)
        for length in range(1, 25 if start == 0 and days < 7 else 24):
            rows = table[(start + length - 1) % 24 : days * 24 : 24]
            inside = [sum(column) for column in zip(inside, *rows, strict=True)]
            yield (start, length, days), inside, [a - b for a, b in zip(whole, inside, strict=True)]


def _best_level(
    sums: list[float], levels: list[int], price: float
) -> tuple[float, int, float, float]:
    """Return the cheapest level as (net cost, level, seconds of spares, wait saved)."""
    seconds, *savings = sums
    return min(
        (level * seconds - (1 + price) * saved, level, level * seconds, saved)
        for level, saved in zip(levels, savings, strict=True)
    )
