"""`Question`: what a report is asked for, on the command line or through the API."""

import re
from calendar import monthrange
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime

from hostler.errors import Refused

GROUPS = ("repo", "workflow", "job", "pool", "team")
EPOCH = date(1970, 1, 1)


@dataclass(frozen=True, slots=True)
class Question:
    first: date
    last: date  # included
    by: str = "repo"
    pool: str = ""  # empty for all of them

    @classmethod
    def of(cls, words: Mapping[str, str], now: float, mark: str = "") -> "Question":
        """Read `from`, `to`, `month`, `by` and `pool`. `mark` goes before their names in errors.

        Without `to` the period ends today, and without `from` it begins with the month of its end.
        """
        since, until, month = (words.get(key, "").strip() for key in ("from", "to", "month"))
        if month and (since or until):
            raise Refused(f"{mark}month: cannot go with {mark}from or {mark}to")
        if month:
            first = _date(f"{month}-01", f"{mark}month: give a month, such as 2026-01")
            last = first.replace(day=monthrange(first.year, first.month)[1])
        else:
            example = "give a date, such as 2026-01-31"
            last = _date(until, f"{mark}to: {example}") if until else date_of(now)
            first = _date(since, f"{mark}from: {example}") if since else last.replace(day=1)
        if first > last:
            raise Refused(f"{mark}from: {first} is after the period's last day, {last}")
        if (by := words.get("by") or "repo") not in GROUPS:
            raise Refused(f"{mark}by: give one of {', '.join(GROUPS)}")
        return cls(first, last, by, words.get("pool", ""))

    @property
    def days(self) -> range:
        """The period, in days since 1970."""
        return range((self.first - EPOCH).days, (self.last - EPOCH).days + 1)

    @property
    def names(self) -> tuple[str, ...]:
        """Those of a job's names that tell its row."""
        finer = {"pool": (), "workflow": ("repo", "workflow"), "job": ("repo", "workflow", "job")}
        return finer.get(self.by, ("repo",))


def date_of(at: float) -> date:
    return datetime.fromtimestamp(at, UTC).date()


def _date(text: str, advice: str) -> date:
    try:
        if re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", text):
            return date.fromisoformat(text)
    except ValueError:
        pass
    raise Refused(advice)
