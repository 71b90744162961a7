"""Skip the weeks of a long gap between jobs, in which a schedule only repeats itself.

The replay plays one such week, moves its clock on by whole weeks, and counts that week for each.
"""

from collections.abc import Callable
from typing import NamedTuple

from hostler.core.schedules import CronTimetable
from hostler.core.spec import Spec

DAY, WEEK = 86400.0, 604800.0
ASLEEP_AFTER = 8 * DAY  # by when a forecast has given up its spares
SETTLING = 2 * DAY  # played after the skip, so that no budget is still paying for it


class Skip(NamedTuple):
    """So many weeks from `began` were not played. The week before stands for each."""

    began: float
    weeks: int

    @property
    def ended(self) -> float:
        return self.began + self.weeks * WEEK

    def correction(self, total_after: Callable[[float], float], since: float) -> float:
        """Return what the skip adds to `total_after(since)`, which is a sum over the machines."""
        began = min(max(self.began, since), self.ended)
        weekly = total_after(self.began - WEEK) - total_after(self.began)
        return weekly * (self.ended - began) / WEEK - total_after(began) + total_after(self.ended)


def repeats_weekly(spec: Spec) -> bool:
    """Whether no schedule names a month, or a day of the month."""
    timetables = (pool.warm.timetable for pool in spec.pools.values() if pool.warm.timetable)
    return all(isinstance(each, CronTimetable) and each.is_weekly for each in timetables)


def skippable(quiet_since: float, now: float, next_job_at: float) -> Skip | None:
    """Return the weeks to skip from now, once a whole week has passed with the forecast asleep."""
    weeks = int((next_job_at - SETTLING - now) // WEEK)
    return Skip(now, weeks) if weeks > 0 and now >= quiet_since + ASLEEP_AFTER + WEEK else None
