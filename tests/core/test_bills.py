"""Machines that would go on costing money: halted ones, and those that keep failing."""

from itertools import pairwise

import pytest

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.reports import Power, Sighting
from hostler.core.spec import ProviderSpec
from hostler.virtual.records import Machine
from tests.core.world import World, pool

HOUR = 3600
HOURLY = [ProviderSpec("box", billing_period=HOUR)]


class Cloud(World):
    """It says of a stopped machine that it has halted for good, unless its name says otherwise."""

    def provider(self, action):
        if not isinstance(action, a.ListMachines):
            return super().provider(action)
        seen = tuple(
            Sighting(m.id, m.power, m.id, final=m.power is Power.STOPPED and "asleep" not in m.id)
            for m in self.machines.values()
        )
        return [e.MachinesListed(action.provider, self.now, seen)]

    def stranger(self, name, power):
        machine = self.machines[f"hostler-zzz999-{name}"] = Machine(f"hostler-zzz999-{name}", "box")
        machine.power = power
        return machine


class Failing(World):
    """Each machine's setup fails, after a while."""

    def __init__(self, *pools, **keys):
        self.bought_at = []
        super().__init__(*pools, **keys)

    def booted(self, machine, action):
        self.bought_at.append(self.now)
        return [e.GuestFailed(machine.id, "setup exited with code 1")]


def test_after_a_lost_state_only_machines_that_have_halted_for_good_are_deleted():
    world = Cloud()
    halted = world.stranger("halted", Power.STOPPED)
    world.stranger("working", Power.RUNNING)
    world.stranger("asleep", Power.STOPPED)
    world.wait(600)
    assert world.deleted == []
    world.wait(HOUR)
    assert world.deleted == [halted.id] and not world.state.machines


def test_another_installations_machine_that_is_off_only_for_a_while_is_left_alone():
    world = Cloud()
    machine = world.stranger("starting", Power.STOPPED)
    for power in (Power.STOPPED, Power.RUNNING) * 3:
        machine.power = power
        world.wait(500)
    assert world.deleted == []


@pytest.mark.slow
@pytest.mark.parametrize("boot", [20, 500])
def test_a_failing_setup_buys_about_one_hour_an_hour(boot):
    world = Failing(pool(min_idle=1), providers=HOURLY, boot=boot)
    world.wait(8 * HOUR)
    gaps = [later - earlier for earlier, later in pairwise(world.bought_at)]
    assert len(gaps) <= 13 and all(HOUR <= gap <= HOUR + boot + 1 for gap in gaps[-3:])


@pytest.mark.parametrize("reread", [World.restart, lambda w: w.reconfigure(pool(min_idle=1))])
def test_a_config_that_may_be_fixed_does_not_wait_out_the_hour(reread):
    world = Failing(pool(min_idle=1), providers=HOURLY)
    while len(world.bought_at) < 7:
        world.wait(200)
    reread(world)
    world.wait(301)
    assert len(world.created) == 8


@pytest.mark.parametrize("seen_online", [True, False])
def test_a_machine_that_halted_idle_while_hostler_was_down_has_not_failed(seen_online):
    world = World(pool(calls_home=False, max_age=HOUR, min_idle=1))
    world.wait(120 if seen_online else 1)
    world.cancel_timers()
    (first,) = world.created
    world.power_off(first)
    world.restart(after=2 * HOUR)
    world.wait(120)
    assert world.deleted == [first] and len(world.created) == 2
    assert world.warnings == [] and not world.state.problems
