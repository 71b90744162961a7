"""Plan one step: review what has changed, then match, place and scale, until nothing follows."""

from hostler.core.accounting import backoff, capacity, caps
from hostler.core.lifecycle import (
    drift,
    job_refresh,
    leases,
    machines,
    polling,
    runners,
    unassigned_jobs,
    unused_subpools,
)
from hostler.core.model.state import PoolState, State
from hostler.core.model.structures import Wake
from hostler.core.scaling import advertising, blockers, fairness, match, place, runner_cap, scope
from hostler.core.scaling.scale_down import scale_down
from hostler.core.scaling.scale_up import scale_up
from hostler.core.warm import warm_target

MAX_ROUNDS = 50  # far more than any chain of consequences needs


def plan(state: State) -> bool:
    """Run rounds until the state is settled. Return False if work is left for the next step."""
    touched: dict[PoolState, None] = {}
    for _ in range(MAX_ROUNDS):
        while state.timers.next() <= state.now:
            _wake(state, *state.timers.pop())
        _review(state)
        if state.due_pools or state.due_forges or state.due_caps:
            touched.update(_passes(state))
        elif state.expiring:
            expiring, state.expiring = state.expiring, {}
            for lease in expiring:
                leases.expire_wait(state, lease)
        elif state.timers.next() > state.now:
            for pool in touched:
                if pool.shape and not (pool.machines or pool.leases):
                    state.maybe_unused[pool] = None
                if pool.memory.blocker or pool.backlog or pool.pending_admission or pool.waiting:
                    blockers.explain(state, pool)
            if state.maybe_unused or state.due_deferred:
                touched.clear()
                unused_subpools.review(state)
                if state.due_pools or state.due_forges or state.due_deferred:
                    continue
            groups, state.due_adverts = state.due_adverts, {}
            for group in groups:
                advertising.review(state, group)
            return True
    return False


def _review(state: State) -> None:
    """Give each changed runner, lease and machine its next move. One move may cause others."""
    while state.due_runners or state.due_machines or state.due_leases:
        due_runners, state.due_runners = state.due_runners, {}
        for runner in due_runners:
            runners.review(state, runner)
        due_leases, state.due_leases = state.due_leases, {}
        for lease in due_leases:
            leases.review(state, lease)
        due_machines, state.due_machines = state.due_machines, {}
        for machine in due_machines:
            machines.review(state, machine)


def _passes(state: State) -> dict[PoolState, None]:
    """Run match, place and scale for the changed pools, and return the pools that were planned."""
    pools, state.due_pools = state.due_pools, {}
    forges, state.due_forges = state.due_forges, {}
    due_caps, state.due_caps = state.due_caps, {}
    for cap in [cap for cap in due_caps if cap.pool]:  # its line is also at its providers' caps
        due_caps.update(dict.fromkeys(cap.pool.capped if cap.pool else ()))
    matched = [pool for changed in forges.values() for pool in changed]
    shared = scope.widen(state, pools, matched, due_caps) if state.capped else []
    ordered = _in_order(pools)
    for pool in ordered:
        warm_target.refresh(state, pool)
        if pool.fallbacks or pool.falls_back:
            drift.review(state, pool)
            _review(state)  # so that what it drains counts as room that is being freed
        capacity.promise(state, pool)
        match.withdraw_stuck(state, pool)
        for name in pool.spec.offers:
            forges.setdefault(state.forges[name], {})[pool] = None
    pools.update(match.match(state, forges, ordered, shared))
    pools.update(state.due_pools)
    for pool in _in_order(pools):
        place.place(state, pool)
        scale_down(state, pool, to_suspend=scale_up(state, pool))
        if not pool.spec.calls_home:
            place.place(state, pool)  # such a machine is made for a lease, before its create
    for cap in due_caps:
        fairness.offer_the_rest(state, cap, pools)
    for pool in pools if state.capped else ():
        fairness.line_up(state, pool)
    for cap in shared:
        if cap.line or cap.contested:
            fairness.note_contest(state, cap)
    for forge in state.forges.values():
        if forge.has_warm_runners and forge.spec.max_runners is not None:
            runner_cap.note_contest(state, forge)
    if state.advert_groups:
        advertising.mark_changed(state, pools)
        for cap in due_caps:
            advertising.mark_changed(state, caps.pools_under(state, cap)[:1])
        for changed in forges.values():
            advertising.mark_changed(state, changed)
    return pools


def _in_order(pools: dict[PoolState, None]) -> list[PoolState]:
    """Sort pools so that the one with the oldest waiting lease is planned first."""
    return sorted(pools, key=_oldest_wait) if len(pools) > 1 else list(pools)


def _oldest_wait(pool: PoolState) -> tuple[bool, int]:
    return not pool.waiting, pool.waiting.sequences[0] if pool.waiting else 0


def _wake(state: State, kind: Wake, name: str) -> None:
    """Act on a timer that has run out. What it names may be gone since."""
    match kind:
        case Wake.RUNNER:
            state.review_runner(state.runners[name])
        case Wake.MACHINE:
            state.review_machine(state.machines[name])
        case Wake.LEASE:
            state.review_lease(state.leases[name])
        case Wake.POOL if pool := state.pools.get(name):
            state.replan(pool)
        case Wake.PROBLEM:
            backoff.review(state, state.problems[name])
        case Wake.JOB if job := state.jobs.get(name):
            unassigned_jobs.review(state, job)
        case Wake.LIST_MACHINES if provider := state.providers.get(name):
            polling.list_machines(state, provider)
        case Wake.READ_JOBS if forge := state.forges.get(name):
            job_refresh.read_demand(state, forge)
        case Wake.LIST_RUNNERS if forge := state.forges.get(name):
            polling.list_runners(state, forge)
        case Wake.FORGE if forge := state.forges.get(name):
            state.replan_each(forge.pools)
