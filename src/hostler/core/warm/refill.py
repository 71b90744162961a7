"""Let a job start before the spare that it took is replaced, where both need one Docker engine.

The new machine and the job's container would slow each other. A second job ends the pause, since
more may follow.
"""

from hostler.core.model.state import PoolState, State
from hostler.core.model.structures import Wake
from hostler.core.warm.next_stage import HEAD_START


def job_placed(state: State, pool: PoolState) -> None:
    if pool.spec.shares_engine:
        is_alone = state.now >= pool.job_placed_at + HEAD_START
        pool.job_placed_at, pool.pauses_refill = state.now, is_alone


def target(state: State, pool: PoolState) -> int:
    """Return the spare slots for which machines may be made now."""
    ends = pool.job_placed_at + HEAD_START
    paused = pool.pauses_refill and pool.level.create
    return 0 if paused and state.wait_until(ends, Wake.POOL, pool.spec.name) else pool.level.create
