"""Drop the subpools that nothing uses, so that a pool has room for other shapes."""

from hostler.core.accounting import routing, subpools
from hostler.core.model.reasons import Reason
from hostler.core.model.records import Decision
from hostler.core.model.state import PoolState, State
from hostler.core.model.structures import Wake
from hostler.core.shapes import MENU
from hostler.core.warm import shape_demand
from hostler.core.warm.forecast import learning


def review(state: State) -> None:
    """Look at the subpools that may have become unused, and let in queues that wait for a place."""
    candidates, state.maybe_unused = state.maybe_unused, {}
    for subpool in candidates:
        if _is_wanted(state, subpool):
            continue
        if _has_runners(state, subpool):
            state.maybe_unused[subpool] = None  # their end replans nothing
            continue
        if subpool.memory.blocker:
            message = Reason.POOL_UNBLOCKED()
            state.decisions.append(Decision(state.now, "pool.served", message, subpool.spec.name))
        subpools.drop(state, subpool)
        state.timers.cancel((Wake.POOL, subpool.spec.name))
        learning.forget(state, subpool)
        shape_demand.forget(state, subpool)
        if subpool.root.deferred:
            state.due_deferred[subpool.root] = None
            state.replan_each(each for each in subpool.root.subpools.values() if each.idle)
    pools, state.due_deferred = state.due_deferred, {}
    for pool in pools:
        routing.let_in(state, pool)


def frees_a_place(state: State, pool: PoolState) -> bool:
    """Whether this step will drop a subpool of the pool. Idle ones are then planned again."""
    for subpool in pool.subpools.values():
        if not (_is_wanted(state, subpool) or _has_runners(state, subpool)):
            state.maybe_unused[subpool] = None
            return True
    return False


def _has_runners(state: State, subpool: PoolState) -> bool:
    claims = (claim for forge in state.forges.values() for claim in forge.claims.values())
    return subpool.runners > 0 or any(claim.pool == subpool.spec.name for claim in claims)


def _is_wanted(state: State, subpool: PoolState) -> bool:
    if subpool.machines or subpool.leases or subpool.pending_admission:
        return True
    queues = (
        queue for forge in state.forges.values() for queue in forge.queues_of.get(subpool, ())
    )
    if any(subpool in queue.fits for queue in queues):
        return True
    if not subpool.configured:
        return False
    warm = subpool.spec.warm.asks_for_spares and shape_demand.is_followed(state, subpool)
    return warm or subpool.shape.endswith(MENU)
