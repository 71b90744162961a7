"""Widen a pass from the pools that have changed to those that must be planned with them."""

from collections.abc import Iterator

from hostler.core.accounting import routing
from hostler.core.model.state import PoolState, Queue, SharedCap, State
from hostler.core.scaling import fairness


def widen(
    state: State,
    pools: dict[PoolState, None],
    matched: list[PoolState],
    due_caps: dict[SharedCap, None],
) -> list[SharedCap]:
    """Add to `pools` those whose turn at a cap is at stake, and return the caps that take part.

    `matched` are more pools that the pass will match. A pool that is matched gives up its holds and
    asks again. Alone, it would come after a later job's hold, and a match at one forge would not
    ask for its jobs at another. So it is planned, with all that have holds at any of its caps.
    """
    taking_part: dict[SharedCap, None] = {}
    frontier = [*pools, *matched]

    def add(more: list[PoolState]) -> None:
        pools.update(dict.fromkeys(more))
        frontier.extend(more)

    def include(cap: SharedCap) -> None:
        if cap not in taking_part:
            taking_part[cap] = None
            if cap.line or cap.withheld or cap.holds:
                add(fairness.contenders(state, cap, cap in due_caps))

    has_runner_cap = any(forge.spec.max_runners is not None for forge in state.forges.values())
    for cap in (*state.watched_caps, *due_caps):
        include(cap)
        if has_runner_cap:  # the match may call any of them from the line there
            add(list(cap.holds))
    seen: set[PoolState | Queue | SharedCap] = set()
    for pool in frontier:
        if pool not in seen:
            seen.add(pool)
            frontier.extend(_sharing_jobs(state, pool, seen))
            has_holds = any(pool in cap.holds for cap in pool.capped)
            for cap in pool.capped:
                include(cap)
                if has_holds and cap not in seen:
                    seen.add(cap)
                    add(list(cap.holds))
    return list(taking_part)


def _sharing_jobs(
    state: State, pool: PoolState, seen: set[PoolState | Queue | SharedCap]
) -> Iterator[PoolState]:
    """Yield the pools that a match of this one takes in, by way of queues that are not `seen`."""
    for forge in (state.forges[name] for name in pool.spec.offers):
        for queue in forge.queues_of.get(pool, ()):
            if len(queue.takers) > 1 and queue not in seen:
                seen.add(queue)
                yield from (other for other, _ in routing.open_takers(forge, queue))
