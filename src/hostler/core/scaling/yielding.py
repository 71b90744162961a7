"""Free capacity under a shared cap for whoever is first in line, at the cost of other pools.

A machine that is already being deleted is counted on first. Then a machine that nobody needs is
deleted. With neither, other pools' machines take no later job, so that one of them comes free.

A large machine needs the room of several small ones. So whatever is free or comes free is held for
it, and later jobs wait even if they would fit.
"""

from collections import Counter
from collections.abc import Callable
from math import inf

from hostler.core.accounting import capacity, caps, mutations, removal
from hostler.core.model.reasons import Reason
from hostler.core.model.state import PoolState, SharedCap, State
from hostler.core.model.transitions import Trigger


class FreedCapacity:
    """The capacity that one pass counts on being freed, so that each machine goes to one pool.

    The pools that `is_planned` give up their holds at the `shared` caps, and ask again in turn.
    """

    def __init__(
        self, state: State, shared: list[SharedCap], is_planned: Callable[[PoolState], bool]
    ) -> None:
        self._state, self._shared = state, shared
        self._slots: dict[PoolState, dict[str, int]] = {}  # by tenant, for those not yet admitted
        self._machines: Counter[tuple[PoolState, str]] = Counter()  # by provider
        self._awaited_by: dict[SharedCap, dict[PoolState, None]] = {}
        self._held = {cap: (cap.held, cap.blocked_for) for cap in shared if cap.holds}
        for cap in shared:
            cap.withheld.clear()
        self.released: dict[PoolState, None] = {}
        for cap in self._held:
            for pool in list(filter(is_planned, cap.holds)):
                caps.release(cap, pool)
                self.released[pool] = None

    def finish(self) -> None:
        """End the pass. Those next in line are planned if a hold has been given up."""
        for cap in self._shared:
            for pool in list(cap.holds) if cap.holds and not cap.keeps_holds else ():
                caps.release(cap, pool)
        for cap, (held, blocked_for) in self._held.items():
            if cap.blocked_for and not cap.weighs:
                continue  # nothing is free, and who is first is settled when something is
            if held.exceeds(cap.held) or (blocked_for and not cap.blocked_for):
                self._state.due_caps[cap] = None

    def has_any(self, pool: PoolState) -> bool:
        """Whether this pass has found capacity for someone in the pool."""
        return bool(self._slots.get(pool))

    def find_for_admitted(self, pool: PoolState) -> None:
        """Free capacity for leases that the pool has admitted and cannot serve."""
        short = capacity.shortfall(self._state, pool, 0) - pool.resumable
        if pool.reserved and any(cap.keeps_holds for cap in pool.capped):
            # It may have been admitted for an idle machine's room, which another shape could take.
            short = max(short, -capacity.spare(pool) - pool.resumable)
            if short > 0:
                self._find(pool, min(capacity.machines_for(pool, short), capacity.own_room(pool)))
        elif pool.waiting and short > 0 and not capacity.growth(self._state, pool):
            self._find(pool, min(capacity.machines_for(pool, short), capacity.own_room(pool)))

    def find(self, pool: PoolState, tenant: str) -> bool:
        """Free capacity for one more slot. Return False if there is none to be had yet."""
        slots, tenant = dict(self._slots.get(pool, ())), tenant if pool.spec.dedicates else ""
        slots[tenant] = slots.get(tenant, 0) + 1
        if pool.spec.dedicates:
            machines = sum(capacity.machines_for(pool, count) for count in slots.values())
            machines += capacity.machines_owed(pool)
        else:
            machines = capacity.machines_owed(pool, besides=slots[tenant])
        if not self._find(pool, machines):
            return False
        self._slots[pool] = slots
        return True

    def is_shut_out(self, pool: PoolState) -> bool:
        """Whether the pool has no room, and is behind someone else for all that could come free."""
        if capacity.spare(pool) > 0 or pool.resumable or pool.spec.dedicates or pool.promises:
            return False
        for cap in pool.capped:
            if cap.unfilled and removal.may_yield(self._state, cap):
                return False
        if pool.cap and _is_behind([pool.cap], pool):
            return True
        providers = (source.provider for source in pool.spec.sources)
        return all(_is_behind(caps.over(self._state, pool, name), pool) for name in providers)

    def _find(self, pool: PoolState, machines: int) -> bool:
        state = self._state
        if machines > capacity.own_room(pool) or not capacity.may_add_machines(state, pool):
            return False
        providers = [source.provider for source in pool.spec.sources]
        found = sum(self._machines[pool, provider] for provider in providers)
        for _ in range(machines - capacity.growth(state, pool) - found):
            usable = {
                name: over
                for name in providers
                if (over := caps.over(state, pool, name)) and self._may_create(pool, name)
            }
            chosen = next((name for name in usable if not _short_of(usable[name], pool)), None)
            chosen = chosen or next((n for n in usable if self._free(pool, usable[n])), None)
            if chosen is None:
                self._wait(pool, list(usable.values()))
                return False
            self._machines[pool, chosen] += 1
            for cap in usable[chosen]:
                caps.hold(cap, pool)
        return True

    def _may_create(self, pool: PoolState, name: str) -> bool:
        state, provider = self._state, self._state.providers[name]
        if capacity.leaves_one(provider, pool) or name in pool.unread:
            return False
        if (allowed := capacity.creates_allowed(state, pool, name)) < inf:
            room = min(capacity.provider_room(provider, pool), capacity.pool_room(pool))
            if room + self._machines[pool, name] >= allowed:
                return False
        return not (provider.cap and caps.is_out_of_reach(state, provider.cap, pool))

    def _free(self, pool: PoolState, over: list[SharedCap]) -> bool:
        """Delete unneeded machines until room is being freed. A lowered cap takes several."""
        if _is_behind(over, pool):
            return False
        while cap := _short_of(over, pool):
            if not cap.unfilled:
                return False
            short, unneeded = caps.lacks(cap, pool), removal.yieldable(self._state, cap, pool)
            helpful = (m for m in unneeded if any(caps.weight(cap, m.size)[n] for n in short))
            if (machine := next(helpful, None)) is None:
                return False
            where = cap.provider or pool.root.spec.name
            reason = Reason.YIELDS_TO_POOL(pool=pool.spec.name, provider=where)
            mutations.move_machine(self._state, machine, Trigger.SCALE_DOWN, reason)
        return True

    def _wait(self, pool: PoolState, choices: list[list[SharedCap]]) -> None:
        """Note at which caps the pool waits. If it is the first to, it holds their room."""
        held: dict[SharedCap, None] = {}
        for over in choices:
            if (cap := _short_of(over, pool)) is None:
                continue
            self._awaited_by.setdefault(cap, {})[pool] = None
            if cap.keeps_holds and not _is_behind(over, pool) and cap.blocked_for is None:
                cap.blocked_for = pool
                held |= dict.fromkeys(over[: over.index(cap) + 1])
        for cap in held:
            caps.hold(cap, pool)

    def withhold(self, pool: PoolState, tenant: str, headroom: int) -> int:
        """Return the pool's headroom, less free slots on machines that must come free."""
        for cap in pool.capped if self._awaited_by else ():
            awaited = any(other is not pool for other in self._awaited_by.get(cap, ()))
            if awaited and headroom > 0:
                headroom -= slots_to_withhold(self._state, pool, cap, tenant)
                if headroom <= 0:
                    cap.withheld[pool] = None
        return headroom


def _short_of(over: list[SharedCap], pool: PoolState) -> SharedCap | None:
    """Return the first of these caps that has too little left for one of the pool's machines."""
    for cap in over:
        if caps.lacks(cap, pool):
            return cap
    return None


def _is_behind(over: list[SharedCap], pool: PoolState) -> bool:
    """Whether the pool lacks room at a cap whose next room is held for someone else."""
    return any(cap.blocked_for not in (None, pool) and caps.lacks(cap, pool) for cap in over)


def slots_to_withhold(state: State, pool: PoolState, cap: SharedCap, tenant: str) -> int:
    """Return the pool's free slots under the cap, on machines that go idle when their jobs end.

    A caller may hold its slot for days, so its machine is not waited for.
    """
    slots = 0
    for machine in cap.unfilled.values():
        leases = state.leases_on[machine.id].values()
        if machine.id in pool.machines and leases and all(lease.forge for lease in leases):
            counts = machine.contribution
            slots += counts.supply + (counts.dedicated if counts.tenant == tenant else 0)
    return slots
