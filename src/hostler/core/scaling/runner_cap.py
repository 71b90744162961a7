"""Keep the line of pools at a forge's `max_runners`.

A step matches only the pools that have changed. When a runner is to be had, `admission.py` takes
more pools from the front of this line, one at a time, until none is left. `fairness.py` gives the
ranks.
"""

from collections.abc import Iterable
from itertools import islice

from hostler.core.model.state import ForgeState, PoolState, State
from hostler.core.warm import warm_target


def line_up(state: State, forge: ForgeState, pool: PoolState, *, can_swap: bool) -> None:
    """Put the pool in line if one more runner would serve a job that waits for it, or take it out.

    With `can_swap` that runner may be in another pool, for a job that is matched to this one.
    """
    name, cap = forge.spec.name, forge.spec.max_runners
    if cap is None:
        return
    waits = name in pool.oldest and (
        warm_target.lacks_only_runners(state, forge, pool, more=cap)
        or (not forge.runners_left and (can_swap or pool.spec.dedicates))
    )
    if waits != (pool in forge.runner_cap_line):
        state.replan(pool)
    if waits:
        forge.runner_cap_line.put(pool, pool.oldest[name])
    else:
        forge.runner_cap_line.discard(pool)


def note_contest(state: State, forge: ForgeState) -> None:
    """Have the pools with warm runners matched again, if those may have to give way or come back.

    That depends on whether the last runner is at stake, and on whether another pool waits for it.
    So it is enough to count to two.
    """
    waiting = (
        p for p in forge.runner_cap_line if warm_target.lacks_only_runners(state, forge, p, 1)
    )
    left = min(2, forge.runners_left)
    contest = left, len(list(islice(waiting, 2))) if left < 2 else 0
    if contest != forge.contest:
        forge.contest = contest
        rematch_warm(state, forge, forge.pools)


def rematch_warm(state: State, forge: ForgeState, pools: Iterable[PoolState]) -> None:
    """Have those of the pools matched again that keep warm runners."""
    if warm := [pool for pool in pools if pool.level.keep and warm_target.listens(pool.spec)]:
        state.rematch(forge, *warm)
