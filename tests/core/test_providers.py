from collections import Counter

import pytest

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.actions import ListMachines
from hostler.core.reports import JobState, Power, Sighting
from hostler.core.spec import ProviderSpec, Rate, Source
from tests.core.world import World, fault, pool


def used(world):
    return [create.provider for create in world.did(a.CreateMachine)]


def test_spread_follows_the_weights():
    world = World(pool(providers=(Source("a", 3), Source("b")), strategy="spread"))
    world.queue(8)
    assert Counter(used(world)) == {"a": 6, "b": 2}


def test_ordered_fills_the_cheapest_first_then_overflows():
    sources = (Source("dear", price=2), Source("cheap", price=1))
    world = World(pool(providers=sources), providers=[ProviderSpec("cheap", max_machines=2)])
    world.queue(3)
    assert used(world) == ["cheap", "cheap", "dear"]


def test_no_capacity_moves_the_demand_at_once_and_the_provider_is_probed_later():
    world = World(pool(providers=("a", "b")))
    world.faults[a.CreateMachine] = lambda create: create.provider == "a" and fault("no_capacity")
    world.queue()
    world.queue()
    assert used(world) == ["a", "b", "b"]
    world.faults.clear()
    world.wait(60)
    world.queue()
    assert used(world)[-1] == "a"


def test_creation_keeps_to_its_rate():
    world = World(pool(max_machines=200, create_rate=Rate(1, 60)))
    world.queue(70)
    assert len(world.created) == 60
    world.wait(5)
    assert len(world.created) == 65
    world.wait(65)
    world.queue(70)
    assert len(world.created) == 130


def test_a_machine_that_is_paid_for_is_kept_until_just_before_its_hour_ends():
    world = World(
        pool(max_uses=0, idle_time=60), providers=[ProviderSpec("box", billing_period=3600)]
    )
    world.finish(*world.running())
    world.wait(3400)
    assert world.machines
    world.wait(100)
    assert not world.machines


def test_the_suspended_tier_is_booted_once_resumed_on_demand_and_refilled():
    world = World(pool(min_suspended=2), providers=[ProviderSpec("box", can_suspend=True)])
    world.wait(3600)
    assert [machine.power for machine in world.machines.values()] == [Power.SUSPENDED] * 2
    (job,) = world.queue()
    assert job.state is JobState.RUNNING
    world.wait(60)
    assert Counter(m.power for m in world.machines.values()) == {"suspended": 2, "running": 1}


@pytest.mark.parametrize("change", ["template", "age"])
def test_drifted_idle_machines_are_replaced_and_busy_ones_left(change):
    def small(template):
        return pool(providers=(Source("box", template=template),), min_idle=1, max_age=600)

    world = World(small("old"))
    (job,) = world.running()
    (idle,) = set(world.machines) - {world.machine_of(job)}
    if change == "template":
        world.reconfigure(small("new"))
        world.wait(world.boot)
    else:
        world.wait(600)
    assert (world.deleted, len(world.machines), job.killed) == ([idle], 2, False)


def test_a_budget_stops_warm_capacity_first_then_new_machines_until_tomorrow():
    world = World(pool(providers=(Source("box", price=1),), min_idle=1, daily_budget=5))
    world.wait(4 * 3600 + 1)
    assert not world.machines
    (job,) = world.running()
    world.wait(3600)
    world.restart()
    (late,) = world.queue()
    world.wait(600)
    assert late.state is JobState.QUEUED and not job.killed
    world.finish(job)
    world.wait(86400 - world.now % 86400 + 30)
    assert late.state is JobState.RUNNING


def test_a_notice_from_the_provider_drains_the_machine():
    world = World(pool(min_idle=1))
    world.wait(30)
    notice = Sighting(world.created[0], Power.RUNNING, doomed=True)
    world.tell(e.MachinesListed("box", world.now, (notice,)))
    assert (world.deleted, len(world.created)) == (world.created[:1], 2)


@pytest.mark.parametrize(
    ("source", "being_suspended"), [("list", False), ("list", True), ("read", False)]
)
def test_a_notice_also_counts_for_the_suspended_tier(source, being_suspended):
    world = World(pool(min_suspended=1), providers=[ProviderSpec("box", can_suspend=True)])
    world.unanswered = (a.SuspendMachine,) if being_suspended else ()
    world.wait(30)
    (doomed,) = (call.machine.id for call in world.did(a.SuspendMachine))
    notice = Sighting(doomed, world.machines[doomed].power, doomed=True)
    if source == "list":
        world.tell(e.MachinesListed("box", world.now, (notice,)))
    else:
        world.tell(e.MachineRead(doomed, world.now, notice))
    world.release_pending()
    assert world.deleted == [doomed]


def test_a_lagging_list_that_shows_a_ready_machine_as_suspended_is_checked_at_once():
    world = World(pool(min_idle=1))
    world.wait(30)
    (machine,) = world.created
    world.tell(e.MachinesListed("box", world.now, (Sighting(machine, Power.SUSPENDED),)))
    (job,) = world.queue()
    assert job.state is JobState.RUNNING and machine not in world.deleted


def test_watching_a_fleet_reads_no_machine_by_id():
    world = World(pool(min_idle=50, max_machines=50))
    world.wait(3600)
    assert not world.did(a.ReadMachine)


def test_a_machine_resumed_as_the_warm_spare_stays_awake_while_the_tier_refills():
    providers = [ProviderSpec("box", can_suspend=True)]
    world = World(pool(min_idle=1, min_suspended=1), providers=providers)
    world.wait(60)
    (asleep,) = (call.machine.id for call in world.did(a.SuspendMachine))
    world.queue()
    world.wait(world.boot - 1)
    assert [call.machine.id for call in world.did(a.ResumeMachine)] == [asleep]
    assert [call.machine.id for call in world.did(a.SuspendMachine)].count(asleep) == 1


@pytest.mark.parametrize("reads_lag", [True, False])
def test_a_new_machine_that_reads_as_absent_keeps_counting_only_where_reads_lag(reads_lag):
    provider = ProviderSpec("box", horizon=90, reads_lag=reads_lag)
    world = World(pool(max_machines=1), providers=[provider])
    world.queue()
    (first,) = world.machines
    del world.machines[first]
    world.tell(e.MachineChanged(first))
    assert len(world.created) == (1 if reads_lag else 2)


def test_a_deleted_machine_frees_its_room_even_while_lists_fail():
    world = World(pool(max_machines=1))
    world.slow_deletes = True
    first, second = world.queue(2)
    world.wait(world.boot)
    world.faults[ListMachines] = fault("unavailable")
    world.finish(first)
    world.machines.clear()
    world.wait(120)
    assert second.state is JobState.RUNNING


def test_a_spent_budget_ends_at_a_midnight_that_the_clock_has_brought_nearer():
    world = World(pool(providers=(Source("box", price=1),), daily_budget=0.5))
    (first,) = world.running()
    world.wait(3600)
    world.finish(first)
    (second,) = world.queue()
    to_midnight = -world.now % 86400
    world.tell(e.ClockStepped(to_midnight - 600))
    world.wait(600 + world.boot + 1)
    assert second.state is JobState.RUNNING
