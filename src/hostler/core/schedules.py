"""Warm schedules. A cron period is a set of minutes on a zone's wall clock, and not a trigger."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, tzinfo

from cronsim import CronSim, CronSimError
from cronsim.cronsim import Field

from hostler.core.spec import WarmRule

_FIELDS = (
    (Field.MINUTE, range(60), "the minute must be 0-59"),
    (Field.HOUR, range(24), "the hour must be 0-23"),
    (Field.DAY, range(1, 32), "the day must be 1-31"),
    (Field.MONTH, range(1, 13), "the month must be 1-12 or jan-dec"),
    (Field.DOW, range(7), "the weekday must be 0-7 or mon-sun"),
)
_SPAN = re.compile(r"(\w+)-(\w+)(?:/([1-9]\d*))?")
_QUARTER = 15  # in minutes; every zone's offset, and each change of it, falls on one
_LOOK_AHEAD = 24 * 60


def _unwrap(term: str, kind: Field, cycle: range) -> str:
    """Spell out a range that wraps, such as 22-6 or MON-SUN, which cronsim would refuse."""
    if not (span := _SPAN.fullmatch(term)):
        return term
    first, last = kind.int(span[1]), kind.int(span[2])
    if first <= last:
        return term
    values = [*range(first, cycle.stop), *range(cycle.start, last + 1)]
    return ",".join(map(str, values[:: int(span[3] or 1)]))


@dataclass(frozen=True, slots=True)
class Period:
    """One cron expression, as the set of local minutes that it matches."""

    text: str
    cron: CronSim = field(compare=False, repr=False)

    @classmethod
    def parse(cls, text: str) -> "Period":
        """Read a cron expression, or raise a `ValueError` that names the bad field."""
        words = re.sub(r",\s+", ",", text).split()
        if len(words) != len(_FIELDS):
            raise ValueError(f"needs 5 fields (minute hour day month weekday), not {len(words)}")
        plain = []
        for word, (kind, cycle, rule) in zip(words, _FIELDS, strict=True):
            try:
                plain.append(",".join(_unwrap(t, kind, cycle) for t in word.upper().split(",")))
                kind.parse(plain[-1])
            except (CronSimError, ValueError, TypeError, AssertionError):
                raise ValueError(f'{rule}, not "{word}"') from None
        try:
            return cls(" ".join(words), CronSim(" ".join(plain), datetime.min))  # noqa: DTZ901
        except CronSimError:
            raise ValueError(f'month "{words[3]}" has no day "{words[2]}"') from None

    def __contains__(self, local: datetime) -> bool:
        cron = self.cron
        return (
            local.hour in cron.hours
            and local.minute in cron.minutes
            and local.month in cron.months
            and cron.match_day(local.date())
        )

    def edges(self) -> set[int]:
        """Return the minutes of an hour at which the period can begin or end."""
        minutes = self.cron.minutes
        return {0} | {m for m in range(1, 60) if (m in minutes) != (m - 1 in minutes)}


@dataclass(frozen=True, slots=True)
class Schedule:
    """A warm rule, with the periods in which it applies."""

    periods: tuple[Period, ...]
    zone: tzinfo
    rule: WarmRule

    def covers(self, wall: float) -> bool:
        local = datetime.fromtimestamp(wall, self.zone)
        return any(local in period for period in self.periods)


class CronTimetable:
    """A pool's schedules. The last one that covers a minute gives the whole rule.

    Time is only ever converted from Unix to local, which has one answer even when clocks change.
    """

    def __init__(self, schedules: Sequence[Schedule]) -> None:
        self.schedules = tuple(schedules)
        self._edges = {e % _QUARTER for s in schedules for p in s.periods for e in p.edges()}
        self._known: tuple[float, float, WarmRule | None] = (0.0, 0.0, None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CronTimetable) and self.schedules == other.schedules

    def __hash__(self) -> int:
        return hash(self.schedules)

    @property
    def is_weekly(self) -> bool:
        """Whether every week is the same, on the schedules' own clocks."""
        periods = (period for schedule in self.schedules for period in schedule.periods)
        return all(period.text.split()[2:4] == ["*", "*"] for period in periods)

    def rule_at(self, wall: float) -> tuple[WarmRule | None, float]:
        """Return the rule in force, if any, and when it next changes, within a day."""
        since, until, rule = self._known
        if not since <= wall < until:
            minute = int(wall // 60)
            rule = self._rule(minute)
            horizon = minute + _LOOK_AHEAD
            edges = (m for m in range(minute + 1, horizon) if m % _QUARTER in self._edges)
            until = 60.0 * next((m for m in edges if self._rule(m) is not rule), horizon)
            self._known = (60.0 * minute, until, rule)
        return rule, until

    def _rule(self, minute: int) -> WarmRule | None:
        return next((s.rule for s in reversed(self.schedules) if s.covers(60.0 * minute)), None)
