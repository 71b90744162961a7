"""Count machines and slots. Every scaling decision takes its numbers from here.

- *existing*: every machine that may cost money, deleting and uncertain ones too. Caps apply to it.
- *supply*: free slots on healthy machines that are ready or on their way.
- *removable*: machines that are ready, have no lease and are past their idle time; `removal.py`.
- *headroom*: how many more leases a pool can *admit*, which means promise a slot to.

The free slots of a dedicated machine are not supply. They count for its own tenant alone.
"""

from collections import Counter
from math import inf

from hostler.core.accounting import backoff, budget, caps, provider_choice
from hostler.core.model.problem_keys import machine_backoffs
from hostler.core.model.records import (
    CALLERS,
    ON_THE_WAY,
    PARKED,
    UNCOUNTED,
    Contribution,
    Machine,
    MachineState,
)
from hostler.core.model.state import PoolState, ProviderState, SharedCap, State
from hostler.core.reports import Power
from hostler.core.sizes import Size

ALIVE = (None, Power.STARTING, Power.RUNNING)


NOTHING = Contribution()


def free_slots(state: State, machine: Machine) -> int:
    """Return how many more leases the machine could take now, within its `max_uses`."""
    free = machine.slots - len(state.leases_on[machine.id])
    return min(free, machine.max_uses - machine.uses) if machine.max_uses else free


def is_healthy(state: State, machine: Machine) -> bool:
    """Whether nothing suggests that the machine is gone, stopped, unreachable or broken."""
    return (
        not machine.uncertain
        and not machine.silent
        and (machine.denied_at is None or machine.connected)
        and machine.power in ALIVE
        and machine.health_failures < state.pool_of(machine).spec.failure_threshold
    )


def contribution(state: State, machine: Machine) -> Contribution:
    """Return what the machine adds to the counts as it is now."""
    counts = _by_state(state, machine)
    if machine.uncertain and machine.live:
        counts = counts._replace(uncertain=True)
    if machine.fallback and machine.state is MachineState.READY:
        counts = counts._replace(fallback=True)
        if not state.pool_of(machine).falls_back:
            return counts._replace(supply=0, rank=-1)
    if machine.paid_since is not None and counts.supply and not machine.uses:
        counts = counts._replace(rebuilt=True)
    if tenant := counts.supply and machine.dedicated_to:
        return counts._replace(supply=0, rank=-1, dedicated=counts.supply, tenant=tenant)
    return counts


def _by_state(state: State, machine: Machine) -> Contribution:
    stage, cost = machine.state, machine.price
    if stage is MachineState.READY:
        taken = len(state.leases_on[machine.id])
        free = free_slots(state, machine) if is_healthy(state, machine) else 0
        rank = taken if free and machine.connected else -1
        return Contribution(free, rank, not taken, False, 0, False, cost)
    if stage in ON_THE_WAY:
        free = free_slots(state, machine) if is_healthy(state, machine) else 0
        awaits_runner = free and not machine.calls_home and machine.sent_at is None
        unanswered = machine.confirmed_at is None and not machine.uncertain
        return Contribution(free, 0 if awaits_runner else -1, cost=cost, unanswered=unanswered)
    if stage is MachineState.GONE:
        return NOTHING
    if stage in PARKED:
        parked = not state.leases_on[machine.id]
        asleep = stage is MachineState.SUSPENDED
        billed = not asleep or state.providers[machine.provider].spec.billing_period
        resumable = free_slots(state, machine) if parked and asleep else 0
        return Contribution(parked=parked, resumable=resumable, cost=cost if billed else 0.0)
    leaving = stage is MachineState.DELETING and not machine.call_failures
    kept = stage is MachineState.DRAINING and bool(machine.kept_until)
    return Contribution(0, -1, False, False, 0, leaving, cost, kept)


def enter(state: State, machine: Machine) -> None:
    """Count a machine that existed before these indexes did, and whose cost is already booked."""
    pool, provider = state.pool_of(machine), state.providers[machine.provider]
    pool.machines[machine.id] = provider.machines[machine.id] = machine
    machine.contribution = Contribution(cost=contribution(state, machine).cost)
    pool.root.hourly_cost += machine.contribution.cost
    for cap in caps.over(state, pool, machine.provider):
        caps.count(cap, machine, 1, 0)
    recount(state, machine)


def recount(state: State, machine: Machine) -> None:
    """Update the pool's and the provider's counts after any change to one machine."""
    old = machine.contribution
    new = contribution(state, machine)
    live = machine.state is not MachineState.GONE
    if new == old and old is not UNCOUNTED and live:
        return
    pool, provider = state.pool_of(machine), state.providers[machine.provider]
    key = machine.id
    if old is UNCOUNTED:
        pool.machines[key] = provider.machines[key] = machine
    if not live:
        del pool.machines[key], provider.machines[key]
    machine.contribution = new
    pool.supply += new.supply - old.supply
    pool.resumable += new.resumable - old.resumable
    pool.unanswered += new.unanswered - old.unanswered
    pool.uncertain += new.uncertain - old.uncertain
    provider.uncertain += new.uncertain - old.uncertain
    pool.leaving += new.leaving - old.leaving
    if new.rank != old.rank:
        if old.rank >= 0:
            del pool.open[old.rank][key]
            if not pool.open[old.rank]:
                del pool.open[old.rank]
        if new.rank >= 0:
            pool.open.setdefault(new.rank, {})[key] = machine
    if new.tenant != old.tenant:
        if old.tenant:
            del pool.dedicated[old.tenant][key]
            if not pool.dedicated[old.tenant]:
                del pool.dedicated[old.tenant]
        if new.tenant:
            pool.dedicated.setdefault(new.tenant, {})[key] = machine
    if new.idle != old.idle:
        _include(pool.idle, machine, new.idle)
    if new.parked != old.parked:
        _include(pool.parked, machine, new.parked)
    if new.fallback != old.fallback:
        _include(pool.fallbacks, machine, new.fallback)
    if new.rebuilt != old.rebuilt:
        _include(pool.rebuilt, machine, new.rebuilt)
    if new.kept != old.kept:
        _include(pool.kept, machine, new.kept)
    if new.cost != old.cost:
        budget.change_hourly_cost(state, pool, new.cost - old.cost)
    state.replan(pool)
    if pool.cap or provider.cap:
        for cap in caps.over(state, pool, machine.provider):
            _recount_under(state, cap, machine, old)


def _recount_under(state: State, cap: SharedCap, machine: Machine, old: Contribution) -> None:
    new = machine.contribution
    if new.idle or new.parked or new.kept or new.rank >= 0 or new.dedicated:
        cap.unfilled[machine.id] = machine
    else:
        cap.unfilled.pop(machine.id, None)
    added, leaving = (old is UNCOUNTED) - (not machine.live), new.leaving - old.leaving
    if added or leaving:
        caps.count(cap, machine, added, leaving)
    if added or leaving or (new.kept, new.uncertain) != (old.kept, old.uncertain):
        state.due_caps[cap] = None


def resize(state: State, machine: Machine, size: Size) -> None:
    """Count a machine at the size, and the price, that its provider says it has."""
    pool, cap = state.pool_of(machine), state.providers[machine.provider].cap
    if cap and cap.weighs:
        caps.count(cap, machine, -1, -machine.contribution.leaving)
        machine.size = size
        caps.count(cap, machine, 1, machine.contribution.leaving)
        state.due_caps[cap] = None
    machine.size = size
    machine.price = provider_choice.price(pool, machine.provider, size, machine.price)
    state.save(machine)
    recount(state, machine)
    for lease in state.leases_on[machine.id].values():
        if runner := state.runner_of.get(lease.id):
            runner.size, runner.price = size, machine.price / machine.slots
            state.save(runner)


def _include(members: dict[str, Machine], machine: Machine, included: bool) -> None:
    if included:
        members[machine.id] = machine
    else:
        del members[machine.id]


def existing(owner: PoolState | ProviderState) -> int:
    return len(owner.machines)


def over_cap(state: State, machine: Machine) -> bool:
    """Whether the machine's pool or provider has more machines than its cap allows."""
    pool = state.pool_of(machine)
    shared = caps.over(state, pool, machine.provider)
    return existing(pool) > pool.spec.max_machines or any(c.used.exceeds(c.limit) for c in shared)


def own_room(pool: PoolState) -> int:
    """Return how many machines the pool's own cap allows, if its other shapes gave way."""
    return max(0, pool.spec.max_machines - existing(pool))


def pool_room(pool: PoolState) -> int:
    """Return how many machines the pool's own cap still allows."""
    return int(min(own_room(pool), caps.room(pool.cap, pool))) if pool.cap else own_room(pool)


def provider_room(provider: ProviderState, pool: PoolState) -> float:
    """Return how many machines the provider's cap allows, less other pools' promises."""
    if pool.unread and provider.spec.name in pool.unread:
        return 0
    if provider.cap is None:
        return inf
    cap, room = provider.cap, caps.room(provider.cap, pool)
    if not room:
        return 0
    # A hold may take the room that the pool has left to others, which must not cost its promise.
    kept = min(room, pool.promises.get(cap, 0)) if cap.holds and cap.keeps_holds else 0
    return max(kept, room - leaves_one(provider, pool))


def leaves_one(provider: ProviderState, pool: PoolState) -> bool:
    """Whether the pool must leave the last machine under a shared cap to the other pools.

    A create with an unknown outcome counts until the provider's horizon. So neither a burst of
    unanswered creates, nor the retries of such failures, may fill the whole cap.
    """
    cap = provider.spec.max_machines
    if cap is None or len(provider.pools) < 2:
        return False
    return 2 * pool.unanswered >= max(cap, 1) or (pool.uncertain > 0 and provider.uncertain > 1)


def creates_allowed(state: State, pool: PoolState, provider: str) -> float:
    """Return how many creates the backoffs allow the pool on this provider now."""
    if not state.problems:
        return inf
    return backoff.attempts_allowed(state, machine_backoffs(pool.spec.name, provider))


def may_add_machines(state: State, pool: PoolState) -> bool:
    """Whether no shutdown, pause or spent budget keeps the pool from growing."""
    return not (state.stopping or pool.paused or budget.exceeds(state, pool))


def growth(state: State, pool: PoolState, *, at_once: bool = True) -> int:
    """Return how many machines the pool may add.

    With `at_once` false, pauses, backoffs and budgets are ignored, since they will end.
    """
    room = pool_room(pool)
    if not room or state.stopping or (at_once and not may_add_machines(state, pool)):
        return 0
    available = 0.0
    for source in pool.spec.sources:
        free = provider_room(state.providers[source.provider], pool)
        available += min(free, creates_allowed(state, pool, source.provider)) if at_once else free
    return int(min(room, available))


def spare(pool: PoolState) -> int:
    """Return the supply that no admitted lease will need.

    It is negative if machines must be added.
    """
    if pool.spec.dedicates:
        return pool.supply - _in_whole_machines(pool, pool.reserved)
    return pool.supply - len(pool.waiting) - pool.reserved


def needed(pool: PoolState) -> int:
    """Return the supply that the waiting leases will take."""
    return _in_whole_machines(pool, 0) if pool.spec.dedicates else len(pool.waiting)


def _in_whole_machines(pool: PoolState, reserved: int) -> int:
    """Return the slots that tenants need when each must have whole machines."""
    asking = pool.asking | {CALLERS: pool.asking.get(CALLERS, 0) + reserved}
    machines = sum(machines_for(pool, n - dedicated(pool, name)) for name, n in asking.items())
    return machines * pool.spec.slots_per_machine


def dedicated(pool: PoolState, tenant: str) -> int:
    """Return the free slots on a tenant's own machines, but for machines that it gave up."""
    avoided = {lease.avoid for lease in pool.avoiding.values()}
    machines = pool.dedicated.get(tenant, {}).values()
    return sum(machine.contribution.dedicated for machine in machines if machine.id not in avoided)


def asked(pool: PoolState, tenant: str) -> int:
    """Return how many of a tenant's admitted leases have no slot yet."""
    return pool.asking.get(tenant, 0) + (pool.reserved if tenant == CALLERS else 0)


def lacking(pool: PoolState, tenant: str) -> int:
    """Return the slots that a tenant needs beyond its own machines, or minus those it can spare."""
    return asked(pool, tenant) - dedicated(pool, tenant)


def ready(pool: PoolState) -> int:
    """Return the supply that has finished booting."""
    return sum(m.contribution.supply for machines in pool.open.values() for m in machines.values())


def available(pool: PoolState) -> int:
    """Return how many slots a new caller could have at once."""
    own = max(0, -lacking(pool, CALLERS)) if pool.dedicated else 0
    return 0 if pool.paused else own + max(0, min(ready(pool), spare(pool)))


def headroom(state: State, pool: PoolState, *, at_once: bool = True) -> int:
    """Return how many more leases the pool can admit.

    It is negative if it has admitted too many.
    """
    added = growth(state, pool, at_once=at_once) * pool.spec.slots_per_machine
    room = spare(pool) + pool.resumable
    if room < 0 and pool.reserved and added and at_once:
        # A reservation starts nothing, so it may not use up the one create that a backoff allows.
        later = headroom(state, pool, at_once=False)
        unreserved = pool.supply + pool.resumable - needed(pool)
        return min(later, min(0, unreserved) + added)
    return room + added


def headroom_for(state: State, pool: PoolState, tenant: str, *, at_once: bool = True) -> int:
    """Return the headroom for one tenant, with the machines that are or will be its own."""
    room = headroom(state, pool, at_once=at_once)
    if not pool.spec.dedicates:
        return room
    slots = pool.spec.slots_per_machine
    room -= room % slots  # machines of an earlier config may leave a remainder
    if (short := lacking(pool, tenant)) < 0:
        return max(0, room) - short
    return room if room < 0 else room + -short % slots


def machines_for(pool: PoolState, slots: int) -> int:
    """Return how many of the pool's machines it takes to have so many slots."""
    return max(0, -(-slots // pool.spec.slots_per_machine))


def machines_owed(pool: PoolState, besides: int = 0) -> int:
    """Return the machines that the pool must add for its admitted leases and `besides` more."""
    return machines_for(pool, besides - min(0, spare(pool) + pool.resumable))


def shortfall(state: State, pool: PoolState, warm_slots: int) -> int:
    """Return the slots to add for the waiting leases and `warm_slots` spares.

    A lease that was replaced cannot use the machine that it gave up.
    """
    short = needed(pool) + warm_slots - pool.supply
    if pool.avoiding:
        for avoided, count in Counter(lease.avoid for lease in pool.avoiding.values()).items():
            unusable = (
                state.machines[avoided].contribution.supply if avoided in state.machines else 0
            )
            short = max(short, count - (pool.supply - unusable))
    return short


def promise(state: State, pool: PoolState) -> None:
    """Set aside, under shared caps, the machines that the pool's admitted leases will need."""
    owed = machines_owed(pool)
    if not owed and not pool.promises:
        return
    owed = min(owed, pool_room(pool))
    names = [source.provider for source in provider_choice.in_order(state, pool)]
    if len(names) > 1:
        names.sort(key=lambda name: not creates_allowed(state, pool, name))
        if pool.paused or budget.exceeds(state, pool):  # it may be long, so it blocks nobody
            names.sort(key=lambda name: state.providers[name].cap is not None)
    promises: dict[SharedCap, int] = {}
    for name in names:
        portion = int(min(owed, provider_room(state.providers[name], pool)))
        owed -= portion
        for cap in caps.over(state, pool, name) if portion else ():
            promises[cap] = promises.get(cap, 0) + portion
    caps.promise(state, pool, promises)


def numbers(pool: PoolState) -> str:
    """Return the pool's counts in words, for the reason of a decision."""
    machines = pool.cap.used.machines if pool.cap else existing(pool)
    return (
        f"{len(pool.waiting)} waiting, {pool.supply} free, {pool.in_use} busy, "
        f"{machines} of {pool.spec.max_machines} machines"
    )
