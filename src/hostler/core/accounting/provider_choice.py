"""Choose which of a pool's providers creates its next machine."""

from hostler.core.accounting import backoff
from hostler.core.model.problem_keys import machine_backoffs
from hostler.core.model.records import NEVER
from hostler.core.model.state import PoolState, State
from hostler.core.sizes import Size
from hostler.core.spec import Source


def in_order(state: State, pool: PoolState) -> list[Source]:
    """Return the providers as listed, or the cheapest first if each has a price.

    After a failure, those that have not failed come first.
    """
    sources = list(pool.spec.sources)
    if len(sources) < 2:
        return sources
    if all(source.price or source.free for source in sources):
        sources.sort(key=lambda source: source.price)
    if failed := _failures(state, pool):
        after = 1 + sources.index(max(sources, key=failed.__getitem__))
        return sorted(sources[after:] + sources[:after], key=failed.__getitem__)
    return sources


def choose(state: State, pool: PoolState, usable: list[Source]) -> Source:
    """Return the provider to use, by the pool's strategy.

    `usable` is not empty, and is `in_order`.
    """
    if len(usable) < 2 or pool.spec.strategy == "ordered":
        return usable[0]
    # One that has been out of use rejoins the round; it does not get all that it missed.
    spread, failed = pool.memory.spread, _failures(state, pool)
    latest = max(spread.values(), default=0.0)
    for source in usable:
        spread[source.provider] = max(spread.get(source.provider, 0.0), latest - 1)
    return min(
        (source for source in pool.spec.sources if source in usable),
        key=lambda source: (failed.get(source, 0.0), _share(pool, source)),
    )


def price(pool: PoolState, provider: str, size: Size | None, otherwise: float = 0.0) -> float:
    """Return what a machine of this size costs there, if the pool still has that provider."""
    source = next((each for each in pool.root.spec.sources if each.provider == provider), None)
    return source.price_of(size, shaped=bool(pool.shape)) if source else otherwise


def used(state: State, pool: PoolState, source: Source) -> None:
    """Note that a machine is being created there, for the next retry and the next turn."""
    backoff.retried(state, pool)
    if pool.spec.strategy == "spread":
        pool.memory.spread[source.provider] = _share(pool, source)
        state.remember(pool)


def _share(pool: PoolState, source: Source) -> float:
    return pool.memory.spread.get(source.provider, 0.0) + 1 / source.weight


def failed_at(state: State, pool: PoolState, provider: str) -> float:
    return backoff.failed_at(state, machine_backoffs(pool.spec.name, provider))


def all_failed_at(state: State, pool: PoolState) -> float:
    """Return when the last of the pool's providers failed, unless one of them has not."""
    times = [failed_at(state, pool, source.provider) for source in pool.spec.sources]
    return max(times) if times and NEVER not in times else NEVER


def _failures(state: State, pool: PoolState) -> dict[Source, float]:
    """Return when each provider last failed. It is empty unless the next machine is a retry."""
    if not backoff.retries(state, pool):
        return {}
    failed_on = pool.memory.failed_on
    return {source: failed_on.get(source.provider, NEVER) for source in pool.spec.sources}


def exhausted_at(state: State, pool: PoolState) -> float:
    """Return when the pool last failed, if it owes a retry and all its providers have failed."""
    times = _failures(state, pool).values()
    return max(times) if times and NEVER not in times else NEVER
