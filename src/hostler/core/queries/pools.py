"""Questions about one pool: what it has, who waits for it, and why."""

from collections.abc import Mapping
from itertools import islice

from hostler.core.accounting import capacity
from hostler.core.handlers import lease_api
from hostler.core.model.records import Lease, Machine
from hostler.core.model.state import PoolState, State
from hostler.core.scaling import blockers
from hostler.core.scaling.blockers import Blocker


class PoolQueries:
    """One pool or subpool as it is now. Get another after the core's next step.

    A pool's machines, slots in use and signs of trouble include those of its subpools. Questions
    about who waits are about the pool or subpool itself, and `parts` gives them all.
    """

    def __init__(self, state: State, pool: PoolState) -> None:
        self._state, self._pool = state, pool
        self.spec, self.name = pool.spec, pool.spec.name
        self.configured = pool.configured  # false: it has left the config, and drains
        self.mode, self.paused = pool.mode, pool.paused
        self.warm_level = pool.level
        self.hourly_cost = pool.hourly_cost
        self.config_name = pool.root.spec.name  # of its table
        self.shape = pool.shape
        self.reserved = pool.reserved  # in slots
        self.kept: Mapping[str, Machine] = pool.kept  # failed, and kept for inspection
        self.leases_by_key: Mapping[str, Lease] = pool.keys

    def parts(self) -> list["PoolQueries"]:
        """Return the pool itself, which has the machines with no shape, and its subpools."""
        return [PoolQueries(self._state, part) for part in self._pool.with_subpools]

    @property
    def machines(self) -> Mapping[str, Machine]:
        if not self._pool.subpools:
            return self._pool.machines
        return {key: m for part in self._pool.with_subpools for key, m in part.machines.items()}

    @property
    def in_use(self) -> int:
        """The slots that have a job or a caller."""
        return sum(part.in_use for part in self._pool.with_subpools)

    @property
    def is_shown(self) -> bool:
        """Whether an operator should see it. The nameless pool only holds orphans."""
        return self.configured or bool(self.name and (self.machines or self.leases_by_key))

    @property
    def is_blocked(self) -> bool:
        """Whether the history has a reason in force for which someone waits here."""
        return any(part.memory.blocker for part in self._pool.with_subpools)

    @property
    def has_backlog(self) -> bool:
        """Whether queued jobs wait for the pool's headroom."""
        return any(part.backlog for part in self._pool.with_subpools)

    @property
    def is_full(self) -> bool:
        return len(PoolQueries(self._state, self._pool.root).machines) >= self.spec.max_machines

    @property
    def is_at_create_rate(self) -> bool:
        """Whether its own `create_rate`, and not a provider's, holds back its next machine."""
        return self._pool.bucket.ready_at() > self._state.now

    @property
    def waiting(self) -> int:
        """The leases that have no slot yet, admitted or not."""
        return len(self._pool.waiting) + len(self._pool.pending_admission)

    def available(self) -> int:
        """Count the slots that a new caller could have at once."""
        return capacity.available(self._pool)

    def reservable(self) -> int:
        """Count the reservations that the pool would accept now."""
        return lease_api.reservable(self._state, self._pool)

    def unserved(self) -> int:
        """Count the jobs and callers that wait with no machine on the way."""
        return blockers.unserved(self._state, self._pool)

    def blockers(self) -> list[Blocker]:
        """Return why those wait, the most important cause first."""
        return blockers.of_pool(self._state, self._pool)

    def blockers_for(self, forge: str = "") -> list[Blocker]:
        """Return why a job of this forge, or with none a caller, gets no machine."""
        return blockers.of_requester(self._state, self._pool, self._state.forges.get(forge))

    def withholds_slots(self, provider: str) -> bool:
        """Whether it leaves slots empty there, so that an older job of another pool gets room."""
        cap = self._state.providers[provider].cap
        return cap is not None and self._pool in cap.withheld

    def first_waiting(self) -> Lease | None:
        """Return the admitted lease that gets the next free slot."""
        return self._pool.waiting.at(0) if self._pool.waiting else None

    def waiting_since(self) -> float | None:
        """Return when the first of the jobs and callers at the front of its queues came."""
        parts, forges = self._pool.with_subpools, self._state.forges.values()
        jobs = [q.jobs.at(0) for f in forges for part in parts for q in f.queues_of.get(part, ())]
        leases = [line.at(0) for p in parts for line in (p.pending_admission, p.waiting) if line]
        return min((*(job.since for job in jobs), *(lease.since for lease in leases)), default=None)

    def position(self, lease: Lease) -> int:
        """Return a waiting lease's position, from 1, among those with no machine on the way."""
        pool = self._pool
        if not lease.admitted:
            return pool.pending_admission.position(lease) + 1
        return max(0, pool.waiting.position(lease) - pool.supply) + 1

    def machine_for(self, lease: Lease) -> Machine | None:
        """Return the machine that an admitted lease gets, if machines boot in order."""
        pool = self._pool
        position = pool.waiting.position(lease)
        if pool.spec.dedicates:
            ahead = [other.tenant for other in islice(pool.waiting, position)]
            position = ahead.count(lease.tenant)
            for machine in pool.dedicated.get(lease.tenant, {}).values():
                position -= machine.contribution.dedicated
                if position < 0:
                    return machine
            for tenant in set(ahead) - {lease.tenant}:  # each takes whole machines
                lacking = ahead.count(tenant) - capacity.dedicated(pool, tenant)
                position += capacity.machines_for(pool, lacking) * pool.spec.slots_per_machine
        for machine in pool.machines.values():  # the oldest first
            position -= machine.contribution.supply
            if position < 0:
                return machine
        return None
