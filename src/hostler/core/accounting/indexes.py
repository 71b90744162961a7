"""Where leases, runners and jobs are filed. Each record remembers its place in `filed`."""

from bisect import insort
from enum import Enum, auto

from hostler.core.accounting import capacity, fences, quotas
from hostler.core.model.records import Job, Lease, LeaseState, Runner, RunnerState
from hostler.core.model.state import Cover, ForgeState, PoolState, Queue, QueueKey, State, Target
from hostler.core.reports import JobState
from hostler.core.spec import Labels

CAN_TAKE_A_JOB = (RunnerState.REGISTERING, RunnerState.STARTING, RunnerState.LISTENING)


class Shelf(Enum):
    KNOCKING = auto()
    RESERVED = auto()
    WAITING = auto()
    ON_MACHINE = auto()
    WANTED = auto()
    SPARE = auto()
    PINNED = auto()
    WORKING = auto()
    FLAGGED_BUSY = auto()


UNADMITTED = (None, Shelf.KNOCKING)
LISTENING_SHELVES = (Shelf.WANTED, Shelf.SPARE)


def cover(forge: ForgeState, pool: PoolState, repo: str) -> Cover:
    found = forge.covers.get((pool, repo))
    if found is None:
        found = forge.covers[pool, repo] = Cover(pool, repo)
    return found


def offering(forge: ForgeState, labels: Labels) -> tuple[PoolState, ...]:
    """The pools that have these labels, whatever their fences."""
    name = forge.spec.name
    return tuple(pool for pool in forge.pools if labels <= pool.spec.offers[name])


def fitting(forge: ForgeState, job: Job) -> tuple[PoolState, ...]:
    pools = offering(forge, job.labels)
    if not forge.fenced:
        return pools
    return tuple(pool for pool in pools if fences.serves(pool.spec, job.forge, job.repo))


def target(forge: ForgeState, pool: PoolState, repo: str) -> Target:
    return pool, repo if forge.spec.name in pool.spec.fenced else ""


def queue_key(forge: ForgeState, job: Job) -> QueueKey:
    fenced = forge.fenced and any(job.labels <= p.spec.offers[job.forge] for p in forge.fenced)
    return job.labels, job.repo if fenced else "", job.tried_in


def _lease_shelf(lease: Lease) -> Shelf | None:
    if lease.state is LeaseState.WAITING:
        return Shelf.WAITING if lease.admitted else Shelf.KNOCKING
    if lease.state is LeaseState.ENDED:
        return None
    # A caller whose machine was lost keeps its place, for `replace`.
    holds_no_slot = lease.state is LeaseState.RESERVED or lease.ending is not None
    return Shelf.RESERVED if holds_no_slot else Shelf.ON_MACHINE


def file_lease(state: State, lease: Lease) -> None:
    old, new = lease.filed, _lease_shelf(lease)
    if old is new:
        return
    lease.filed = new
    pool = state.pools[lease.pool]
    if lease.forge and (old is None or new is None):
        state.forges[lease.forge].leases += 1 if old is None else -1
        state.rematch(state.forges[lease.forge], pool)
    pool.leases += (new not in UNADMITTED) - (old not in UNADMITTED)
    if not pool.leases and old is Shelf.ON_MACHINE and pool.shares_a_cap:
        pool.memory.busy_until = state.now
        state.remember(pool)
    for shelf, adding in ((old, False), (new, True)):
        if shelf is Shelf.ON_MACHINE:
            _occupy(state, pool, lease, adding)
        elif shelf is Shelf.WAITING:
            _queue_up(state, pool, lease, adding)
        elif shelf is Shelf.RESERVED:
            pool.reserved += 1 if adding else -1
        elif shelf is Shelf.KNOCKING and adding:
            if not pool.knocking:
                pool.turn = state.ids.serial()
            pool.knocking.add(lease)
        elif shelf is Shelf.KNOCKING:
            pool.knocking.remove(lease)
    state.due_pools[pool] = None


def _occupy(state: State, pool: PoolState, lease: Lease, adding: bool) -> None:
    machine, tenants = state.machines[lease.machine], state.tenants[lease.machine]
    if adding:
        tenants[lease.slot] = lease
    else:
        del tenants[lease.slot]
    if not lease.forge:
        pool.in_use += 1 if adding else -1
    capacity.recount(state, machine)
    state.due_machines[machine] = None


def _queue_up(state: State, pool: PoolState, lease: Lease, adding: bool) -> None:
    lines = [pool.waiting]
    if lease.forge:
        lines.append(cover(state.forges[lease.forge], pool, lease.repo).waiting)
    for line in lines:
        (line.add if adding else line.remove)(lease)
    if pool.spec.dedicates:
        pool.asking[lease.tenant] = pool.asking.get(lease.tenant, 0) + (1 if adding else -1)
        if not pool.asking[lease.tenant]:
            del pool.asking[lease.tenant]
    if adding and lease.avoid:
        pool.avoiding[lease.id] = lease
    else:
        pool.avoiding.pop(lease.id, None)


def _runner_shelf(runner: Runner) -> Shelf | None:
    if runner.state is RunnerState.WORKING:
        return Shelf.WORKING
    # A one-job runner that was ever busy is no longer capacity, whatever its flag says now.
    if runner.was_busy and runner.state is not RunnerState.FINISHED:
        return Shelf.FLAGGED_BUSY
    if runner.state not in CAN_TAKE_A_JOB:
        return None
    if runner.pin:
        return Shelf.PINNED
    return Shelf.WANTED if runner.spare_since is None else Shelf.SPARE


def file_runner(state: State, runner: Runner) -> None:
    old, new = runner.filed, _runner_shelf(runner)
    if old is new:
        return
    runner.filed = new
    forge, pool = state.forges[runner.forge], state.pools[runner.pool]
    if old is Shelf.WANTED:
        del cover(forge, pool, runner.repo).wanted[runner.id]
    elif old is Shelf.SPARE:
        del cover(forge, pool, runner.repo).spare[runner.id]
    elif old is Shelf.PINNED:
        del state.pins[runner.pin]
    if new is Shelf.WANTED:
        cover(forge, pool, runner.repo).wanted[runner.id] = runner
    elif new is Shelf.SPARE:
        cover(forge, pool, runner.repo).spare[runner.id] = runner
    elif new is Shelf.PINNED:
        state.pins[runner.pin] = runner
    if Shelf.WORKING in (old, new):
        pool.in_use += 1 if new is Shelf.WORKING else -1
        state.due_pools[pool] = None
    forge.serving[runner.pool] += (old is None) - (new is None)
    if group := state.advert_groups.get(pool):
        state.due_adverts[group] = None
    if runner.pin in state.jobs:
        file_job(state, state.jobs[runner.pin])
    state.rematch(forge, pool)


def unfile_job(state: State, job: Job) -> None:
    queue: Queue | None = job.filed
    if queue is not None:
        job.filed = None
        forge = state.forges[job.forge]
        del queue.times[queue.jobs.position(job)]
        queue.jobs.remove(job)
        if not queue.jobs:
            del forge.queues[queue.labels, queue.repo, queue.tried_in]
            for pool in queue.fits:
                del forge.queues_of[pool][queue]
        state.rematch(forge, *queue.fits)


def file_job(state: State, job: Job) -> None:
    """A job is demand while it is queued, not held back, and has no runner of its very own."""
    forge = state.forges[job.forge]
    wanted = (
        job.state is JobState.QUEUED
        and not (job.counted or job.duplicate_of)
        and job.held_until is None
        and job.id not in state.pins
    )
    if job.repo and forge.spec.screens_jobs:
        wanted = _screen(state, forge, job, wanted)
    if not wanted:
        unfile_job(state, job)
    elif job.filed is None:
        key = queue_key(forge, job)
        queue = forge.queues.get(key)
        if queue is None:
            number, fits = state.ids.serial(), fitting(forge, job)
            fits = tuple(pool for pool in fits if pool.spec.name not in job.tried_in) or fits
            targets = tuple(target(forge, pool, job.repo) for pool in fits)
            queue = forge.queues[key] = Queue(*key, fits, targets, number, number)
            for pool in queue.fits:
                forge.queues_of.setdefault(pool, {})[queue] = None
        queue.jobs.add(job)
        insort(queue.times, job.waits_since)
        job.filed = queue
        state.rematch(forge, *queue.fits)


def _screen(state: State, forge: ForgeState, job: Job, wanted: bool) -> bool:
    if wanted and fitting(forge, job):
        return quotas.admit(state, forge, job)
    for share in quotas.follow(state, forge, job):
        while share.deferred and len(share.taken) < share.cap:
            file_job(state, share.deferred.at(0))
    return wanted
