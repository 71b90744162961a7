"""Track what a pool and its subpools have spent today, by the UTC day, against `daily_budget`."""

from math import inf

from hostler.core.accounting import backoff
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.reasons import Reason
from hostler.core.model.state import PoolState, State
from hostler.core.model.structures import Wake

DAY = 86400.0
WARM_SHARE = 0.8  # of the budget; the rest is kept for jobs


def spent(state: State, pool: PoolState) -> float:
    """Return the pool's spending since midnight, with what its machines have cost since the last
    booking.
    """
    pool = pool.root
    memo = state.memos.get(f"spent/{pool.spec.name}")
    amount, at = memo.value if memo else (0.0, state.now)
    midnight = _midnight(state)
    if at < midnight:
        amount, at = 0.0, midnight
    return float(amount + pool.hourly_cost * (state.now - at) / 3600)


def accrue(state: State, pool: PoolState, extra: float = 0.0) -> None:
    """Book the spending so far. Call it before the pool's hourly cost changes."""
    if pool.spec.daily_budget < inf:
        state.keep(f"spent/{pool.root.spec.name}", [spent(state, pool) + extra, state.now])


def change_hourly_cost(state: State, pool: PoolState, by: float) -> None:
    accrue(state, pool)
    total = pool.root.hourly_cost + by
    pool.root.hourly_cost = total if total > 1e-9 else 0.0
    if pool.shape and pool.spec.daily_budget < inf:
        state.replan(pool.root)  # which keeps the timers for all its shapes


def exceeds(state: State, pool: PoolState, portion: float = 1.0) -> bool:
    """Whether the pool has spent this portion of its budget."""
    budget = pool.spec.daily_budget
    return budget < inf and spent(state, pool) >= budget * portion - 1e-6


def review(state: State, pool: PoolState) -> None:
    """Report a budget that is nearly or fully spent, and wake the pool when it next gets there."""
    pool = pool.root
    name, budget = pool.spec.name, pool.spec.daily_budget
    if f"spent/{name}" not in state.memos:  # a new budget counts the machines that there are
        accrue(state, pool)
    tomorrow = _midnight(state) + DAY
    if exceeds(state, pool, WARM_SHARE):
        stopped = "new machines" if exceeds(state, pool) else "warm capacity"
        message = Reason.BUDGET_LOW(pool=name, budget=budget, stopped=stopped)
        known = state.problems.get(ProblemKind.BUDGET(name))
        if pool.subpools and (known is None or known.message != message):
            state.replan_each(pool.with_subpools)
        problem = backoff.report(state, ProblemKind.BUDGET(name), message, name)
        backoff.cut_short(state, problem, tomorrow)  # the clock may have stepped
        backoff.pause(state, problem, tomorrow)
    else:
        backoff.clear(state, ProblemKind.BUDGET(name))
    if pool.hourly_cost > 0:
        for portion in (WARM_SHARE, 1.0):
            left = budget * portion - spent(state, pool)
            state.wait_until(state.now + left / pool.hourly_cost * 3600 + 1e-3, Wake.POOL, name)


def _midnight(state: State) -> float:
    return (state.now + state.wall_offset + 1e-3) // DAY * DAY - state.wall_offset
