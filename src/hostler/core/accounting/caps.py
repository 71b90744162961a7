"""Count what is used of the caps that pools share.

A provider's cap is in machines, CPUs and memory, and all its pools share it. A pool with shapes has
a cap too, in machines, which its subpools share. A new machine needs room under both.

Room is *promised* to admitted leases. It is also *held* for whoever is first in line and needs more
than is free, or else smaller machines would take each piece as it came free. `scaling/yielding.py`
decides who holds what.
"""

from collections.abc import Sequence
from math import inf

from hostler.core.model.loads import NO_LIMIT, NO_LOAD, ONE_MACHINE, Load, limit_of, load_of
from hostler.core.model.records import Category, Machine
from hostler.core.model.state import PoolState, ProviderState, SharedCap, State
from hostler.core.model.structures import Wake
from hostler.core.sizes import Size

LONG_LEASE = 3600.0  # a caller that has held its slot for so long may keep it for days


def add_for_provider(state: State, provider: ProviderState) -> None:
    """Give a provider its cap, if it has one. Where its pools have shapes, the host's is one."""
    spec = provider.spec
    pools = (state.spec.pools.get(name) for name in spec.catalogs)
    hosts = spec.catalogs.values() if any(pool and pool.shapes for pool in pools) else ()
    host = limit_of(
        None,
        min((each.host_cpu for each in hosts), default=inf) if spec.max_cpus is None else None,
        min((each.host_ram for each in hosts), default=inf) if spec.max_ram is None else None,
    )
    limit = Load(*map(min, host, limit_of(spec.max_machines, spec.max_cpus, spec.max_ram)))
    if limit != NO_LIMIT:
        weighs = min(limit.cpus, limit.ram) < inf
        provider.cap = SharedCap(limit, spec.name, host, weighs, keeps_holds=weighs)
        state.capped.append(provider.cap)


def add_for_pool(state: State, pool: PoolState) -> None:
    """Give a pool the cap that it shares with its subpools."""
    pool.cap = SharedCap(limit_of(pool.spec.max_machines, None, None), keeps_holds=True, pool=pool)
    state.capped.append(pool.cap)


def attach(state: State, pool: PoolState) -> None:
    """Put a pool or a subpool under its caps."""
    for source in pool.spec.sources:
        provider = state.providers[source.provider]
        provider.pools.append(pool)
        if cap := provider.cap:
            pool.capped[cap] = weight(cap, next(iter(pool.sizes.get(source.provider, ())), None))
            cap.keeps_holds = cap.keeps_holds or pool.cap is not None
    if pool.cap:
        pool.capped[pool.cap] = ONE_MACHINE
        pool.shares_a_cap = True


def detach(state: State, pool: PoolState) -> None:
    """Forget a subpool that has nothing left."""
    for source in pool.spec.sources:
        state.providers[source.provider].pools.remove(pool)
    for cap in pool.capped:
        cap.line.discard(pool)
        cap.withheld.pop(pool, None)


def weight(cap: SharedCap, size: Size | None) -> Load:
    """Return what a machine takes of a cap. One that is larger than its host takes all of that."""
    return Load(*map(min, load_of(size), cap.host)) if cap.weighs else ONE_MACHINE


def over(state: State, pool: PoolState, provider: str) -> list[SharedCap]:
    """Return the caps that count the pool's machines on this provider, the pool's own first."""
    return [cap for cap in (pool.cap, state.providers[provider].cap) if cap]


def machines_under(state: State, cap: SharedCap) -> list[Machine]:
    owners = cap.pool.with_subpools if cap.pool else (state.providers[cap.provider],)
    return [machine for owner in owners for machine in owner.machines.values()]


def pools_under(state: State, cap: SharedCap) -> Sequence[PoolState]:
    return cap.pool.with_subpools if cap.pool else state.providers[cap.provider].pools


def count(cap: SharedCap, machine: Machine, existing: int, leaving: int) -> None:
    """Add a machine to a cap's sums, or with -1 take it out."""
    load = weight(cap, machine.size)
    cap.used, cap.leaving = cap.used.plus(load, existing), cap.leaving.plus(load, leaving)


def free(cap: SharedCap) -> Load:
    return cap.limit.minus(cap.used)


def spare(cap: SharedCap) -> Load:
    """Return the room that is neither promised nor held."""
    limit, used, promised, held = cap.limit, cap.used, cap.promised, cap.held
    return Load(
        limit[0] - used[0] - promised[0] - held[0],
        limit[1] - used[1] - promised[1] - held[1],
        limit[2] - used[2] - promised[2] - held[2],
    )


def room(cap: SharedCap, pool: PoolState, taken: Load = NO_LOAD) -> float:
    """Return how many machines the cap allows the pool, with those promised to it."""
    need, own_holds = pool.capped[cap], cap.holds.get(pool, 0)
    promised = pool.promises.get(cap, 0)
    unpromised = unheld = inf  # in the pool's machines
    for part in cap.parts:
        if each := need[part]:
            left = cap.limit[part] - cap.used[part] - cap.promised[part] - taken[part]
            if left < each and not promised:
                return 0
            unpromised = min(unpromised, left // each)
            unheld = min(unheld, (left - cap.held[part]) // each + own_holds)
    return max(0, promised + min(unpromised, max(0, unheld)))


def lacks(cap: SharedCap, pool: PoolState) -> list[int]:
    """Return the parts of a `Load` in which the cap has too little for one more of its machines.

    What is being freed counts, unless someone holds it.
    """
    need, short = pool.capped[cap], []
    for part in cap.parts:
        free = cap.limit[part] - cap.used[part]
        unpromised = max(0, free - cap.promised[part]) if free > 0 else free
        if need[part] and unpromised + cap.leaving[part] - cap.held[part] < need[part]:
            short.append(part)
    return short


def hold(cap: SharedCap, pool: PoolState) -> None:
    """Keep room for one more of the pool's machines, also room that has yet to come free."""
    cap.holds[pool] = cap.holds.get(pool, 0) + 1
    cap.held = cap.held.plus(pool.capped[cap])


def is_out_of_reach(state: State, cap: SharedCap, pool: PoolState) -> bool:
    """Whether the end of every job would still leave too little room, so a hold only wastes it."""
    if not cap.weighs:
        return False
    if not state.callers:
        return pool.capped[cap].exceeds(cap.limit)
    kept: dict[Machine, None] = {}
    for lease in (x for x in state.callers if state.pool_of(x).keys.get(x.key) is x):
        is_long = not state.wait_until(lease.created_at + LONG_LEASE, Wake.POOL, pool.spec.name)
        if is_long and lease.category is Category.ON_MACHINE:
            kept[state.machines[lease.machine]] = None
    left = cap.limit
    for machine in (each for each in kept if each.provider == cap.provider):
        left = left.minus(weight(cap, machine.size)._replace(machines=0))
    return left.fits(pool.capped[cap]) <= 0


def release(cap: SharedCap, pool: PoolState) -> None:
    cap.held = cap.held.plus(pool.capped[cap], -cap.holds.pop(pool))
    if cap.blocked_for is pool:
        cap.blocked_for = None


def promise(state: State, pool: PoolState, promises: dict[SharedCap, int]) -> None:
    """Replace the machines that are promised to the pool."""
    for cap, need in pool.capped.items():
        if change := promises.get(cap, 0) - pool.promises.get(cap, 0):
            cap.promised = cap.promised.plus(need, change)
            if change < 0:
                state.due_caps[cap] = None
    pool.promises = promises


def largest_affordable(pool: PoolState, provider: ProviderState) -> Size | None:
    """Return the size at which to count a new machine until its provider says what it made.

    The provider may fall back to a larger type, as far as there is room under its cap for one.
    """
    first, *others = pool.sizes.get(provider.spec.name) or (None,)
    cap = provider.cap
    if first is None or cap is None or not cap.weighs:
        return first
    left = spare(cap).plus(pool.capped[cap], cap in pool.promises)
    fitting = [first, *(size for size in others if size and left.fits(weight(cap, size)) > 0)]
    return first._replace(cpu=max(s.cpu for s in fitting), ram=max(s.ram for s in fitting))


def sizes_to_try(state: State, pool: PoolState, machine: Machine) -> tuple[Size, ...]:
    """Return the sizes that a shape's machine may be made in, within what was counted for it."""
    sizes, cap = pool.sizes.get(machine.provider, ()), state.providers[machine.provider].cap
    if cap is None or not cap.weighs:
        return sizes
    counted = zip(weight(cap, machine.size), cap.limit, strict=True)
    most = Load(*(amount if limit < inf else inf for amount, limit in counted))
    return tuple(size for size in sizes if not weight(cap, size).exceeds(most))
