"""The third pass, upwards: create machines for the waiting leases and the warm target.

The shortfall is those two less the pool's supply. Suspended machines are resumed first. Caps,
budgets, backoffs and rate limits all bound what is created.
"""

from hostler.core.accounting import backoff, capacity, mutations, provider_choice
from hostler.core.lifecycle import machines
from hostler.core.model.problem_keys import ProblemKind, machine_backoffs
from hostler.core.model.reasons import Reason
from hostler.core.model.state import PoolState, ProviderState, State
from hostler.core.model.structures import Wake
from hostler.core.spec import Source
from hostler.core.warm import refill, warm_target


def scale_up(state: State, pool: PoolState) -> int:
    """Resume or create what the pool lacks.

    Return how many machines its suspended tier lacked, which is negative if it has too many.
    """
    warm_as_machines = warm_target.keeps_bare_machines(pool.spec)
    short = capacity.shortfall(state, pool, refill.target(state, pool) if warm_as_machines else 0)
    if short > 0 and pool.resumable and not state.stopping and not pool.paused:
        short = _resume(state, pool, short)
    to_suspend = warm_target.suspended_target(state, pool) - len(pool.parked)
    count = capacity.machines_for(pool, short + max(0, to_suspend) * pool.spec.slots_per_machine)
    if count:
        _create(state, pool, count, capacity.machines_for(pool, short))
    return to_suspend


def _resume(state: State, pool: PoolState, short: int) -> int:
    """Resume suspended machines for up to `short` slots, and return the slots that
    are still short.
    """
    for machine in list(pool.parked.values()):
        if short > 0 and machine.contribution.resumable:
            short -= machine.contribution.resumable
            machines.resume(state, machine, Reason.RESUME_FOR_DEMAND(capacity.numbers(pool)))
    return short


def _create(state: State, pool: PoolState, count: int, awake: int) -> None:
    """Create up to `count` machines. Those after the first `awake` are for the suspended tier."""
    spec = pool.spec
    count = min(count, capacity.growth(state, pool))
    if not count:
        return
    target = f", warm target {pool.level.create} ({pool.level.reason})" if pool.level.create else ""
    reason = Reason.SCALE_UP(capacity.numbers(pool) + target, count=count, pool=spec.name)
    for made in range(count):
        source = _choose_source(state, pool, to_suspend=made >= awake)
        if source is None or _throttled(state, pool, state.providers[source.provider]):
            break
        provider_choice.used(state, pool, source)
        backoff.spend(state, machine_backoffs(spec.name, source.provider))
        mutations.add_machine(state, mutations.new_machine(state, pool, source, reason))
        capacity.promise(state, pool)


def _choose_source(state: State, pool: PoolState, to_suspend: bool) -> Source | None:
    usable = [
        source
        for source in provider_choice.in_order(state, pool)
        if capacity.provider_room(state.providers[source.provider], pool)
        and capacity.creates_allowed(state, pool, source.provider)
        and (not to_suspend or state.providers[source.provider].spec.can_suspend)
    ]
    return provider_choice.choose(state, pool, usable) if usable else None


def _throttled(state: State, pool: PoolState, provider: ProviderState) -> bool:
    """Whether a create rate limit holds the next machine back. If not, count the machine."""
    name = pool.spec.name
    ready_at = max(pool.bucket.ready_at(), provider.bucket.ready_at())
    if state.wait_until(ready_at, Wake.POOL, name):
        message = Reason.RATE_LIMITED(pool=name)
        problem = backoff.report(state, ProblemKind.CREATE_RATE(name), message, name, warning=False)
        backoff.pause(state, problem, ready_at + 1.0)
        return True
    mutations.count_create(state, "pool", pool.root)
    mutations.count_create(state, "provider", provider)
    return False
