"""Expect the next run of a scheduled workflow: a day or a week on, or after its usual interval.

A workflow counts as scheduled from its first run if the forge says so, and otherwise once it has
been on time twice in a row.
"""

from itertools import pairwise
from typing import NamedTuple

from hostler.core.warm.forecast.rhythm import DAY, WEEK
from hostler.core.warm.forecast.stages import Outlook, Row

STARTS_KEPT = 16
INTERVALS = 8
INTERVAL_WEIGHT = 3.0  # beside the `DOUBT` of an outlook
PERIODS = ((DAY, 3.0), (WEEK, 1.5))  # each with its weight
PUNCTUAL = 60.0  # or a twentieth of the interval, if that is less
PROOF = 2  # runs on time


class Start(NamedTuple):
    at: float
    arrivals: dict[str, list[float]]  # all of its run's, by pool


class Recurrence:
    """The latest starts of one workflow."""

    def __init__(self, is_scheduled: bool) -> None:
        self.is_scheduled = is_scheduled
        self.title = ""  # of its latest run
        self.starts: list[Start] = []
        self._on_time = 0
        self._outlooks: dict[tuple[str, float], Outlook] = {}

    @property
    def is_expected(self) -> bool:
        return bool(self.starts) and (self.is_scheduled or self._on_time >= PROOF)

    def add(self, title: str, start: Start) -> bool:
        """Note a run's start, and return whether it was expected then."""
        gap = start.at - self.starts[-1].at if self.starts else 0.0
        on_time = any(abs(gap - due) < min(PUNCTUAL, gap / 20) for due, _, _ in self._next())
        was_expected = on_time and self.is_expected
        self._on_time = self._on_time + 1 if on_time else 0
        self.title, self.starts, self._outlooks = title, [*self.starts, start][-STARTS_KEPT:], {}
        return was_expected

    def pool_joined(self) -> None:
        """Note that one of these runs has queued its first job for a pool."""
        self._outlooks = {}

    def remove(self, arrivals: dict[str, list[float]]) -> None:
        """Forget the run that has these arrivals."""
        self.starts = [start for start in self.starts if start.arrivals is not arrivals]
        self._outlooks = {}

    def _next(self) -> list[tuple[float, float, Start]]:
        """Return how long after the latest start the next may be, with a weight and an example."""
        starts = self.starts
        found = [(b.at - a.at, INTERVAL_WEIGHT, b) for a, b in pairwise(starts[-INTERVALS - 1 :])]
        for period, weight in PERIODS:
            gaps = ((start.at + period - starts[-1].at, weight, start) for start in starts)
            found += [gap for gap in gaps if gap[0] > 2 * PUNCTUAL][:1]
        return found

    def outlook(self, pool: str, lead: float, now: float) -> Outlook:
        if not self.is_expected:
            return Outlook(now, [])
        if (pool, lead) not in self._outlooks:
            rows: list[Row] = []
            for gap, weight, start in self._next():
                if times := start.arrivals.get(pool):
                    began = start.at - gap
                    rows.append((gap + PUNCTUAL, weight, times[0] - began, times, began, 0))
            self._outlooks[pool, lead] = Outlook(self.starts[-1].at, rows)
        return self._outlooks[pool, lead]

    def jobs_so_far(self, pool: str) -> int:
        return 0

    def reason(self, often: str, jobs: str) -> str:
        return f"the schedule that began run {self.title} {often} queues {jobs} about now"
