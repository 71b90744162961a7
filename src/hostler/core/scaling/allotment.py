"""Share out headroom among pools that are under the same caps, so that none is counted twice."""

from collections import Counter

from hostler.core.accounting import capacity, caps
from hostler.core.model.loads import NO_LOAD, Load
from hostler.core.model.state import PoolState, SharedCap, State
from hostler.core.scaling.yielding import slots_to_withhold


class Allotment:
    """A tally of slots that have been set aside. It changes nothing in the state."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._slots: Counter[PoolState] = Counter()
        self._machines: Counter[tuple[PoolState, str]] = Counter()  # to be made, by provider
        self._taken: dict[SharedCap, Load] = {}

    def headroom(self, pool: PoolState) -> int:
        """Return how many more slots the pool could have, after what is set aside."""
        addable = sum(self._room(pool, source.provider) for source in pool.spec.sources)
        if pool.cap:
            addable = min(addable, self._under(pool.cap, pool))
        if not capacity.may_add_machines(self._state, pool):
            addable = 0
        shared = self._unused(pool) + addable * pool.spec.slots_per_machine
        awaited = (p for p in pool.capped if p.contested and any(o is not pool for o in p.line))
        withheld = sum(slots_to_withhold(self._state, pool, each, "") for each in awaited)
        return int(min(capacity.headroom(self._state, pool) - self._slots[pool], shared)) - withheld

    def take(self, pool: PoolState, slots: int) -> None:
        """Set slots aside for the pool, on providers with no cap first."""
        self._slots[pool] += slots
        providers = self._state.providers
        names = [source.provider for source in pool.spec.sources] if slots else []
        for name in sorted(names, key=lambda name: providers[name].cap is not None):
            needed = capacity.machines_for(pool, -self._unused(pool))
            count = int(min(needed, self._room(pool, name)))
            self._machines[pool, name] += count
            for cap in caps.over(self._state, pool, name):
                self._taken[cap] = self._taken.get(cap, NO_LOAD).plus(pool.capped[cap], count)

    def _unused(self, pool: PoolState) -> int:
        """Return the slots left on the pool's machines, and on those set aside for it."""
        added = sum(self._machines[pool, source.provider] for source in pool.spec.sources)
        slots = capacity.spare(pool) + pool.resumable + added * pool.spec.slots_per_machine
        return slots - self._slots[pool]

    def _room(self, pool: PoolState, name: str) -> float:
        provider = self._state.providers[name]
        free = capacity.provider_room(provider, pool)
        for cap in caps.over(self._state, pool, name):
            kept = cap is provider.cap and capacity.leaves_one(provider, pool)
            free = min(free, self._under(cap, pool) - kept)
        allowed = capacity.creates_allowed(self._state, pool, name) - self._machines[pool, name]
        return max(0, min(free, allowed))

    def _under(self, cap: SharedCap, pool: PoolState) -> float:
        return caps.room(cap, pool, self._taken.get(cap, NO_LOAD))
