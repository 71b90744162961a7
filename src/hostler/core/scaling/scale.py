"""The third pass: waiting leases plus the warm target, against supply."""

from itertools import islice

from hostler.core.accounting import backoff, capacity, mutations, provider_choice
from hostler.core.lifecycle import drift, machines
from hostler.core.model.records import CALLERS, Machine, MachineState
from hostler.core.model.state import PoolState, ProviderState, State
from hostler.core.scaling.dedication import Yielding
from hostler.core.spec import Source
from hostler.core.warm import warm_target

LONGEST_BILLING_MARGIN = 120.0  # for the delete to finish inside the paid period


def scale(state: State, pool: PoolState) -> None:
    bare = pool.spec.calls_home and not warm_target.listens(pool.spec)
    short = capacity.shortfall(state, pool, pool.level.create if bare else 0)
    if short > 0 and pool.resumable and not state.stopping and not pool.paused:
        short = _resume(state, pool, short)
    to_park = warm_target.suspended_target(state, pool) - len(pool.parked)
    count = capacity.machines_for(pool, short + max(0, to_park) * pool.spec.slots_per_machine)
    if count:
        _create(state, pool, count, capacity.machines_for(pool, short))
    if pool.fallbacks:
        drift.make_room(state, pool)
    if pool.kept and not pool.paused:
        _make_room(state, pool)
    if pool.dedicated:
        _shrink_dedicated(state, pool)
    if pool.idle or pool.parked:
        _shrink(state, pool, pool.level.keep if bare else 0, to_park)


def _resume(state: State, pool: PoolState, short: int) -> int:
    for machine in list(pool.parked.values()):
        if short > 0 and machine.tally.resumable:
            short -= machine.tally.resumable
            machines.resume(state, machine, f"resume: {capacity.numbers(pool)}")
    return short


def _create(state: State, pool: PoolState, count: int, awake: int) -> None:
    """Those after the first `awake` are for the suspended tier."""
    spec = pool.spec
    count = min(count, capacity.growth(state, pool))
    if not count:
        return
    target = f", warm target {pool.level.create} ({pool.level.reason})" if pool.level.create else ""
    reason = f"create {count} in {spec.name}: {capacity.numbers(pool)}{target}"
    for made in range(count):
        source = _choose_source(state, pool, to_suspend=made >= awake)
        if source is None or _throttled(state, pool, state.providers[source.provider]):
            break
        provider_choice.used(state, pool, source)
        backoff.spend(state, backoff.machine_gates(spec.name, source.provider))
        machine = Machine(
            state.name("m"), spec.name, source.provider, MachineState.CREATING, state.now, reason,
            state.now, spec.slots, spec.max_uses, spec.calls_home, source.template, source.price,
        )  # fmt: skip
        machine.guard = source.guard
        mutations.add_machine(state, machine)
        capacity.promise(state, pool)


def _choose_source(state: State, pool: PoolState, to_suspend: bool) -> Source | None:
    usable = [
        source
        for source in provider_choice.in_order(state, pool)
        if capacity.provider_room(state.providers[source.provider], pool)
        and capacity.source_allowance(state, pool, source.provider)
        and (not to_suspend or state.providers[source.provider].spec.can_suspend)
    ]
    return provider_choice.choose(state, pool, usable) if usable else None


def _throttled(state: State, pool: PoolState, provider: ProviderState) -> bool:
    name = pool.spec.name
    ready_at = max(pool.bucket.ready_at(), provider.bucket.ready_at())
    if state.wait_until(ready_at, "pool", name):
        message = f"pool {name} is creating machines as fast as its rate limits allow"
        problem = backoff.report(state, f"rate/{name}", message, name, warning=False)
        backoff.pause(state, problem, ready_at + 1.0)
        return True
    for kind, owner in (("pool", pool), ("provider", provider)):
        if owner.bucket.is_limited:
            owner.bucket.take(state.now)
            state.keep(f"rate/{kind}/{owner.spec.name}", owner.bucket.full_at)
    return False


def _make_room(state: State, pool: PoolState) -> None:
    """Failed machines that are kept for a look give up the cap to anyone who waits."""
    slots = sum(pool.backlog.values()) + len(pool.knocking) + capacity.shortfall(state, pool, 0)
    wanted = capacity.machines_for(pool, slots) - capacity.pool_room(pool) - pool.leaving
    for machine in list(islice(pool.kept.values(), max(0, wanted))):
        _delete(state, machine, f"its place under the cap is needed: {capacity.numbers(pool)}")


def _shrink(state: State, pool: PoolState, keep: int, to_park: int) -> None:
    if capacity.existing(pool) - pool.leaving > pool.spec.max_machines:
        for machine in list(islice(_unneeded(pool), capacity.staying_over_cap(pool))):
            _delete(state, machine, f"over the cap: {capacity.numbers(pool)}")
    for machine in list(islice(pool.parked.values(), max(0, -to_park))):
        if machine.state is MachineState.SUSPENDED:
            _delete(state, machine, "the suspended tier has more than it needs")
    surplus = pool.supply - capacity.needed(pool) - max(keep, pool.reserved)
    surplus -= _about_to_be_needed(state, pool) if pool.backlog else 0
    if surplus <= 0:
        return
    if to_park > 0:
        coming = pool.supply - capacity.ready(pool)
        parked = _park(state, pool, to_park, capacity.ready(pool) - keep, surplus)
        # What still boots for the tier is no surplus either.
        surplus -= max(parked, min(to_park * pool.spec.slots_per_machine, parked + coming))
    expired = sorted(capacity.removable(state, pool), key=lambda machine: machine.created_at)
    for machine in reversed(expired) if pool.level.newest_first else expired:
        if 0 < machine.tally.supply <= surplus and not _paid_for(state, pool, machine):
            surplus -= machine.tally.supply
            idle = f"idle for {state.now - machine.idle_since:.0f} s"
            _delete(state, machine, f"{idle}: {capacity.numbers(pool)}, warm target {keep}")


def _about_to_be_needed(state: State, pool: PoolState) -> int:
    """Jobs whose registrations have only just begun to fail. Their machines would be made again."""
    jobs = 0
    for forge, count in pool.backlog.items():
        problem = state.problems.get(f"register/{forge}")
        if problem and state.wait_until(problem.since + backoff.LONGEST, "pool", pool.spec.name):
            jobs += count
    return jobs


def _shrink_dedicated(state: State, pool: PoolState) -> None:
    """They are no warm capacity, since the next job may be another repository's."""
    if CALLERS in pool.asking:  # unlike a runner's lease, a caller's waits on a full pool
        Yielding(state).make_room(pool, CALLERS, capacity.shortfall(state, pool, 0))
    unneeded = set(capacity.unneeded_dedicated(pool))
    for machine in [m for m in capacity.removable(state, pool) if m in unneeded]:
        if not _paid_for(state, pool, machine):
            idle = f"idle for {state.now - machine.idle_since:.0f} s"
            _delete(state, machine, f"{idle}, and it may serve no other repository")


def _park(state: State, pool: PoolState, wanted: int, awake_to_spare: int, surplus: int) -> int:
    """Returns the slots put to sleep. What still boots is no stand-in for a warm machine."""
    parked = 0
    for machine in list(pool.idle.values()):
        slots, fresh = machine.tally.supply, not machine.uses or not machine.max_uses
        can_suspend = state.providers[machine.provider].spec.can_suspend
        if wanted and 0 < slots <= min(awake_to_spare, surplus) - parked and fresh and can_suspend:
            wanted, parked = wanted - 1, parked + slots
            mutations.move_machine(
                state, machine, MachineState.SUSPENDING, "for the suspended tier"
            )
    return parked


def _unneeded(pool: PoolState) -> list[Machine]:
    asleep = [m for m in pool.parked.values() if m.state is MachineState.SUSPENDED]
    return asleep + ([] if pool.reserved else list(pool.idle.values()))


def _paid_for(state: State, pool: PoolState, machine: Machine) -> bool:
    """Whether deleting it now would save nothing."""
    period = state.providers[machine.provider].spec.billing_period
    if not period:
        return False
    started = machine.sent_at or machine.created_at
    period_ends = started + ((state.now - started) // period + 1) * period
    margin = min(LONGEST_BILLING_MARGIN, period / 10)
    return state.wait_until(period_ends - margin, "pool", pool.spec.name)


def _delete(state: State, machine: Machine, reason: str) -> None:
    mutations.move_machine(state, machine, MachineState.DELETING, reason)
