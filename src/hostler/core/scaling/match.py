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
"""

from itertools import islice

from hostler.core.accounting import (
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
from hostler.core.model.state import ForgeState, PoolState, Rank, RunnerSupply, State
from hostler.core.model.structures import Wake
from hostler.core.scaling import admission, fairness
from hostler.core.scaling.bipartite import Matching, linked
from hostler.core.warm import warm_target


def match(
    state: State, forges: dict[ForgeState, dict[PoolState, None] | None], pools: list[PoolState]
) -> None:
    """Run the pass for these forges, each with the pools that have changed there, or
    None for all.
    """
    matchings = {}
    for forge, changed in forges.items():
        if state.wait_until(forge.stale_until, Wake.FORGE, forge.spec.name):
            changed = _free_of_stored_jobs(forge, changed)
            if not changed:
                continue
        matchings[forge] = _match_existing(state, forge, Matching(forge, changed))
    # What was just withdrawn is headroom for the others.
    for forge, matching in matchings.items():
        _trim(state, forge, matching)
    admission.open_in_turn(state, matchings, pools)
    for forge, matching in matchings.items():
        _record_backlog(state, forge, matching)
    for forge, matching in matchings.items():
        _open_standby(state, forge, matching)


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
    forge: ForgeState, changed: dict[PoolState, None] | None
) -> dict[PoolState, None]:
    """Return the pools that may scale before the first poll after a restart.

    Jobs that were loaded from the store may have ended since, so the pools that they affect must
    wait.
    """
    if forge.spec.max_runners is not None:
        return {}
    stored = (queue for queue in forge.queues.values() if queue.number <= forge.last_stored)
    uncertain, _ = linked(forge, {pool: None for queue in stored for pool in queue.fits})
    pools = forge.pools if changed is None else changed
    return {pool: None for pool in pools if forge.queues_of.get(pool) and pool not in uncertain}


def _match_existing(state: State, forge: ForgeState, matching: Matching) -> Matching:
    """Match jobs to runners first and then to waiting leases, so any surplus is in leases."""
    if not matching.unmatched:
        return matching
    limits, supplies = claims.by_target(state, forge), matching.supplies(forge)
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


def _trim(state: State, forge: ForgeState, matching: Matching) -> None:
    """Withdraw the leases, and mark the runners, that neither a job nor the warm target needs."""
    claimed = claims.by_target(state, forge)
    for target, supply in matching.supplies(forge).items():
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


def _open_standby(state: State, forge: ForgeState, matching: Matching) -> None:
    """Open leases for the listening runners that a pool's warm target asks for."""
    for pool in forge.pools if matching.pools is None else matching.pools:
        if not pool.level.create:
            continue
        create, _ = warm_target.standby(state, pool, forge)
        target = pool, ""
        supply = forge.runner_supply.get(target)
        have = len(supply.wanted) + len(supply.spare) + len(supply.waiting) if supply else 0
        needed = matching.load.get(target, 0) - claims.by_target(state, forge).get(target, 0)
        for _ in range(min(create, max(0, needed) + create - have)):
            if runner_headroom.room(state, forge, target) <= 0:
                break
            if warm_target.holds_up_another(state, pool, forge, more=1):
                break  # it would have to give way at once
            admission.open_for_runner(state, forge, target, Reason.STANDBY(pool.level.reason))


def _record_backlog(state: State, forge: ForgeState, matching: Matching) -> None:
    """Tell each pool how many jobs wait for its headroom, and since when the oldest has."""
    if not matching.unmatched and not forge.backlogged:
        return
    name = forge.spec.name
    before = forge.backlogged if matching.pools is None else matching.pools
    backlog = {pool: 0 for pool in before if pool in forge.backlogged}
    oldest: dict[PoolState, Rank] = {}
    for queue, count in matching.unmatched.items():
        for pool in queue.fits:
            backlog[pool] = backlog.get(pool, 0) + count
        if capped := [pool for pool in queue.fits if pool.capped]:
            first = fairness.of_job(queue, len(queue.jobs) - count)
            first = fairness.among(state, queue.fits, first)
            oldest |= {pool: min(first, oldest.get(pool, first)) for pool in capped}
    for pool, count in backlog.items():
        if pool.backlog.get(name, 0) != count or pool.oldest.get(name) != oldest.get(pool):
            state.replan(pool)
        if count:
            forge.backlogged[pool], pool.backlog[name] = None, count
        else:
            del forge.backlogged[pool], pool.backlog[name]
        if pool in oldest:
            pool.oldest[name] = oldest[pool]
        else:
            pool.oldest.pop(name, None)
