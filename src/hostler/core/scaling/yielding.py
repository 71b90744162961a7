"""Free capacity under a provider's cap for whoever is first in line, at the cost of other pools.

A machine that is already being deleted is counted on first. Then a machine that nobody needs is
deleted. With neither, other pools' machines take no later job, so that one of them comes free.
"""

from collections import Counter

from hostler.core.accounting import capacity, mutations, removal
from hostler.core.model.reasons import Reason
from hostler.core.model.state import PoolState, ProviderState, State
from hostler.core.model.transitions import Trigger


class FreedCapacity:
    """The capacity that one pass counts on being freed, so that each machine goes to one pool."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._slots: dict[PoolState, Counter[str]] = {}  # by tenant, for those not yet admitted
        self._machines: Counter[tuple[PoolState, ProviderState]] = Counter()
        self._counted: Counter[ProviderState] = Counter()
        self._awaited_by: dict[ProviderState, dict[PoolState, None]] = {}
        for provider in state.capped:
            provider.withheld.clear()

    def has_any(self, pool: PoolState) -> bool:
        """Whether this pass has found capacity for someone in the pool."""
        return bool(self._slots.get(pool))

    def find_for_admitted(self, pool: PoolState) -> None:
        """Free capacity for leases that the pool has admitted and cannot serve."""
        short = capacity.shortfall(self._state, pool, 0) - pool.resumable
        if short > 0 and not capacity.growth(self._state, pool):
            self._find(pool, min(capacity.machines_for(pool, short), capacity.pool_room(pool)))

    def find(self, pool: PoolState, tenant: str) -> bool:
        """Free capacity for one more slot. Return False if there is none to be had yet."""
        slots = self._slots.get(pool, Counter()) + Counter([tenant if pool.spec.dedicates else ""])
        if pool.spec.dedicates:
            machines = sum(capacity.machines_for(pool, count) for count in slots.values())
            machines += capacity.machines_owed(pool)
        else:
            machines = capacity.machines_owed(pool, besides=slots.total())
        if not self._find(pool, machines):
            return False
        self._slots[pool] = slots
        return True

    def _find(self, pool: PoolState, machines: int) -> bool:
        state = self._state
        if machines > capacity.pool_room(pool) or not capacity.may_add_machines(state, pool):
            return False
        found = sum(self._machines[pool, provider] for provider in pool.capped)
        for _ in range(machines - capacity.growth(state, pool) - found):
            usable = [provider for provider in pool.capped if self._may_create(pool, provider)]
            chosen = next((provider for provider in usable if self._is_freeing(provider)), None)
            chosen = chosen or next((each for each in usable if self._free(pool, each)), None)
            if chosen is None:
                for provider in usable:
                    self._awaited_by.setdefault(provider, {})[pool] = None
                return False
            self._machines[pool, chosen] += 1
            self._counted[chosen] += 1
        return True

    def _may_create(self, pool: PoolState, provider: ProviderState) -> bool:
        if capacity.leaves_one(provider, pool):
            return False
        planned = capacity.provider_room(provider, pool) + self._machines[pool, provider]
        return planned < capacity.creates_allowed(self._state, pool, provider.spec.name)

    def _is_freeing(self, provider: ProviderState) -> bool:
        """Whether a machine is being deleted there that nobody counts on yet."""
        over = max(0, capacity.existing(provider) - (provider.spec.max_machines or 0))
        return provider.leaving - over > self._counted[provider]

    def _free(self, pool: PoolState, provider: ProviderState) -> bool:
        """Delete unneeded machines until room is being freed. A lowered cap takes several."""
        reason = Reason.YIELDS_TO_POOL(pool=pool.spec.name, provider=provider.spec.name)
        while machine := next(removal.yieldable(self._state, provider, pool), None):
            mutations.move_machine(self._state, machine, Trigger.SCALE_DOWN, reason)
            if self._is_freeing(provider):
                return True
        return False

    def withhold(self, pool: PoolState, tenant: str, headroom: int) -> int:
        """Return the pool's headroom, less free slots on machines that must come free."""
        for provider in pool.capped if self._awaited_by else ():
            awaited = any(other is not pool for other in self._awaited_by.get(provider, ()))
            if awaited and headroom > 0:
                headroom -= slots_to_withhold(self._state, pool, provider, tenant)
                if headroom <= 0:
                    provider.withheld[pool] = None
        return headroom


def slots_to_withhold(state: State, pool: PoolState, provider: ProviderState, tenant: str) -> int:
    """Return the pool's free slots there, on machines that go idle when their jobs end.

    A caller may hold its slot for days, so its machine is not waited for.
    """
    slots = 0
    for machine in provider.unfilled.values():
        leases = state.leases_on[machine.id].values()
        if machine.pool == pool.spec.name and leases and all(lease.forge for lease in leases):
            counts = machine.contribution
            slots += counts.supply + (counts.dedicated if counts.tenant == tenant else 0)
    return slots
