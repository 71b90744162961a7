"""The judge of the daily budget, which is a cap in the sense of invariant 3."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING

from hostler.sim.invariants import Violation
from hostler.sim.truth import TrueMachine

if TYPE_CHECKING:
    from hostler.sim.world import World

DAY = 86400.0


class Spending:
    def __init__(self, world: World) -> None:
        self.world, self.clock = world, world.clock
        self._spells: list[tuple[TrueMachine, float, float]] = []  # of running: from, until

    def powered_off(self, machine: TrueMachine) -> None:
        if machine.running:
            self._spells.append((machine, machine.powered_at, self.clock.now))

    def ordering(self, machine: TrueMachine) -> None:
        world, now, pool = self.world, self.clock.now, machine.pool
        if pool.daily_budget == inf or pool.name in world.witness.dropped_pools:
            return
        if world.dice.struck["clock_steps"]:
            return  # there is no telling when today began
        midnight = now - world.controller.wall % DAY
        running = [(m, m.powered_at, now) for m in world.witness.counted.values() if m.running]
        spent = sum(
            other.price * max(0.0, until - max(since, midnight)) / 3600
            for other, since, until in (*self._spells, *running)
            if other.pool.name == pool.name
        )
        if spent > pool.daily_budget * 1.001:
            message = f"{machine.id} is made with {spent:.3f} of {pool.daily_budget:.3f} spent"
            raise Violation(3, message, machine.id)
