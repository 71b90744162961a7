"""Say which pools fit a job, and which of their subpools its queue is served by."""

from itertools import islice

from hostler.core import fences
from hostler.core.accounting import memory_floors, subpools
from hostler.core.model.records import Job
from hostler.core.model.state import ForgeState, PoolState, Queue, State, Target
from hostler.core.spec import Labels

MAX_LOOKAHEAD = 100  # jobs at the front of a queue, for one that needs more memory


def offering(state: State, forge: ForgeState, labels: Labels) -> tuple[PoolState, ...]:
    """Return the pools that have these labels or allow their shape, for whatever repository."""
    name = forge.spec.name
    found = tuple(pool for pool in forge.declared if labels <= pool.spec.offers[name])
    if found or not forge.shaped:
        return found
    return tuple(pool for pool in forge.shaped if subpools.refusal(state, pool, name, labels) == "")


def fitting(state: State, forge: ForgeState, job: Job) -> tuple[PoolState, ...]:
    """Return the pools that offer the job's labels, and may serve its repository."""
    pools = offering(state, forge, job.labels)
    if not forge.fenced:
        return pools
    return tuple(pool for pool in pools if fences.serves(pool.spec, job.forge, job.repo))


def target(forge: ForgeState, pool: PoolState, repo: str) -> Target:
    """Return where a runner for this repository would serve: its pool, and its fence if any."""
    return pool, repo if forge.spec.name in pool.spec.fenced else ""


def floor_of(queue: Queue) -> float:
    """Return the memory that the queue's next runners need, if a job at its front has outgrown its.

    The forge may give any of them that job, so all of them must be large enough.
    """
    if not queue.grown:
        return 0.0
    specs = (pool.spec for pool, _ in queue.takers)
    ahead = max((spec.max_machines * spec.slots for spec in specs), default=1)
    return max(job.ram for job in islice(queue.jobs, max(1, min(ahead, MAX_LOOKAHEAD))))


def route(state: State, forge: ForgeState, queue: Queue) -> None:
    """Give a queue that has jobs the pools and subpools in which to open its leases.

    Runners that were started for it elsewhere still count, since the forge will give them its jobs.
    """
    job, before = queue.jobs.at(0), queue.fits
    pools = fitting(state, forge, job)
    pools = tuple(pool for pool in pools if pool.root.spec.name not in job.tried_in) or pools
    queue.ram = floor_of(queue)
    grown = {pool: memory_floors.allowed(state, pool, job.labels, queue.ram) for pool in pools}
    fits = []
    for pool in [pool for pool in pools if grown[pool]] or pools:
        if not grown[pool] and job.labels <= pool.spec.offers[job.forge]:
            fits.append(pool)
        elif subpool := subpools.obtain(state, pool, subpools.key_of(job.labels, grown[pool])):
            fits.append(subpool)
        elif queue not in pool.deferred:
            state.replan_each(() if pool.deferred else pool.subpools.values())
            pool.deferred[queue] = forge
    queue.fits = tuple(fits)
    queue.targets = tuple(target(forge, pool, job.repo) for pool in fits)
    queue.takers = tuple(dict.fromkeys(queue.targets + queue.takers))
    for pool in fits:
        forge.queues_of.setdefault(pool, {})[queue] = None
    state.rematch(forge, *before, *fits)


def is_deferred(forge: ForgeState, queue: Queue) -> bool:
    """Whether the queue's shape is allowed, and waits because too many others are in use."""
    return not queue.fits and any(queue in pool.deferred for pool in forge.shaped)


def unroute(state: State, forge: ForgeState, queue: Queue) -> None:
    """Forget a queue whose last job has left."""
    for pool, _ in queue.takers:
        del forge.queues_of[pool][queue]
        if pool.shape:
            state.maybe_unused[pool] = None
    for pool in forge.shaped:
        pool.deferred.pop(queue, None)
