"""Work out what held up a past wait, from the decisions that were recorded at the time."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from hostler.core.model.reasons import Reason
from hostler.core.model.records import Decision
from hostler.explain.answer import Cause
from hostler.explain.view import View
from hostler.explain.words import quote

LOOK_BACK = 86400.0  # for the decision that was in force when the wait began
MAX_POOLS = 3

_WAITING = ("pool.waiting", "pool.served")
_CAUSES = {
    Reason.POOL_AT_OWN_CAP: Cause.POOL_CAP,
    Reason.POOL_AT_PROVIDER_CAP: Cause.PROVIDER_CAP,
    Reason.POOL_AT_FORGE_CAP: Cause.FORGE_CAP,
    Reason.AT_QUOTA: Cause.SHARE_CAP,
    Reason.POOL_AT_BUDGET: Cause.BUDGET,
    Reason.POOL_AT_RATE: Cause.RATE_LIMIT,
    Reason.POOL_HALTED: Cause.PAUSED,
    Reason.POOL_MACHINES_FAIL: Cause.MACHINE_FAILS,
    Reason.MACHINES_FAIL: Cause.MACHINE_FAILS,
    Reason.MACHINES_DIE: Cause.MACHINE_FAILS,
    Reason.CANNOT_CREATE: Cause.CREATE_FAILS,
    Reason.POOL_RUNNERS_FAIL: Cause.RUNNER_FAILS,
    Reason.RUNNERS_FAIL: Cause.RUNNER_FAILS,
    Reason.MACHINES_END_EARLY: Cause.RUNNER_FAILS,
    Reason.DENIED: Cause.DENIED,
    Reason.QUEUED_OUTSIDE_FENCE: Cause.DENIED,
    Reason.QUEUED_WITHOUT_POOL: Cause.NO_POOL,
    Reason.QUEUED_WITH_REFUSED_SHAPE: Cause.SHAPE_REFUSED,
    Reason.HELD_BACK: Cause.NOT_GIVEN,
}
_NO_POOL = {
    Reason.QUEUED_WITHOUT_POOL: "no pool had its labels",
    Reason.QUEUED_OUTSIDE_FENCE: "no pool with its labels served its repository",
    Reason.QUEUED_WITH_REFUSED_SHAPE: "no pool allowed its shape",
}


class Holdup(NamedTuple):
    """What held up a wait: a clause, or nothing if none is recorded, and its cause."""

    clause: str = ""
    cause: Cause = Cause.ROOM


async def blockers_during(view: View, pools: list[str], start: float, end: float) -> list[Decision]:
    """Return the pools' recorded blockers and failures in a span of time."""
    found: list[Decision] = []
    for pool in pools[:MAX_POOLS]:
        before = await view.between(start - LOOK_BACK, start - 1e-6, _WAITING, pool, limit=1)
        found += [decision for decision in before if decision.kind == "pool.waiting"]
        during = await view.between(start, end, (*_WAITING, "problem"), pool)
        found += [d for d in during if d.kind != "problem" or d.warning]
    return found


def for_timeline(blockers: list[Decision], start: float) -> list[Decision]:
    """Return each blocker once. One from before the wait is shown at its start, without counts."""
    first: dict[tuple[str, str], Decision] = {}
    for decision in (each for each in blockers if each.kind != "pool.served"):
        message = decision.message
        if decision.at < start:
            decision = replace(decision, at=start, message=message.with_detail(""))
        words = message.summary if decision.kind == "pool.waiting" else message
        first.setdefault((decision.pool, words), decision)
    return list(first.values())


def chief(decisions: list[Decision], start: float, end: float) -> Holdup:
    """Return what was in force for longest."""
    lasted = _reasons(decisions, start, end)
    holdup, milliseconds = max(lasted.items(), key=lambda item: item[1], default=(Holdup(), 0))
    return holdup if milliseconds else Holdup()


def held_for(decisions: list[Decision], start: float, end: float) -> float:
    """Return how much of the span has a reason on record."""
    return min(end - start, _reasons(decisions, start, end).total() / 1000)


def _reasons(decisions: list[Decision], start: float, end: float) -> Counter[Holdup]:
    """Return the milliseconds for which each reason was in force.

    A reason stands until the next decision about the same pool or job. A failure explains the time
    before it, which was spent on the machine or runner that failed.
    """
    lasted: Counter[Holdup] = Counter()
    standing: dict[str, Decision] = {}
    last_word: dict[str, float] = {}

    def book(decision: Decision, first: float, last: float) -> None:
        if clause := _reason(decision):
            holdup = Holdup(clause, _CAUSES.get(decision.message.code, Cause.ROOM))
            lasted[holdup] += round(1000 * max(0.0, min(last, end) - max(first, start)))

    for decision in sorted(decisions, key=lambda decision: decision.at):
        about = decision.job or decision.pool
        if earlier := standing.pop(about, None):
            book(earlier, earlier.at, decision.at)
        elif decision.kind in ("problem", "job.held"):
            book(decision, last_word.get(about, start), decision.at)
        if decision.kind == "problem" and earlier:
            standing[about] = replace(earlier, at=decision.at)
        elif _reason(decision) and decision.kind != "problem":
            standing[about] = decision
        last_word[about] = decision.at
    for decision in standing.values():
        book(decision, decision.at, end)
    return lasted


def _reason(decision: Decision) -> str:
    if decision.kind == "job.queued":
        return _NO_POOL.get(decision.message.code, "")
    if decision.kind == "job.held":
        return "the forge did not hand it to the runners that listened for it"
    if decision.kind == "pool.waiting":
        return quote(decision.message.summary)  # without the counts of that moment
    if decision.kind in ("problem", "job.barred"):
        return quote(decision.message)
    return ""
