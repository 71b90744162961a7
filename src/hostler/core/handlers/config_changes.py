"""End the backoffs of whatever a new config changes, since the change may be the fix.

A reload that changes nothing ends none, or a script that reloads often would defeat them.
"""

from hostler.core.accounting import backoff, routing
from hostler.core.lifecycle import unassigned_jobs
from hostler.core.model.problem_keys import ProblemKey, ProblemKind
from hostler.core.model.records import NEVER
from hostler.core.model.state import Poll, State
from hostler.core.shapes import pool_name
from hostler.core.spec import Spec


def apply(state: State) -> None:
    """Compare the config with the one that was last in force, and retry what has changed."""
    now = _digests(state.spec)
    memo = state.memos.get("digests")
    if memo is not None and memo.value == now:
        return
    before = memo.value if memo else now
    state.keep("digests", now)
    forges, providers, pools = (
        {name for name, digest in now[table].items() if before[table].get(name) != digest}
        for table in ("forges", "providers", "pools")
    )
    for problem in list(state.problems.values()):
        if _is_moot(state, problem.id) or _is_about(state, problem.id, forges, providers, pools):
            backoff.clear(state, problem.id)
    for pool in state.pools.values():
        corrected = pool.root.spec.name in pools or not providers.isdisjoint(pool.memory.failed_on)
        if corrected and pool.memory.failed_on:
            pool.memory.failed_on, pool.memory.retries = {}, 0
            state.remember(pool)
    for name, forge in state.forges.items():
        forge.jobless = {p: n for p, n in forge.jobless.items() if pool_name(p) not in pools}
        if name in forges:
            forge.jobless = {}
            _retry(state, forge.reading)
            _retry(state, forge.listing)
            for runner in forge.runners.values():
                runner.next_call_at = NEVER
        for job in [job for job in forge.unassigned.values() if job.held_until is not None]:
            if name in forges or any(
                p.root.spec.name in pools for p in routing.fitting(state, forge, job)
            ):
                job.tried_in = ()
                unassigned_jobs.release(state, job)
    for name in (name for name in state.providers if name in providers):
        _retry(state, state.providers[name].listing)
        for machine in state.providers[name].machines.values():
            machine.next_call_at = NEVER


def _digests(spec: Spec) -> dict[str, dict[str, str]]:
    return {
        "forges": {name: forge.digest for name, forge in spec.forges.items()},
        "providers": {name: provider.digest for name, provider in spec.providers.items()},
        "pools": {
            name: " ".join((pool.digest, *(source.template for source in pool.sources)))
            for name, pool in spec.pools.items()
        },
    }


def _is_moot(state: State, key: ProblemKey) -> bool:
    """Whether a problem concerns a pool, provider or forge that has left the config."""
    spec = state.spec
    named = (
        (pool_name(key.pool), spec.pools),
        (key.provider, spec.providers),
        (key.forge, spec.forges),
    )
    return any(name and name not in table for name, table in named)


def _is_about(
    state: State, key: ProblemKey, forges: set[str], providers: set[str], pools: set[str]
) -> bool:
    """Whether a problem concerns one of the changed forges, providers or pools."""
    match key.kind:
        case ProblemKind.CREATE | ProblemKind.BOOT | ProblemKind.LOST_BEFORE_USE:
            return pool_name(key.pool) in pools or key.provider in providers
        case ProblemKind.REGISTER | ProblemKind.REGISTER_IN_REPO:
            # The forge may be refusing a pool's labels or runner group.
            offers = (state.pools[pool].spec.offers for pool in pools)
            return key.forge in forges or any(key.forge in each for each in offers)
        case ProblemKind.RUNNER_START | ProblemKind.SUSPEND:
            return key.forge in forges or pool_name(key.pool) in pools
    return False


def _retry(state: State, poll: Poll) -> None:
    if poll.failures:
        poll.failures, poll.due = 0, state.now
        state.timers.set(poll.timer, state.now)
