"""Simulate an operator who changes the config, pauses pools and removes machines while jobs run."""

from functools import partial
from typing import Literal

from hostler.core.events import RemoveMachine, SetPoolMode
from hostler.sim.actors.context import Context
from hostler.sim.model.scenario import changed, funded, with_bad_image
from hostler.sim.model.shapes import reshaped

Mode = Literal["active", "paused", "draining"]
HALTS: tuple[Mode, ...] = ("paused", "draining")


class Operator:
    def __init__(self, world: Context) -> None:
        self.world, self.dice, self.controller = world, world.dice, world.controller

    def interfere(self) -> None:
        world, dice, controller = self.world, self.dice, self.controller
        if dice.injects("config_changes"):
            controller.reconfigure(changed(dice, controller.config, world.scenario.spec))
        if dice.injects("shapes_change"):
            controller.reconfigure(reshaped(dice, controller.config, world.scenario.spec))
        if controller.config.pools and dice.injects("bad_image"):
            name = dice.pick(list(controller.config.pools))
            controller.reconfigure(with_bad_image(controller.config, name))
        if world.checks.observed.counted and dice.injects("operator_removes"):
            machine = dice.pick(list(world.checks.observed.counted))
            controller.submit(RemoveMachine(machine, dice.chance(0.4)), refused=lambda _: None)
        if dice.injects("operator_pauses"):
            pool = dice.pick(list(world.scenario.spec.pools))
            controller.submit(SetPoolMode(pool, dice.pick(HALTS)), refused=lambda _: None)
            world.pending(dice.between(1, 80 * world.pace), self._resume, pool)
        if dice.injects("shutdown"):
            controller.shut_down()

    def _resume(self, pool: str) -> None:
        again = partial(self.world.pending, 20 * self.world.pace, self._resume, pool)
        self.controller.submit(SetPoolMode(pool, "active"), refused=lambda _: again(), lost=again)

    def restore_config(self) -> None:
        spec = funded(self.world.scenario.spec)
        if self.controller.config != spec:
            self.controller.reconfigure(spec)
