"""The causes for which a sound machine or runner may go before its time. Each must really hold."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING

from hostler.core.model import Job, Lease
from hostler.core.reports import JobState
from hostler.core.spec import PoolSpec
from hostler.sim.truth import TrueMachine, TrueRunner

if TYPE_CHECKING:
    from hostler.sim.world import World


class Excuses:
    def __init__(self, world: World) -> None:
        self.world = world

    def too_old(self, machine: TrueMachine, pool: PoolSpec) -> bool:
        return self.world.controller.may_seem_since(machine.decided_at) >= pool.max_age

    def near_budget(self, pool: PoolSpec) -> bool:
        problem = self.world.witness.backoffs.get(f"budget/{pool.name}")
        return pool.daily_budget < inf and problem is not None and problem.live

    def over_cap(self, pool: PoolSpec) -> bool:
        return len(self.world.witness.staying(pool)) > pool.max_machines

    def lost_its_job(self, runner: TrueRunner) -> bool:
        job = self.world.forges[runner.forge].jobs.get(runner.handle)
        return job is not None and (job.state is not JobState.QUEUED or job.misreported)

    def rivals(self, pool: PoolSpec, provider: str) -> list[PoolSpec]:
        """The other pools under that provider's cap."""
        spec = self.world.controller.spec
        if spec.providers[provider].max_machines is None:
            return []
        return [
            other
            for other in spec.pools.values()
            if other is not pool and any(source.provider == provider for source in other.sources)
        ]

    def gives_way(self, machine: TrueMachine, pool: PoolSpec) -> bool:
        """Whether other pools want more places under the cap than are free or being freed."""
        world = self.world
        cap = world.controller.spec.providers[machine.provider].max_machines
        wanted = sum(map(self._most_wanted, self.rivals(pool, machine.provider)))
        if cap is None or not wanted:
            return False
        there = [m for m in world.witness.counted.values() if m.provider == machine.provider]
        leaving = sum(m.dismissed and not m.call_failed for m in there)
        return wanted + self._most_wanted(pool) > cap - len(there) + leaving

    def serves_another(self, machine: TrueMachine, pool: PoolSpec) -> bool:
        """Whether it is dedicated, and holds a place under a cap while someone else waits."""
        if not (pool.dedicates and machine.landings):
            return False
        world = self.world
        counted = world.witness.counted.values()
        full = sum(m.pool.name == pool.name for m in counted) >= pool.max_machines
        if not full and world.controller.spec.providers[machine.provider].max_machines is None:
            return False
        for record in world.controller.disk.records.values():
            if isinstance(record, Lease) and record.pool == pool.name and not record.forge:
                if not record.machine and machine.tenant != "callers":
                    return True
            elif isinstance(record, Job) and record.state is JobState.QUEUED:
                fits = record.labels <= pool.offers.get(record.forge, frozenset())
                if fits and f"{record.repo} on {record.forge}" != machine.tenant:
                    return True
        return False

    def _most_wanted(self, pool: PoolSpec) -> int:
        """In machines, from what the core has been told of jobs, and the leases that it opened."""
        world = self.world
        slots = sum(
            count
            for (forge, labels), count in world.witness.counts.items()
            if pool.offers.get(forge) == labels
        )
        for record in world.controller.disk.records.values():
            if isinstance(record, Lease):
                slots += record.pool == pool.name and (not record.machine or bool(record.ending))
            elif isinstance(record, Job) and record.state is JobState.QUEUED and not record.counted:
                slots += record.forge in pool.offers and record.labels <= pool.offers[record.forge]
        room = pool.max_machines - len(world.witness.staying(pool))
        return max(0, min(room, slots if pool.dedicates else -(-slots // pool.slots_per_machine)))
