"""Find the machines that may be removed: idle ones, those over a cap, and those that can yield."""

from collections.abc import Iterator
from math import inf

from hostler.core.accounting import capacity, caps
from hostler.core.model.loads import NO_LOAD
from hostler.core.model.records import Machine, MachineState
from hostler.core.model.state import PoolState, SharedCap, State
from hostler.core.model.structures import Wake


def staying_over_cap(pool: PoolState) -> int:
    """Return how many more machines must go for the pool to be within its cap.

    One whose delete keeps failing is already going, and is no reason to remove another.
    """
    staying = sum(m.state is not MachineState.DELETING for m in pool.machines.values())
    return max(0, staying - pool.spec.max_machines)


def is_over(state: State, cap: SharedCap) -> bool:
    """Whether more machines must go for a shared cap to hold. Orphans and draining ones will."""
    if not cap.used.minus(cap.leaving).exceeds(cap.limit):
        return False
    going, staying = (MachineState.DELETING, MachineState.DRAINING), NO_LOAD
    for machine in caps.machines_under(state, cap):
        if machine.pool and machine.state not in going:
            staying = staying.plus(caps.weight(cap, machine.size))
    return staying.exceeds(cap.limit)


def removable(state: State, pool: PoolState) -> Iterator[Machine]:
    """Yield the idle machines that are past their idle time, and set a timer for the next one."""
    for machine in pool.idle.values():
        if state.wait_until(machine.idle_since + pool.level.idle_time, Wake.POOL, pool.spec.name):
            return
        yield machine


def may_yield(state: State, cap: SharedCap) -> bool:
    """Whether the cap has a machine with room that no admitted lease is about to take."""
    return any(
        not machine.contribution.supply or capacity.spare(state.pool_of(machine)) > 0
        for machine in cap.unfilled.values()
    )


def yieldable(state: State, cap: SharedCap, asking: PoolState) -> Iterator[Machine]:
    """Yield the machines that may be deleted so that `asking` gets room under a shared cap.

    Failed machines that are kept for inspection come first. Other pools' unneeded ones follow,
    beginning with the pool that would next delete one anyway.
    """
    pools = dict.fromkeys(state.pool_of(machine) for machine in cap.unfilled.values())
    for pool in pools:
        yield from (m for m in pool.kept.values() if cap.provider in ("", m.provider))
    others = (pool for pool in pools if pool is not asking and (pool.idle or pool.parked))
    for pool in sorted(others, key=_next_scale_down):
        unneeded = capacity.spare(pool) + pool.resumable
        dedicated_to_spare = set(unneeded_dedicated(pool))
        for machine in (*pool.parked.values(), *pool.idle.values()):
            slots = machine.contribution.supply + machine.contribution.resumable
            settled = machine.state is not MachineState.SUSPENDING
            if machine.contribution.dedicated and machine not in dedicated_to_spare:
                continue
            if cap.provider in ("", machine.provider) and slots <= unneeded and settled:
                unneeded -= slots
                yield machine


def _next_scale_down(pool: PoolState) -> float:
    """Return when the pool's longest idle machine is due to go. A warm one never is."""
    oldest = next(iter(pool.idle.values()), None)
    if oldest is None or (oldest.contribution.supply and capacity.spare(pool) <= pool.level.keep):
        return inf
    return oldest.idle_since + pool.level.idle_time


def unneeded_dedicated(pool: PoolState) -> Iterator[Machine]:
    """Yield the dedicated machines that no admitted lease needs, longest idle first."""
    for tenant, machines in pool.dedicated.items():
        need = capacity.asked(pool, tenant)
        to_spare = capacity.dedicated(pool, tenant) - need
        for machine in sorted(
            machines.values(), key=lambda m: (not m.contribution.idle, m.idle_since)
        ):
            if not need or machine.contribution.dedicated <= to_spare:
                to_spare -= machine.contribution.dedicated
                yield machine
