"""Check the daily budget, which is a cap in the sense of invariant 3."""

from math import inf

from hostler.core.spec import PoolSpec
from hostler.sim.checks.coverage import Case
from hostler.sim.checks.observations import Observations
from hostler.sim.checks.view import WorldView
from hostler.sim.model.invariants import Violation
from hostler.sim.model.shape_facts import price
from hostler.sim.model.truth import ROUNDING, TrueMachine

DAY = 86400.0


class Spending:
    def __init__(self, world: WorldView, observed: Observations) -> None:
        self.observed = observed
        self.world, self.clock = world, world.clock
        self._spells: list[tuple[TrueMachine, float, float]] = []  # of running: from, until

    def powered_off(self, machine: TrueMachine) -> None:
        if machine.running:
            self._spells.append((machine, machine.powered_at, self.clock.now))

    def ordering(self, machine: TrueMachine) -> None:
        pool = machine.pool
        if pool.daily_budget == inf:
            return
        spent = self._at_least(pool)
        exemption = "the clock has stepped, or the pool has left the config" * (spent is None)
        if self.world.coverage.note(Case.BUDGETS, exemption) and self.is_spent(pool):
            message = f"{machine.id} is made with {spent:.3f} of {pool.daily_budget:.3f} spent"
            raise Violation(3, message, machine.id)

    def is_spent(self, pool: PoolSpec) -> bool:
        """Whether the pool's budget is spent beyond doubt."""
        return pool.daily_budget < inf and (self._at_least(pool) or 0) > pool.daily_budget * 1.001

    def _at_least(self, pool: PoolSpec) -> float | None:
        """Return the cost of the pool's running time today, or None if the day is unclear."""
        world, now = self.world, self.clock.now
        if pool.name in self.observed.dropped_pools or world.dice.injected["clock_steps"]:
            return None
        midnight = now - world.controller.wall % DAY
        running = [(m, m.powered_at, now) for m in self.observed.counted.values() if m.running]
        return sum(
            other.price * max(0.0, until - max(since, midnight)) / 3600
            for other, since, until in (*self._spells, *running)
            if other.pool.name == pool.name
        )

    def at_most(self, pool: PoolSpec) -> float:
        """Return the cost of all the time that hostler has counted, in whole billing periods."""
        world, now, total = self.world, self.clock.now, 1e-5
        for machine in world.machines.values():
            if machine.pool.name == pool.name and (hourly := _dearest(machine)):
                start, end = machine.decided_at, min(now, machine.forgotten_at)
                counted = end - start + world.controller.gained_between(start, end) + ROUNDING
                period = world.controller.spec.providers[machine.provider].billing_period
                total += hourly * (counted + period) / 3600
        return total


def _dearest(machine: TrueMachine) -> float:
    """Return the highest price at which hostler may have had cause to count a machine."""
    source = next(each for each in machine.pool.sources if each.provider == machine.provider)
    prices = (price(source, size, shaped=bool(machine.shape)) for size in machine.choices)
    return max((machine.price, *prices))
