"""Find the machines that may be removed: idle ones, those over a cap, and those that can yield."""

from collections.abc import Iterator
from math import inf

from hostler.core.accounting import capacity
from hostler.core.model.records import Machine, MachineState
from hostler.core.model.state import PoolState, ProviderState, State
from hostler.core.model.structures import Wake


def staying_over_cap(pool: PoolState) -> int:
    """Return how many more machines must go for the pool to be within its cap.

    One whose delete keeps failing is already going, and is no reason to remove another.
    """
    staying = sum(m.state is not MachineState.DELETING for m in pool.machines.values())
    return max(0, staying - pool.spec.max_machines)


def staying_over_providers_cap(provider: ProviderState) -> int:
    """Like `staying_over_cap`. Orphans and draining machines go anyway."""
    cap = provider.spec.max_machines
    if cap is None or capacity.existing(provider) - provider.leaving <= cap:
        return 0
    going = (MachineState.DELETING, MachineState.DRAINING)
    return max(
        0, sum(bool(m.pool) and m.state not in going for m in provider.machines.values()) - cap
    )


def removable(state: State, pool: PoolState) -> Iterator[Machine]:
    """Yield the idle machines that are past their idle time, and set a timer for the next one."""
    for machine in pool.idle.values():
        if state.wait_until(machine.idle_since + pool.level.idle_time, Wake.POOL, pool.spec.name):
            return
        yield machine


def yieldable(state: State, provider: ProviderState, asking: PoolState) -> Iterator[Machine]:
    """Yield the machines that may be deleted so that `asking` gets room under a provider's cap.

    Failed machines that are kept for inspection come first. Other pools' unneeded ones follow,
    beginning with the pool that would next delete one anyway.
    """
    pools = dict.fromkeys(state.pools[machine.pool] for machine in provider.unfilled.values())
    for pool in pools:
        yield from (m for m in pool.kept.values() if m.provider == provider.spec.name)
    others = (pool for pool in pools if pool is not asking and (pool.idle or pool.parked))
    for pool in sorted(others, key=_next_scale_down):
        unneeded = capacity.spare(pool) + pool.resumable
        dedicated_to_spare = set(unneeded_dedicated(pool))
        for machine in (*pool.parked.values(), *pool.idle.values()):
            slots = machine.contribution.supply + machine.contribution.resumable
            settled = machine.state is not MachineState.SUSPENDING
            if machine.contribution.dedicated and machine not in dedicated_to_spare:
                continue
            if machine.provider == provider.spec.name and slots <= unneeded and settled:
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
