"""Planning: review what changed, then match, place and scale, until nothing more follows."""

from hostler.core.accounting import backoff, capacity
from hostler.core.lifecycle import drift, leases, machines, polling, runners, unassigned_jobs
from hostler.core.model.state import PoolState, State
from hostler.core.scaling import advertising, blockers, fairness, match, place, scale
from hostler.core.warm import warm_target

MOST_ROUNDS = 50  # far more than any chain of consequences needs


def plan(state: State) -> bool:
    """False if work is left, which the next step takes up."""
    touched: dict[PoolState, None] = {}
    for _ in range(MOST_ROUNDS):
        while state.timers.next() <= state.now:
            _wake(state, *state.timers.pop())
        _review(state)
        if state.due_pools or state.due_forges or state.due_providers:
            touched.update(_passes(state))
        elif state.expiring:
            expiring, state.expiring = state.expiring, {}
            for lease in expiring:
                leases.expire_wait(state, lease)
        elif state.timers.next() > state.now:
            for pool in touched:
                if pool.memory.obstacle or pool.backlog or pool.knocking or pool.waiting:
                    blockers.explain(state, pool)
            groups, state.due_adverts = state.due_adverts, {}
            for group in groups:
                advertising.review(state, group)
            return True
    return False


def _review(state: State) -> None:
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
    pools, state.due_pools = state.due_pools, {}
    forges, state.due_forges = state.due_forges, {}
    providers, state.due_providers = state.due_providers, {}
    for provider in state.capped:
        if provider.line or provider.withheld:
            pools.update(dict.fromkeys(fairness.contenders(state, provider)))
    ordered = _in_order(pools)
    for pool in ordered:
        warm_target.refresh(state, pool)
        if pool.fallbacks or pool.falls_back:
            drift.review(state, pool)
        capacity.promise(state, pool)
        match.withdraw_stuck(state, pool)
        for name in pool.spec.offers:
            if (due := forges.setdefault(state.forges[name], {})) is not None:
                due[pool] = None
    match.match(state, forges, ordered)
    pools.update(state.due_pools)
    for pool in _in_order(pools):
        place.place(state, pool)
        scale.scale(state, pool)
        if not pool.spec.calls_home:
            place.place(state, pool)  # such a machine is made for a lease, before its create
    for provider in providers:
        fairness.offer_the_rest(state, provider, pools)
    for pool in pools if state.capped else ():
        fairness.line_up(state, pool)
    for provider in state.capped:
        if provider.line or provider.contested:
            fairness.note_contest(state, provider)
    if state.advert_groups:
        advertising.doubt(state, (*pools, *(p.pools[0] for p in providers if p.pools)))
        for forge, changed in forges.items():
            advertising.doubt(state, forge.pools if changed is None else changed)
    return pools


def _in_order(pools: dict[PoolState, None]) -> list[PoolState]:
    return sorted(pools, key=_oldest_wait) if len(pools) > 1 else list(pools)


def _oldest_wait(pool: PoolState) -> tuple[bool, int]:
    return not pool.waiting, pool.waiting.places[0] if pool.waiting else 0


def _wake(state: State, kind: str, name: str) -> None:
    if kind == "runner":
        state.due_runners[state.runners[name]] = None
    elif kind == "machine":
        state.due_machines[state.machines[name]] = None
    elif kind == "lease":
        state.due_leases[state.leases[name]] = None
    elif kind == "pool":
        state.due_pools[state.pool(name)] = None
    elif kind == "problem":
        backoff.review(state, state.problems[name])
    elif kind == "job":
        if job := state.jobs.get(name):
            unassigned_jobs.review(state, job)
    elif kind == "machines":
        if provider := state.providers.get(name):
            polling.list_machines(state, provider)
    elif forge := state.forges.get(name):
        if kind == "read":
            polling.read_demand(state, forge)
        elif kind == "runners":
            polling.list_runners(state, forge)
        else:
            state.due_pools.update(dict.fromkeys(forge.pools))
