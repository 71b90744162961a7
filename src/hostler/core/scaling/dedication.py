"""Share a pool's cap among repositories, where a reused machine is dedicated to the first that uses
it.

A dedicated machine is of no use to another repository, so at the cap it must give way. One that its
own repository no longer wants goes first. A repository that has no machine may also take one that
is wanted, or a steady stream of jobs would keep it waiting for ever.
"""

from itertools import islice

from hostler.core.accounting import capacity, mutations, removal
from hostler.core.lifecycle import draining
from hostler.core.model.reasons import Reason
from hostler.core.model.records import (
    LEAVING,
    Lease,
    Machine,
    MachineState,
    RunnerState,
    tenant_name,
)
from hostler.core.model.state import PoolState, State
from hostler.core.model.transitions import Trigger


class DedicatedCapacity:
    """The machines that one pass removes, so that one tenant alone counts on each."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._counted: dict[PoolState, int] = {}

    def make_room(self, pool: PoolState, tenant: str, slots: int) -> bool:
        """Remove other tenants' machines for these slots. Return True if any is going."""
        state = self._state
        if capacity.growth(state, pool, at_once=False):
            return False
        if not capacity.may_add_machines(state, pool):
            return False
        wanted, counted = capacity.machines_for(pool, slots), self._counted.get(pool, 0)
        coming = min(wanted, max(0, pool.leaving - counted))
        others = [
            machine
            for machine in removal.unneeded_dedicated(pool)
            if machine.dedicated_to != tenant
            and machine.state is MachineState.READY
            and capacity.creates_allowed(state, pool, machine.provider)
        ]
        idle = sorted((m for m in others if m.contribution.idle), key=lambda m: m.idle_since)
        queued = self._queued(pool) if others else set()
        victims = list(islice((m for m in idle if m.dedicated_to not in queued), wanted - coming))
        if others and not (victims or coming or _holds_any(pool, tenant)):
            victims = idle[:1] or self._to_drain(pool, others)
        for machine in victims:
            reason = Reason.YIELDS_TO_REPOSITORY(pool=pool.spec.name)
            if machine.contribution.idle:
                mutations.move_machine(state, machine, Trigger.SCALE_DOWN, reason)
                coming += 1
            else:
                draining.drain(state, machine, reason)
        self._counted[pool] = counted + coming
        return bool(coming or victims)

    def _queued(self, pool: PoolState) -> set[str]:
        """Return the tenants that have queued jobs for the pool."""
        return {
            tenant_name(name, queue.repo)
            for name in pool.spec.offers
            for queue in self._state.forges[name].queues_of.get(pool, ())
        }

    def _to_drain(self, pool: PoolState, machines: list[Machine]) -> list[Machine]:
        """Choose one busy machine to drain, whose runners and callers have all begun."""
        if any(machine.state is MachineState.DRAINING for machine in pool.machines.values()):
            return []
        tenants = self._state.leases_on
        working = [m for m in machines if all(map(self._has_begun, tenants[m.id].values()))]
        return sorted(working, key=lambda machine: len(tenants[machine.id]))[:1]

    def _has_begun(self, lease: Lease) -> bool:
        runner = self._state.runner_of.get(lease.id)
        return runner.state is RunnerState.WORKING if runner else lease.confirmed


def _holds_any(pool: PoolState, tenant: str) -> bool:
    return bool(pool.asking.get(tenant)) or any(
        machine.dedicated_to == tenant and machine.state not in LEAVING
        for machine in pool.machines.values()
    )
