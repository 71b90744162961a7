"""Keep each pool's *backlog*: the queued jobs that fit it, and that have no runner or lease.

The count is kept once, in the jobs' queue. A pool only lists its queues that have such jobs, so one
more job in a queue costs the same however many pools fit it.
"""

from hostler.core.model.state import ForgeState, PoolState, Queue, State


def at(pool: PoolState, forge: str) -> int:
    """Count the pool's backlog at one forge."""
    return sum(queue.unmatched for queue in pool.backlog.get(forge, ()))


def total(pool: PoolState) -> int:
    return sum(queue.unmatched for queues in pool.backlog.values() for queue in queues)


def record(state: State, forge: ForgeState, queue: Queue, unmatched: int) -> None:
    """Set the queue's count, and replan the pools whose backlog at the forge begins or ends."""
    name, before, queue.unmatched = forge.spec.name, queue.unmatched, unmatched
    if unmatched and not before:
        for pool in queue.fits:
            if name not in pool.backlog:
                pool.backlog[name] = {}
                state.replan(pool)
            pool.backlog[name][queue] = None
    elif before and not unmatched:
        for pool in queue.fits:
            del pool.backlog[name][queue]
            if not pool.backlog[name]:
                del pool.backlog[name]
                state.replan(pool)
