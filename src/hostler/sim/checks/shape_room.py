"""Say when a pool with shapes, or a provider with caps in CPUs or memory, may be short of room.

Room is held for jobs that wait, and the world does not know for which. So a pool surely has room
only if there is enough for all who wait.
"""

from collections import Counter
from math import inf

from hostler.core.model.records import InPool
from hostler.core.shapes import MENU
from hostler.core.sizes import Size
from hostler.core.spec import Labels, PoolSpec
from hostler.sim.checks.job_knowledge import JobKnowledge
from hostler.sim.checks.observations import Observations
from hostler.sim.checks.view import WorldView
from hostler.sim.model import shape_facts as facts
from hostler.sim.model.truth import TrueMachine


class ShapeRoom:
    def __init__(self, world: WorldView, known: JobKnowledge, observed: Observations) -> None:
        self.known = known
        self.observed = observed
        self.world = world
        self.outgrown: set[Labels] = set()  # a job with these has run out of memory

    def has_shapes(self, name: str) -> bool:
        """Whether a pool has shapes, or has had."""
        return self.world.scenario.shaped and any(p.shapes for p in self.observed.versions(name))

    def weighs(self, provider: str) -> bool:
        return min(facts.limits(self.world.controller.spec, provider)) < inf

    def is_unread(self, pool: PoolSpec, provider: str) -> bool:
        spec = self.world.controller.spec.providers[provider]
        return bool(spec.shape_keys) and pool.name not in spec.catalogs

    def may_grow(self, pool: PoolSpec, labels: Labels) -> bool:
        return pool.grow_on_oom and labels in self.outgrown

    def waiting(self, pool: PoolSpec) -> Counter[Labels]:
        """Count, by their labels, the jobs and callers that hostler may want a machine for."""
        found = Counter(job.labels for job in self.known.waiting_for(pool))
        for forge in pool.offers:
            for labels in facts.scale_sets(pool, forge).values():
                found[labels] += self.known.counts.get((forge, labels), 0)
        for caller in self.world.callers.values():
            if caller.pool == pool.name and caller.needs_a_slot:
                found[facts.subpool(caller.shape).labels] += 1
        return +found

    def may_fill_pool(self, pool: PoolSpec, besides: Labels | None = None) -> bool:
        """Whether its machines, and all who wait but for these labels, could fill its cap."""
        waiting = sum(count for labels, count in self.waiting(pool).items() if labels != besides)
        machines = sum(m.pool.name == pool.name for m in self.observed.counted.values())
        return machines + waiting >= pool.max_machines

    def may_fill_provider(self, name: str, pool: PoolSpec, labels: Labels | None = None) -> bool:
        """Whether a provider could lack room for all who wait, or just one with these labels."""
        spec = self.world.controller.spec
        most = spec.providers[name].max_machines
        if most is None and not self.weighs(name):
            return False
        sizes = [_most(m) for m in self.observed.counted.values() if m.provider == name]
        for other in spec.pools.values():
            if any(source.provider == name for source in other.sources):
                for asked, count in self.waiting(other).items():
                    first = other is pool and asked == labels
                    sizes += [self._need(name, other, asked)] * (1 if first else count)
        cpus, ram = facts.limits(spec, name)
        return (
            bool(self.observed.false_orphans)
            or (most is not None and len(sizes) > most)
            or sum(size.cpu for size in sizes) > cpus
            or sum(size.ram for size in sizes) > ram
        )

    def _need(self, provider: str, pool: PoolSpec, labels: Labels) -> Size:
        """Return the most that a job with these labels could need there."""
        catalog, shape = self.world.scenario.catalog(provider), facts.shape_in(labels)
        if catalog is None or shape is None:
            return Size()
        if self.may_grow(pool, labels):
            grown = Size(cpu=shape.cpu or catalog.default.cpu, ram=facts.most_ram(pool))
            return facts.largest((grown, *catalog.types, *facts.offered(catalog, shape)))
        return facts.largest(facts.offered(catalog, shape)[:1])

    def may_lack_a_place(self, pool: PoolSpec) -> bool:
        """Whether more shapes may want to be in use than `max_in_use` allows."""
        if pool.shapes is None:
            return False
        records = self.world.controller.disk.records.values()
        keys = {r.shape for r in records if isinstance(r, InPool) and r.pool == pool.name}
        claims = (*self.known.unmatched, *self.known.unaccounted)
        keys |= {runner.shape for runner in claims if runner.pool.name == pool.name}
        keys -= {"", *(label + MENU for label in pool.menu_offers)}
        waiting = self.waiting(pool)
        if any(self.may_grow(pool, labels) for labels in waiting):
            return pool.shapes.max_in_use < len(keys) + waiting.total() + 1
        asked = {labels for labels in waiting if facts.shape_in(labels) != facts.NO_SHAPE}
        asked -= {facts.subpool(key).labels for key in keys if not facts.subpool(key).grown}
        return len(keys) + len(asked) > pool.shapes.max_in_use


def _most(machine: TrueMachine) -> Size:
    """Return the most that hostler has cause to count a machine as."""
    return machine.size if machine.size and machine.size_told else facts.largest(machine.choices)
