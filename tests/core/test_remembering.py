"""What decides or explains survives a reload and a restart."""

import pytest

from hostler.core import events as e
from hostler.core.actions import CreateMachine, RerunJobs
from hostler.core.spec import ForgeSpec, ProviderSpec, Rate, Source
from tests.core.world import World, pool


@pytest.fixture(params=["reload", "restart"])
def again(request):
    def do(world):
        if request.param == "restart":
            world.restart()
        else:
            world.tell(e.Reconfigured(world.spec))

    return do


def waits(world):
    return [d.kind for d in world.decisions if d.kind in ("pool.waiting", "pool.served")]


def test_a_cap_that_is_raised_is_recorded_as_no_longer_in_the_way(again):
    world = World(pool(max_machines=1))
    world.queue(2)
    world.spec = world.spec_of([pool(max_machines=10)])
    again(world)
    assert waits(world) == ["pool.waiting", "pool.served"]


def test_one_that_still_is_in_the_way_is_not_recorded_twice(again):
    world = World(pool(max_machines=1))
    world.queue(2)
    again(world)
    assert waits(world) == ["pool.waiting"]


def test_a_rerun_stays_off_spot_capacity(again):
    world = World(forges=[ForgeSpec("main", reruns=1)])
    (job,) = world.running()
    world.power_off(world.machine_of(job))
    world.wait(60)
    assert world.did(RerunJobs)
    again(world)
    world.queue()
    assert world.did(CreateMachine)[-1].steady


@pytest.mark.parametrize("whose", ["pool", "provider"])
def test_a_rate_limit_gets_no_fresh_burst(again, whose):
    rates = {whose: Rate(0.01, 2)}
    box = ProviderSpec("box", create_rate=rates.get("provider"))
    world = World(pool(create_rate=rates.get("pool")), providers=[box])
    world.queue(5)
    again(world)
    assert len(world.created) == 2


def test_providers_keep_their_turns(again):
    world = World(pool(providers=(Source("p1"), Source("p2")), strategy="spread"))
    for _ in range(4):
        world.queue()
        again(world)
    assert [create.provider for create in world.did(CreateMachine)] == ["p1", "p2", "p1", "p2"]


def test_a_counted_job_keeps_its_tries_when_the_count_drops_and_returns():
    world = World()
    world.webhooks_only = True
    for _ in range(3):
        world.tell(e.DemandCounted("main", {frozenset({"linux"}): 1}))
        world.wait(400)
        world.tell(e.DemandCounted("main", {frozenset({"linux"}): 0}))
    held = [d.message.rpartition(" in ")[2] for d in world.decisions if d.kind == "job.held"]
    assert held == ["10 s", "60 s", "300 s"]


def test_a_budget_that_is_added_counts_the_machines_that_already_run(again):
    priced = {"providers": (Source("box", price=1),)}
    world = World(pool(**priced))
    world.running()
    world.spec = world.spec_of([pool(**priced, daily_budget=1)])
    again(world)
    world.wait(3601)
    world.queue()
    assert len(world.created) == 1


def test_a_wait_that_an_earlier_release_recorded_ends_too():
    world = World(pool(max_machines=1))
    world.queue(2)
    del world.stored["memo", "digests"], world.stored["memo", "pool/small"]
    world.spec = world.spec_of([pool(max_machines=10)])
    world.restart()
    assert waits(world) == ["pool.waiting", "pool.served"]
