"""Groups a period's sums into rows, and rounds them so that they add up to the total."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from math import floor, fsum
from typing import Literal

from hostler.core.fences import is_listed
from hostler.core.model.spans import Part
from hostler.costs.charges import Amount, Key
from hostler.costs.question import Question, date_of
from hostler.util.text import inert_cell

Kind = Literal["jobs", "leases", "booting", "idle"]
Teams = Mapping[str, tuple[str, ...]]  # each team's patterns; the first team that matches counts

KINDS: tuple[Kind, ...] = ("jobs", "leases", "booting", "idle")
UNKNOWN, NO_TEAM = "(unknown)", "(no team)"


@dataclass(frozen=True, slots=True)
class Period:
    """What a state holds for a question."""

    sums: Sequence[tuple[Key, Amount]]
    now: float
    recorded_from: float | None  # nothing is known of earlier times
    live_machines: int


@dataclass(frozen=True, slots=True)
class Row:
    name: str
    kind: Kind
    jobs: int
    seconds: int  # of one slot
    cost: float


@dataclass(frozen=True, slots=True)
class Total:
    jobs: int
    seconds: int
    cost: float


@dataclass(frozen=True, slots=True)
class Report:
    first_day: str
    last_day: str
    by: str
    decimals: int  # of each cost
    rows: list[Row]
    total: Total
    notes: list[str] = field(default_factory=list)  # what the figures do not cover


def report(
    question: Question, period: Period, teams: Teams, redact: Callable[[str], str] = str
) -> Report:
    grouped: dict[tuple[Kind, str], Amount] = defaultdict(Amount)
    for kind, key, amount in _parts(period.sums):
        grouped[kind, redact(_name(question, kind, key, teams))].add(amount)
    order = sorted(
        grouped, key=lambda k: (KINDS.index(k[0]), -grouped[k].cost, -grouped[k].seconds, k[1])
    )
    amounts = [grouped[key] for key in order]
    whole = fsum(amount.cost for amount in amounts)
    decimals = 2 if whole >= 100 or not whole else 4 if whole >= 1 else 6
    unit = 10**decimals
    costs = _rounded([amount.cost * unit for amount in amounts])
    times = _rounded([amount.seconds for amount in amounts])
    rows = [
        Row(name, kind, amount.jobs, seconds, cost / unit)
        for (kind, name), amount, seconds, cost in zip(order, amounts, times, costs, strict=True)
    ]
    total = Total(sum(row.jobs for row in rows), sum(times), sum(costs) / unit)
    days, notes = (str(question.first), str(question.last)), list(_notes(question, period, teams))
    return Report(*days, question.by, decimals, rows, total, notes)


def as_csv(made: Report) -> str:
    """Return the rows as CSV. It has no line for the total, so that a column can be summed."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    # In many countries a spreadsheet splits at semicolons, and would run the end of `a;=cmd()`.
    quoting = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(("name", "jobs", "seconds", "cost"))
    for row in made.rows:
        cells = inert_cell(row.name), row.jobs, row.seconds, f"{row.cost:.{made.decimals}f}"
        (quoting if ";" in row.name else writer).writerow(cells)
    return text.getvalue()


def _parts(sums: Sequence[tuple[Key, Amount]]) -> Iterator[tuple[Kind, Key, Amount]]:
    """Yield the work, and then each pool's booting and idle time, which are what that leaves."""
    left: dict[str, Amount] = defaultdict(Amount)
    booting: dict[str, Amount] = defaultdict(Amount)
    for key, amount in sums:
        if key.part == Part.BOOTING:
            booting[key.pool].add(amount)
        else:
            left[key.pool].add(amount, 1 if key.part == Part.MACHINE else -1)
        if key.part in (Part.JOBS, Part.LEASES):
            yield ("jobs" if key.part == Part.JOBS else "leases"), key, amount
    for pool, rest in left.items():
        # By a forge's whole seconds, jobs may have taken more than was left.
        seconds, cost, boot = max(0.0, rest.seconds), max(0.0, rest.cost), booting[pool]
        boot = Amount(0, min(max(0.0, boot.seconds), seconds), min(max(0.0, boot.cost), cost))
        yield "booting", Key(0, Part.BOOTING, pool), boot
        yield (
            "idle",
            Key(0, Part.MACHINE, pool),
            Amount(0, seconds - boot.seconds, cost - boot.cost),
        )


def _name(question: Question, kind: Kind, key: Key, teams: Teams) -> str:
    if question.by == "pool":
        pool = key.pool or "no pool"
        return pool if kind == "jobs" else f"({kind} in {pool})"
    if kind != "jobs":
        return f"({kind})"
    if not key.repo:
        return UNKNOWN
    if question.by == "team":
        return next((team for team in teams if is_listed(key.repo, teams[team])), NO_TEAM)
    return " / ".join(getattr(key, name) or UNKNOWN for name in question.names)


def _rounded(values: Sequence[float]) -> list[int]:
    """Round each value up or down, so that the results add up to the rounded sum."""
    rounded = [floor(value) for value in values]
    by_remainder = sorted(range(len(values)), key=lambda n: rounded[n] - values[n])
    for n in by_remainder[: round(fsum(values)) - sum(rounded)]:
        rounded[n] += 1
    return rounded


def _notes(question: Question, period: Period, teams: Teams) -> Iterator[str]:
    if question.by == "team" and not teams:
        yield "The config has no [teams.NAME] table."
    if question.pool and not period.sums:
        yield "No pool of that name had a machine in this period."
    if period.recorded_from is None:
        yield "Nothing has been recorded yet."
        return
    if question.first < date_of(period.recorded_from):
        start = moment(period.recorded_from)
        yield f"The records begin at {start}, so they do not cover the whole period."
    if question.last >= date_of(period.now):
        yield f"The period is not over. It is counted until {moment(period.now)}."


def moment(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC"
