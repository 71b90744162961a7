"""Keep the state's indexes of leases, runners and jobs.

A lease or runner remembers which index holds it in `category`, and a job in `queue`. Call the
matching `index_` function after any change to a record.
"""

from bisect import insort

from hostler.core.accounting import capacity, memory_floors, quotas, routing
from hostler.core.model.records import Category, Job, Lease, LeaseState, Runner, RunnerState
from hostler.core.model.state import (
    ForgeState,
    PoolState,
    Queue,
    QueueKey,
    RunnerSupply,
    State,
)
from hostler.core.reports import JobState

CAN_TAKE_A_JOB = (RunnerState.REGISTERING, RunnerState.STARTING, RunnerState.LISTENING)


UNADMITTED = (None, Category.PENDING_ADMISSION)
UNPINNED = (Category.WANTED, Category.SPARE)


def supply(forge: ForgeState, pool: PoolState, repo: str) -> RunnerSupply:
    """Return the target's runner supply at this forge, which is made if it has none."""
    found = forge.runner_supply.get((pool, repo))
    if found is None:
        found = forge.runner_supply[pool, repo] = RunnerSupply(pool, repo)
        forge.supplies_of.setdefault(pool, {})[pool, repo] = found
    return found


def queue_key(state: State, forge: ForgeState, job: Job) -> QueueKey:
    """Return the key of the job's queue. Jobs in one queue can take the same runners.

    So sets of labels that the same pools have share a queue. They are kept apart if the forge
    counts jobs by their labels, or if a job may get a subpool, whose runners have just its labels.
    """
    fenced = forge.fenced and any(
        job.forge in pool.spec.fenced for pool in routing.offering(state, forge, job.labels)
    )
    pools = routing.declaring(forge, job.labels)
    may_grow = forge.shaped and any(forge.declared[each].spec.grow_on_oom for each in pools)
    kind = job.labels if not pools or may_grow or job.anonymous or job.counted else pools
    return kind, job.repo if fenced else "", job.tried_in, job.ram if job.handle else 0.0


def _lease_category(lease: Lease) -> Category | None:
    if lease.state is LeaseState.WAITING:
        return Category.WAITING if lease.admitted else Category.PENDING_ADMISSION
    if lease.state is LeaseState.ENDED:
        return None
    # A caller whose machine was lost keeps its position, for `replace`.
    holds_no_slot = lease.state is LeaseState.RESERVED or lease.ending is not None
    return Category.RESERVED if holds_no_slot else Category.ON_MACHINE


def index_lease(state: State, lease: Lease) -> None:
    old, new = lease.category, _lease_category(lease)
    if old is new:
        return
    lease.category = new
    pool = state.pool_of(lease)
    if lease.forge and (old is None or new is None):
        state.forges[lease.forge].leases += 1 if old is None else -1
        state.rematch(state.forges[lease.forge], pool)
    elif not lease.forge and old is None:
        state.callers[lease] = None
    elif new is None:
        del state.callers[lease]
    if pool.root.deferred and not lease.forge:  # a shape with a caller keeps its place
        state.due_deferred[pool.root] = None
    pool.leases += (new not in UNADMITTED) - (old not in UNADMITTED)
    if not pool.leases and old is Category.ON_MACHINE and pool.shares_a_cap:
        pool.memory.busy_until = state.now
        state.remember(pool)
    for category, adding in ((old, False), (new, True)):
        if category is Category.ON_MACHINE:
            _occupy(state, pool, lease, adding)
        elif category is Category.WAITING:
            _queue_up(state, pool, lease, adding)
        elif category is Category.RESERVED:
            pool.reserved += 1 if adding else -1
        elif category is Category.PENDING_ADMISSION and adding:
            if not pool.pending_admission:
                pool.turn = state.ids.serial()
            pool.pending_admission.add(lease)
        elif category is Category.PENDING_ADMISSION:
            pool.pending_admission.remove(lease)
    state.replan(pool)


def _occupy(state: State, pool: PoolState, lease: Lease, adding: bool) -> None:
    machine, tenants = state.machines[lease.machine], state.leases_on[lease.machine]
    if adding:
        tenants[lease.slot] = lease
    else:
        del tenants[lease.slot]
    if not lease.forge:
        pool.in_use += 1 if adding else -1
    capacity.recount(state, machine)
    state.review_machine(machine)


def _queue_up(state: State, pool: PoolState, lease: Lease, adding: bool) -> None:
    lines = [pool.waiting]
    if lease.forge:
        lines.append(supply(state.forges[lease.forge], pool, lease.repo).waiting)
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


def _runner_category(runner: Runner) -> Category | None:
    if runner.state is RunnerState.WORKING:
        return Category.WORKING
    # A one-job runner that was ever busy is no longer capacity, whatever its flag says now.
    if runner.was_busy and runner.state is not RunnerState.FINISHED:
        return Category.FLAGGED_BUSY
    if runner.state not in CAN_TAKE_A_JOB:
        return None
    if runner.pin:
        return Category.PINNED
    return Category.WANTED if runner.spare_since is None else Category.SPARE


def index_runner(state: State, runner: Runner) -> None:
    old, new = runner.category, _runner_category(runner)
    if old is new:
        return
    runner.category = new
    forge, pool = state.forges[runner.forge], state.pool_of(runner)
    if old is Category.WANTED:
        del supply(forge, pool, runner.repo).wanted[runner.id]
    elif old is Category.SPARE:
        del supply(forge, pool, runner.repo).spare[runner.id]
    elif old is Category.PINNED:
        del state.pins[runner.pin]
    if new is Category.WANTED:
        supply(forge, pool, runner.repo).wanted[runner.id] = runner
    elif new is Category.SPARE:
        supply(forge, pool, runner.repo).spare[runner.id] = runner
    elif new is Category.PINNED:
        state.pins[runner.pin] = runner
    if Category.WORKING in (old, new):
        pool.in_use += 1 if new is Category.WORKING else -1
        state.replan(pool)
    forge.serving[runner.subpool] += (old is None) - (new is None)
    if group := state.advert_groups.get(pool):
        state.due_adverts[group] = None
    if runner.pin in state.jobs:
        index_job(state, state.jobs[runner.pin])
    state.rematch(forge, pool)


def use_oldest_turn(forge: ForgeState, queue: Queue, job: Job, pool: PoolState | None) -> None:
    """Use up a turn at the shared caps for a job that leaves its queue for a runner.

    The forge picks the job, so it is charged the oldest waiting time of all the jobs that the
    runner could have had. `pool` is the runner's, if that is known. See `scaling/fairness.py`.
    """
    own, oldest = queue.times[queue.jobs.position(job)], queue
    for other in forge.queues_of.get(pool, ()) if pool and pool.shares_a_cap else ():
        if other.repo == queue.repo and other.times[0] < oldest.times[0]:
            oldest = other
    del oldest.times[0]
    insort(oldest.times, own)


def unindex_job(state: State, job: Job) -> None:
    queue: Queue | None = job.queue
    if queue is not None:
        job.queue = None
        forge = state.forges[job.forge]
        del queue.times[queue.jobs.position(job)]
        queue.jobs.remove(job)
        queue.grown -= bool(job.ram)
        queue.by_labels[job.labels] -= 1
        if not queue.by_labels[job.labels]:
            del queue.by_labels[job.labels]
        routing.rematch(state, forge, queue)
        if not queue.jobs:
            del forge.queues[queue.key]
            routing.unroute(state, forge, queue)
        elif routing.floor_of(queue) != queue.ram or routing.must_give_way(queue):
            routing.route(state, forge, queue)


def index_job(state: State, job: Job) -> None:
    """Put a job in its queue if it is demand, and take it out if not.

    A job is demand while it is queued, is not held back, and has no runner pinned to it.
    """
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
        unindex_job(state, job)
        return
    ram = memory_floors.of(state, job) if forge.shaped else 0.0
    if ram != job.ram:
        unindex_job(state, job)
        job.ram = ram
    if job.queue is None:
        key = queue_key(state, forge, job)
        queue = forge.queues.get(key)
        if queue is None:
            number = state.ids.serial()
            queue = forge.queues[key] = Queue(key, key[1], number, number)
        queue.jobs.add(job)
        insort(queue.times, job.waits_since)
        job.queue = queue
        queue.grown += bool(ram)
        queue.by_labels[job.labels] += 1
        if len(queue.jobs) == 1 or routing.floor_of(queue) != queue.ram:
            routing.route(state, forge, queue)
        else:
            routing.rematch(state, forge, queue)


def _screen(state: State, forge: ForgeState, job: Job, wanted: bool) -> bool:
    """Apply the forge's lists and quotas to a job, and return whether it is still demand."""
    if wanted and routing.fitting(state, forge, job):
        return quotas.admit(state, forge, job)
    for quota in quotas.follow(state, forge, job):
        while quota.waiting and len(quota.taken) < quota.cap:
            index_job(state, quota.waiting.at(0))
    return wanted
