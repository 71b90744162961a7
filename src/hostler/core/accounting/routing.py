"""Say which pools fit a job, and which of their subpools its queue is served by.

A shape beyond `max_in_use` is *deferred* until a subpool is dropped. So that one is, later jobs of
the shapes in use are deferred behind it.
"""

from collections.abc import Sequence
from itertools import islice

from hostler.core import fences
from hostler.core.accounting import backlog, memory_floors, subpools
from hostler.core.model.records import Job
from hostler.core.model.state import ForgeState, PoolState, Queue, State, Target
from hostler.core.shapes import MENU
from hostler.core.spec import Labels

MAX_LOOKAHEAD = 100  # jobs at the front of a queue, for one that needs more memory


def declaring(forge: ForgeState, labels: Labels) -> frozenset[int]:
    """Return the positions in `forge.declared` of the pools that have all these labels."""
    if not labels:
        return frozenset(range(len(forge.declared)))
    rarest, *others = sorted((forge.with_label.get(label, set()) for label in labels), key=len)
    return frozenset(rarest.intersection(*others))


def offering(state: State, forge: ForgeState, labels: Labels) -> tuple[PoolState, ...]:
    """Return the pools that have these labels or allow their shape, for whatever repository."""
    name = forge.spec.name
    found = tuple(forge.declared[position] for position in sorted(declaring(forge, labels)))
    if found or not forge.shaped:
        return found
    return tuple(pool for pool in forge.shaped if subpools.refusal(state, pool, name, labels) == "")


def fitting(state: State, forge: ForgeState, job: Job) -> tuple[PoolState, ...]:
    """Return the pools that offer the job's labels, and may serve its repository."""
    pools = offering(state, forge, job.labels)
    if not forge.fenced:
        return pools
    return tuple(pool for pool in pools if fences.serves(pool.spec, job.forge, job.repo))


def serving(state: State, forge: ForgeState, job: Job) -> tuple[PoolState, ...]:
    """Return the pools that fit the job, unless the forge's lists shut its repository out."""
    return () if fences.refusal(forge.spec, job.repo) else fitting(state, forge, job)


def target(forge: ForgeState, pool: PoolState, repo: str) -> Target:
    """Return where a runner for this repository would serve: its pool, and its fence if any."""
    return pool, repo if forge.spec.name in pool.spec.fenced else ""


def floor_of(queue: Queue) -> float:
    """Return the memory that the queue's next runners need, if a job at its front has outgrown its.

    The forge may give any of them that job, so all of them must be large enough.
    """
    if not queue.grown:
        return 0.0
    return max(job.ram for job in islice(queue.jobs, queue.front))


def route(state: State, forge: ForgeState, queue: Queue) -> None:
    """Give a queue that has jobs the pools and subpools in which to open its leases.

    Runners that were started for it elsewhere still count, since the forge will give them its jobs.
    """
    job, before = queue.jobs.at(0), queue.fits
    pools = fitting(state, forge, job)
    pools = tuple(pool for pool in pools if pool.root.spec.name not in job.tried_in) or pools
    slots = (pool.spec.max_machines * pool.spec.slots for pool in pools)
    queue.front = min(max((1, *slots)), MAX_LOOKAHEAD)
    queue.ram = floor_of(queue)
    grown = {pool: memory_floors.allowed(state, pool, job.labels, queue.ram) for pool in pools}
    fits, lacking = [], []
    for pool in [pool for pool in pools if grown[pool]] or pools:
        if not grown[pool] and job.labels <= pool.spec.offers[job.forge]:
            fits.append(pool)
        elif subpool := _subpool(state, pool, queue, subpools.key_of(job.labels, grown[pool])):
            fits.append(subpool)
        else:
            lacking.append(pool)
    if tuple(fits) != before:
        backlog.record(state, forge, queue, 0)
    queue.fits, queue.shares_a_cap = tuple(fits), any(pool.shares_a_cap for pool in fits)
    _defer(state, forge, queue, lacking, was_blocked=not before)
    state.maybe_unused.update({pool: None for pool in before if pool.shape and pool not in fits})
    queue.targets = tuple(target(forge, pool, job.repo) for pool in fits)
    queue.set_takers(dict.fromkeys(queue.targets + queue.takers))
    for pool in fits:
        forge.queues_of.setdefault(pool, {})[queue] = None
    state.rematch(forge, *before)
    rematch(state, forge, queue)


def open_takers(forge: ForgeState, queue: Queue) -> Sequence[Target]:
    """Return the queue's takers, less pools that are full and need their runners for other jobs."""
    if len(queue.takers) < 2:
        return queue.takers
    pools = queue.positions.keys() & forge.open_pools
    return [queue.takers[position] for position in sorted(map(queue.positions.__getitem__, pools))]


def rematch(state: State, forge: ForgeState, queue: Queue) -> None:
    """Have this step match the queue's jobs again. Any one of its pools leads the match to it."""
    state.rematch(forge, *(pool for pool, _ in (*queue.takers[:1], *open_takers(forge, queue))))


def _subpool(state: State, pool: PoolState, queue: Queue, key: str) -> PoolState | None:
    return None if _is_behind(pool, queue, key) else subpools.obtain(state, pool, key)


def _is_behind(pool: PoolState, queue: Queue, key: str) -> bool:
    """Whether an older job waits for a place. A shape with a caller would keep its own anyway."""
    since = queue.times[0]
    if not any(other.times[0] < since and not other.fits for other in pool.deferred):
        return False
    return not any(lease.shape == key for lease in pool.keys.values())


def must_give_way(queue: Queue) -> bool:
    """Whether the queue has served its jobs that came before one which waits for a place."""
    return any(
        pool.shape and pool.root.deferred and _is_behind(pool.root, queue, pool.shape)
        for pool in queue.fits
        if not pool.shape.endswith(MENU)
    )


def _defer(
    state: State, forge: ForgeState, queue: Queue, lacking: list[PoolState], *, was_blocked: bool
) -> None:
    """Have the queue wait for a place in these pools, and in no other."""
    for pool in forge.shaped:
        was_empty = not pool.deferred
        if queue in pool.deferred and was_blocked and (queue.fits or pool not in lacking):
            state.due_deferred[pool] = None  # others may have waited behind it
        if pool in lacking and queue not in pool.deferred and queue.times[0] < state.now:
            state.due_deferred[pool] = None  # later jobs may have to wait behind it
        if pool in lacking:
            pool.deferred[queue] = forge
        else:
            pool.deferred.pop(queue, None)
        if was_empty != (not pool.deferred):  # its shapes keep nothing warm while any waits
            state.replan_each(pool.subpools.values())


def let_in(state: State, pool: PoolState) -> None:
    """Give places to the pool's oldest deferred queues, and defer any that are behind the rest."""
    for queue in sorted(pool.deferred, key=lambda queue: queue.times[0]):
        route(state, pool.deferred[queue], queue)
        if not (queue.fits or pool.keys):
            break
    for forge in state.forges.values() if pool.deferred else ():
        queues = (q for each in pool.subpools.values() for q in forge.queues_of.get(each, ()))
        for queue in list(filter(must_give_way, queues)):
            route(state, forge, queue)


def is_deferred(forge: ForgeState, queue: Queue) -> bool:
    """Whether the queue's shape is allowed, and waits because too many others are in use."""
    return not queue.fits and any(queue in pool.deferred for pool in forge.shaped)


def unroute(state: State, forge: ForgeState, queue: Queue) -> None:
    """Forget a queue whose last job has left."""
    backlog.record(state, forge, queue, 0)
    for pool, _ in queue.takers:
        del forge.queues_of[pool][queue]
        if pool.shape:
            state.maybe_unused[pool] = None
    _defer(state, forge, queue, [], was_blocked=not queue.fits)
