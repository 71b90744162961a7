"""Work out what held up a past wait, from the decisions that were recorded at the time."""

from collections import Counter
from dataclasses import replace

from hostler.core.model.reasons import Reason
from hostler.core.model.records import Decision
from hostler.explain.view import View
from hostler.explain.words import quote

LOOK_BACK = 86400.0  # for the decision that was in force when the wait began
MAX_POOLS = 3

_WAITING = ("pool.waiting", "pool.served")


async def blockers_during(view: View, pools: list[str], start: float, end: float) -> list[Decision]:
    """Return the pools' recorded blockers and failures in a span of time."""
    found: list[Decision] = []
    for pool in pools[:MAX_POOLS]:
        before = await view.between(start - LOOK_BACK, start - 1e-6, _WAITING, pool, limit=1)
        found += [decision for decision in before if decision.kind == "pool.waiting"]
        during = await view.between(start, end, (*_WAITING, "problem"), pool)
        found += [d for d in during if d.kind != "problem" or d.warning]
    return found


def chief(decisions: list[Decision], start: float, end: float) -> str:
    """Return the reason that was in force for longest, as a clause, or nothing if
    none is recorded.
    """
    lasted = _reasons(decisions, start, end)
    reason, milliseconds = max(lasted.items(), key=lambda item: item[1], default=("", 0))
    return reason if milliseconds else ""


def held_for(decisions: list[Decision], start: float, end: float) -> float:
    """Return how much of the span has a reason on record."""
    return min(end - start, _reasons(decisions, start, end).total() / 1000)


def _reasons(decisions: list[Decision], start: float, end: float) -> Counter[str]:
    """Return the milliseconds for which each reason was in force.

    A reason stands until the next decision about the same pool or job. A failure explains the time
    before it, which was spent on the machine or runner that failed.
    """
    lasted: Counter[str] = Counter()
    standing: dict[str, Decision] = {}
    last_word: dict[str, float] = {}

    def book(reason: str, first: float, last: float) -> None:
        lasted[reason] += round(1000 * max(0.0, min(last, end) - max(first, start)))

    for decision in sorted(decisions, key=lambda decision: decision.at):
        about = decision.job or decision.pool
        if earlier := standing.pop(about, None):
            book(_reason(earlier), earlier.at, decision.at)
        elif decision.kind in ("problem", "job.held"):
            book(_reason(decision), last_word.get(about, start), decision.at)
        if decision.kind == "problem" and earlier:
            standing[about] = replace(earlier, at=decision.at)
        elif _reason(decision) and decision.kind != "problem":
            standing[about] = decision
        last_word[about] = decision.at
    for decision in standing.values():
        book(_reason(decision), decision.at, end)
    del lasted[""]
    return lasted


def _reason(decision: Decision) -> str:
    if decision.kind == "job.queued":
        return (
            "no pool had its labels" if decision.message.code is Reason.QUEUED_WITHOUT_POOL else ""
        )
    if decision.kind == "job.held":
        return "the forge did not hand it to the runners that listened for it"
    if decision.kind == "pool.waiting":
        return quote(decision.message.summary)  # without the counts of that moment
    if decision.kind in ("problem", "job.barred"):
        return quote(decision.message)
    return ""
