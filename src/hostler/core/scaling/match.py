"""How a job is matched to a pool. This is the first of the three passes.

1. A pool *fits* a job if it serves the job's forge, has all the job's labels, and may serve its
   repository.
2. The job is covered if a fitting pool already has a runner or a waiting lease to spare for it.
3. Otherwise it gets a new lease in a fitting pool that has headroom. A pool with free slots beyond
   its warm target is preferred, then the one with the fewest labels, then the least loaded.

Leases that no job needs are withdrawn, and such runners are marked for retirement.

The forge, not hostler, picks which runner gets which job. So hostler does not pair them. It makes
sure that there are enough runners for all queued jobs, which is a bipartite matching where pools'
labels overlap. Step 1 is `fitting` in `accounting/routing.py`, and step 3 is in `admission.py`.

A pass matches the pools that have changed, and those that share jobs with them. It leaves out a
pool that is *closed*: one that is full, and needs all its runners for jobs that fit nothing else.
"""

from itertools import islice

from hostler.core.accounting import (
    backlog,
    capacity,
    claims,
    indexes,
    mutations,
    provider_choice,
    runner_headroom,
)
from hostler.core.lifecycle import runner_retirement
from hostler.core.model.reasons import Reason
from hostler.core.model.records import RunnerState
from hostler.core.model.state import ForgeState, PoolState, RunnerSupply, SharedCap, State, Target
from hostler.core.model.structures import Rank, Wake
from hostler.core.scaling import admission, fairness, runner_cap
from hostler.core.scaling.bipartite import Matching, linked
from hostler.core.warm import warm_target


def match(
    state: State,
    forges: dict[ForgeState, dict[PoolState, None]],
    pools: list[PoolState],
    caps: list[SharedCap],
) -> dict[PoolState, None]:
    """Run the pass for these forges, each with the pools that have changed there.

    `pools` are being planned, and `caps` take part. Return more pools to plan: those whose backlog
    has changed, or whose turn at a forge's `max_runners` has come.
    """
    matchings: list[Matching] = []
    affected: dict[PoolState, None] = {}

    def call(forge: ForgeState, pool: PoolState) -> Matching:
        affected[pool] = None
        matchings.append(_match_existing(state, forge, {pool: None}))
        _trim(state, matchings[-1])
        return matchings[-1]

    for forge, changed in forges.items():
        forge.open_pools.update(changed)
        if state.wait_until(forge.stale_until, Wake.FORGE, forge.spec.name):
            changed = _free_of_stored_jobs(forge, changed)
            if not changed:
                continue
        matchings.append(_match_existing(state, forge, changed))
    # What was just withdrawn is headroom for the others.
    for matching in matchings:
        _trim(state, matching)
    had_room = [forge for forge in forges if forge.runners_left]
    admission.open_in_turn(state, tuple(matchings), pools, caps, call)
    for matching in matchings:
        if matching.forge in had_room and not matching.forge.runners_left:
            runner_cap.rematch_warm(state, matching.forge, matching.pools)  # they saw no contest
        affected |= _record_backlog(state, matching)
        _note_needs(state, matching)
    for matching in matchings:
        _open_standby(state, matching)
    return affected


def withdraw_stuck(state: State, pool: PoolState) -> None:
    """Withdraw runner leases from a full or failing pool, since another may serve the job."""
    if capacity.spare(pool) >= 0 and not pool.paused:
        return
    if state.problems:
        _withdraw_for_a_retry(state, pool)
    excess = len(pool.waiting) if pool.paused else -capacity.headroom(state, pool)
    if excess > 0 and pool.spec.dedicates and not pool.paused:
        # A machine is no longer needed only once several of one tenant's leases have gone.
        for lease in reversed([lease for lease in pool.waiting if lease.forge]):
            if capacity.lacking(pool, lease.tenant) > 0 > capacity.headroom(state, pool):
                mutations.end_lease(state, lease, Reason.WITHDRAWN_NO_ROOM())
        capacity.promise(state, pool)
    elif excess > 0:
        youngest = (pool.waiting.at(-1 - i) for i in range(len(pool.waiting)))
        for lease in list(islice((lease for lease in youngest if lease.forge), excess)):
            mutations.end_lease(state, lease, Reason.WITHDRAWN_NO_ROOM())
        capacity.promise(state, pool)


def _withdraw_for_a_retry(state: State, pool: PoolState) -> None:
    """Withdraw leases whose machine has just failed, so another pool can be tried."""
    if provider_choice.all_failed_at(state, pool) < state.now:
        return
    for lease in reversed([lease for lease in pool.waiting if lease.forge]):
        forge = state.forges[lease.forge]
        elsewhere = any(len(queue.fits) > 1 for queue in forge.queues_of.get(pool, ()))
        if lease.created_at < state.now and (elsewhere or pool.shares_a_cap):
            if capacity.spare(pool) >= 0:
                break
            mutations.end_lease(state, lease, Reason.WITHDRAWN_FOR_RETRY())
    capacity.promise(state, pool)


def _free_of_stored_jobs(
    forge: ForgeState, changed: dict[PoolState, None]
) -> dict[PoolState, None]:
    """Return the pools that may scale before the first poll after a restart.

    Jobs that were loaded from the store may have ended since, so the pools that they affect must
    wait.
    """
    if forge.spec.max_runners is not None:
        return {}
    stored = (queue for queue in forge.queues.values() if queue.number <= forge.last_stored)
    uncertain, _ = linked(forge, {pool: None for queue in stored for pool in queue.fits})
    return {pool: None for pool in changed if forge.queues_of.get(pool) and pool not in uncertain}


def _match_existing(state: State, forge: ForgeState, changed: dict[PoolState, None]) -> Matching:
    """Match jobs to runners first and then to waiting leases, so any surplus is in leases."""
    matching = Matching(forge, *linked(forge, changed))
    if not matching.unmatched:
        return matching
    limits, supplies = claims.by_target(state, forge), matching.supplies()
    for target, supply in supplies.items():
        if supply.wanted or supply.spare:
            limits[target] = limits.get(target, 0) + len(supply.wanted) + len(supply.spare)
    if limits:
        matching.fill(limits)
    waiting = {target: len(supply.waiting) for target, supply in supplies.items() if supply.waiting}
    if waiting and matching.unmatched:
        for target, count in waiting.items():
            limits[target] = limits.get(target, 0) + count
        matching.fill(limits)
    return matching


def _trim(state: State, matching: Matching) -> None:
    """Withdraw the leases, and mark the runners, that neither a job nor the warm target needs."""
    forge, claimed = matching.forge, claims.by_target(state, matching.forge)
    for target, supply in matching.supplies().items():
        pool, runners = supply.pool, len(supply.wanted) + len(supply.spare)
        if not runners and not supply.waiting:
            del forge.runner_supply[target], forge.supplies_of[pool][target]
            continue
        needed = max(0, matching.load.get(target, 0) - claimed.get(target, 0))
        create, keep = warm_target.standby(state, pool, forge)
        surplus = min(len(supply.waiting), runners + len(supply.waiting) - needed - create)
        if state.stopping:
            surplus = len(supply.waiting)
        if surplus > 0:
            for _ in range(surplus):
                mutations.end_lease(state, supply.waiting.at(-1), Reason.WITHDRAWN_NO_JOB())
            capacity.promise(state, pool)
        if len(supply.wanted) != min(runners, needed + keep):
            _mark_spares(state, supply, needed + keep)


def _mark_spares(state: State, supply: RunnerSupply, wanted: int) -> None:
    """Mark runners as surplus, or as wanted again, until `wanted` of them are wanted.

    Those that are least far along are the first to be surplus, and the last to be wanted again.
    """
    excess = len(supply.wanted) - wanted
    runners = list((supply.wanted if excess > 0 else supply.spare).values())
    runners.sort(key=lambda runner: (runner.state is RunnerState.LISTENING, -runner.since))
    for runner in runners[:excess] if excess > 0 else runners[excess:]:
        runner_retirement.mark_spare(state, runner, excess > 0)
        indexes.index_runner(state, runner)


def _open_standby(state: State, matching: Matching) -> None:
    """Open leases for the listening runners that a pool's warm target asks for."""
    forge = matching.forge
    for pool in matching.pools:
        if not pool.level.create:
            continue
        create, _ = warm_target.standby(state, pool, forge)
        target = pool, ""
        supply = forge.runner_supply.get(target)
        have = supply.size if supply else 0
        needed = matching.load.get(target, 0) - claims.by_target(state, forge).get(target, 0)
        for _ in range(min(create, max(0, needed) + create - have)):
            if runner_headroom.room(state, forge, target) <= 0:
                break
            if warm_target.holds_up_another(state, pool, forge, more=1):
                break  # it would have to give way at once
            admission.open_for_runner(state, forge, target, Reason.STANDBY(pool.level.reason))


def _record_backlog(state: State, matching: Matching) -> dict[PoolState, None]:
    """Tell each pool how many jobs wait for its headroom, and since when the oldest has.

    Return the pools whose number has changed.
    """
    changed: dict[PoolState, None] = {}
    forge, name = matching.forge, matching.forge.spec.name
    oldest: dict[PoolState, Rank] = {}
    for queue in matching.takers:
        count = matching.unmatched.get(queue, 0)
        pools = [pool for pool, _ in matching.targets(queue)]
        if count != queue.unmatched:
            backlog.record(state, forge, queue, count)
            changed |= dict.fromkeys(pools)
        capped = [pool for pool in pools if pool.capped or forge.spec.max_runners is not None]
        if count and capped:
            first = fairness.of_job(queue, len(queue.jobs) - count)
            first = fairness.among(state, queue.fits, first)
            oldest |= {pool: min(first, oldest.get(pool, first)) for pool in capped}
    for pool in matching.pools:
        if pool.oldest.get(name) != oldest.get(pool):
            state.replan(pool)
        if pool in oldest:
            pool.oldest[name] = oldest[pool]
        else:
            pool.oldest.pop(name, None)
    return changed


def _note_needs(state: State, matching: Matching) -> None:
    """Note which pools wait at the forge's `max_runners`, and which are closed."""
    forge = matching.forge
    lending = {
        pool for (pool, _), flow in matching.flow.items() if any(len(q.takers) > 1 for q in flow)
    }
    for pool in matching.pools:
        runner_cap.line_up(state, forge, pool, can_swap=pool in lending)
        if pool not in lending and _is_full(pool) and not _has_surplus(state, matching, pool):
            forge.open_pools.discard(pool)


def _is_full(pool: PoolState) -> bool:
    """Whether the pool's own cap leaves no room for a lease, and no machine would give way."""
    if capacity.own_room(pool) or pool.kept or pool.spec.dedicates:
        return False
    return capacity.spare(pool) + pool.resumable <= 0


def _has_surplus(state: State, matching: Matching, pool: PoolState) -> bool:
    """Whether the pool has a runner, a waiting lease or a claim that no job is matched to."""
    have: dict[Target, int] = claims.by_target(state, matching.forge)
    for target, supply in matching.forge.supplies_of.get(pool, {}).items():
        have[target] = have.get(target, 0) + supply.size
    return any(each[0] is pool and n > matching.load.get(each, 0) for each, n in have.items())
