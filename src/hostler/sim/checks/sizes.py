"""Check invariants 3 and 4 for shapes: what is made, how much of it, and what a job gets."""

from collections import Counter
from math import ceil, inf

from hostler.core import actions as a
from hostler.core.shapes import MENU, Shape
from hostler.core.sizes import Size
from hostler.core.spec import PoolSpec
from hostler.sim.checks.coverage import Case
from hostler.sim.checks.observations import Observations
from hostler.sim.checks.view import WorldView
from hostler.sim.model import shape_facts as facts
from hostler.sim.model.invariants import Violation
from hostler.sim.model.truth import TrueCaller, TrueMachine, TrueRunner

MAX_FALLBACKS = 8
MAX_MARKUP = 4


class Sizes:
    def __init__(self, world: WorldView, observed: Observations) -> None:
        self.observed = observed
        self.world, self.clock = world, world.clock

    def ordering(self, machine: TrueMachine) -> None:
        """Check that a new machine's shape is allowed, and note all that it could turn out as."""
        pool, key = machine.pool, machine.shape
        if not facts.keeps(self.world.controller.spec, pool, key):
            raise Violation(4, f"{machine.id} is a {key}, which {pool.name} refuses", machine.id)
        if catalog := self.world.scenario.catalog(machine.provider):
            wanted = facts.subpool(key).wanted
            machine.choices = facts.offered(catalog, wanted) if key else (catalog.default,)
        machine.image = facts.image_for(pool, key)

    def check_in_use(self, machine: TrueMachine) -> None:
        """Check `max_in_use`. Shapes that were in use before it was lowered may stay."""
        name = machine.pool.name
        if not machine.shape or machine.shape.endswith(MENU):
            return
        self.world.coverage.check(Case.PLACES_IN_USE)
        ours = (m for m in self.observed.counted.values() if m.pool.name == name)
        keys = {m.shape for m in ours if m.shape and not m.shape.endswith(MENU)}
        most = max(pool.shapes.max_in_use for pool in self.observed.versions(name) if pool.shapes)
        if len(keys) > most:
            message = f"{machine.id} makes {len(keys)} shapes in {name}, of at most {most}"
            raise Violation(3, message, machine.id)

    def creating(self, machine: TrueMachine, create: a.CreateMachine) -> None:
        if machine.shape:
            self._check_request(machine, create)
            machine.choices = create.sizes
        elif create.sizes or create.shape_image:
            raise Violation(4, f"{machine.id} has no shape, and is given one", machine.id)
        if not machine.rebuilt_from:
            self._check_caps(machine)

    def _check_request(self, machine: TrueMachine, create: a.CreateMachine) -> None:
        """Check that a provider is asked for the cheapest that fits, and the pool's own image."""
        spec = self.world.controller.spec
        self.world.coverage.check(Case.REQUESTS)
        pool = spec.pools.get(machine.pool.name)
        if pool is None or not facts.keeps(spec, pool, machine.shape):
            raise Violation(4, f"{machine.id} is created, and its shape is refused", machine.id)
        machine.image = facts.image_for(pool, machine.shape)
        if create.shape_image != machine.image:
            raise Violation(4, f"{machine.id} gets the image {create.shape_image!r}", machine.id)
        cpus, ram = facts.limits(spec, machine.provider)
        fitting = [size._replace(disk=0) for size in machine.choices]
        asked = [size._replace(disk=0) for size in create.sizes]
        prices = [size.price or 0.0 for size in asked]
        if not asked or not set(asked) <= set(fitting):
            wrong = "a size that is not its shape"
        elif len(asked) > MAX_FALLBACKS or max(prices) > MAX_MARKUP * prices[0]:
            wrong = "too many fallbacks, or one that is too dear"
        elif prices != sorted(prices) or any(
            (size.price or 0.0) < prices[0] and size.cpu <= cpus and size.ram <= ram
            for size in fitting
            if machine.decided_at > self.observed.configured_at and not machine.rebuilt_from
        ):
            wrong = "a dearer size first"
        else:
            return
        raise Violation(4, f"{machine.id}, a {machine.shape}, asks for {wrong}", machine.id)

    def _check_caps(self, machine: TrueMachine) -> None:
        """Check CPUs and memory. A create that is under way may get the largest of its choices."""
        name, now = machine.provider, self.clock.now
        cpus, ram = facts.limits(self.world.controller.spec, name)
        if min(cpus, ram) == inf:
            return
        self.world.coverage.check(Case.RESOURCES)
        there = [
            m
            for m in self.observed.counted.values()
            if m.provider == name and (m.exists or m.uncertain_until > now)
        ]
        sizes = [m.size or facts.largest(m.choices) for m in there]
        for unit, total, cap in (
            ("CPUs", sum(size.cpu for size in sizes), cpus),
            ("GB", sum(size.ram for size in sizes), ram),
        ):
            if total > cap:
                message = f"{machine.id} makes {total:g} {unit} in {name}, whose cap is {cap:g}"
                raise Violation(3, message, *(m.id for m in there))

    def job_given(self, runner: TrueRunner) -> None:
        assert runner.job and runner.machine
        self._check_has(runner.machine, facts.shape_in(runner.job.labels), runner.job.id)

    def granted(self, caller: TrueCaller, machine: TrueMachine) -> None:
        self._check_has(machine, facts.subpool(caller.shape).shape, caller.key)

    def _check_has(self, machine: TrueMachine, shape: Shape | None, who: str) -> None:
        if shape == facts.NO_SHAPE:
            return
        self.world.coverage.check(Case.SIZES)
        catalog, size = self.world.scenario.catalog(machine.provider), machine.size or Size()
        enough = shape and catalog and facts.has(size, shape, catalog.default)
        if not (shape and enough and bool(shape.image) == bool(machine.image)):
            message = f"{who} asks for {shape}, and {machine.id} has {size.cpu:g} CPUs"
            raise Violation(4, f"{message} and {size.ram:g} GB", who, machine.id)

    def admitting(self, caller: TrueCaller) -> None:
        """Check that the machines which are promised to callers could all exist at once."""
        spec = self.world.controller.spec
        pool = spec.pools.get(caller.pool)
        if pool is None or not facts.keeps(spec, pool, caller.shape):
            if self.observed.configured_at < self.clock.now:
                raise Violation(4, f"{caller.key} is admitted with a refused shape", caller.key)
            return
        changed = "the config has changed" * (len(self.observed.specs) > 1)
        if not (pool.shapes and self.world.coverage.note(Case.PROMISES, changed)):
            return
        callers = self.world.callers.values()
        asked = Counter(
            c.shape for c in callers if c.pool == pool.name and c.admitted_at_step < inf
        )
        machines = {key: ceil(count / pool.slots_per_machine) for key, count in asked.items()}
        if sum(machines.values()) > pool.max_machines or self._exceed(pool, machines):
            message = f"{caller.key} is admitted, and {pool.name} cannot make all of {machines}"
            raise Violation(5, message, caller.key)

    def _exceed(self, pool: PoolSpec, machines: dict[str, int]) -> bool:
        """Whether so many machines of each shape are too much for the pool's only provider."""
        name, *others = (source.provider for source in pool.sources)
        catalog = self.world.scenario.catalog(name)
        if others or catalog is None:
            return False
        cpus, ram = facts.limits(self.world.controller.spec, name)
        for key, count in machines.items():
            sizes = facts.offered(catalog, facts.subpool(key).wanted)
            cpus -= count * min(size.cpu for size in sizes)
            ram -= count * min(size.ram for size in sizes)
        return min(cpus, ram) < 0

    def audit_adverts(self, pool: PoolSpec) -> None:
        """Check that a menu's scale sets together ask for no more than their pool can run."""
        if not pool.menu_offers:
            return
        asked = [
            forge.advertised.get(name, 0)
            for forge in self.world.forges.values()
            if forge.profile.advertises
            for name in facts.scale_sets(pool, forge.spec.name)
        ]
        self.world.coverage.check(Case.MENUS)
        ours = [m.pool.slots for m in self.observed.counted.values() if m.pool.name == pool.name]
        slots = sum(ours) + max(0, pool.max_machines - len(ours)) * pool.slots_per_machine
        if sum(asked) - len(asked) > slots:  # each may ask for one job, to which others give way
            message = f"the scale sets of {pool.name} ask for {asked} jobs, for {slots} slots"
            raise Violation(3, message, pool.name)
