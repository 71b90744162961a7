"""`max_in_use`: a shape that waits for a place gets one, and a dropped shape leaves nothing."""

from dataclasses import replace

import pytest

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.reports import JobState
from hostler.core.spec import ForgeSpec
from tests.core.shaped_world import RULES, ShapedWorld, provider, shaped
from tests.core.world import pool

RUNNING, QUEUED = JobState.RUNNING, JobState.QUEUED
ONE_PLACE = replace(RULES, max_in_use=1)


@pytest.mark.parametrize("backlog", [0, 1])
def test_later_jobs_of_a_shape_in_use_wait_behind_one_that_has_no_place(backlog):
    world = ShapedWorld(shaped(ONE_PLACE, max_machines=1))
    earlier = [world.ask("linux/cpu=1") for _ in range(1 + backlog)]
    world.wait(30)
    waiting = world.ask("linux/cpu=2")
    world.wait(1)
    later = world.ask("linux/cpu=1")
    for job in earlier:
        world.finish(job)
        world.wait(30)
    assert (waiting.state, later.state) == (RUNNING, QUEUED)
    world.drain()
    world.assert_all_ran_and_nothing_is_left()


def test_a_shape_that_a_caller_keeps_in_use_goes_on_serving_jobs():
    world = ShapedWorld(replace(shaped(ONE_PLACE), labels=("linux",)))
    world.ask("linux/cpu=1")
    waiting = world.ask("linux/cpu=2")
    world.wait(1)
    later = world.ask("linux/cpu=1")
    world.tell(e.Acquire("small", "key", 600, shape="linux/cpu=1"))
    world.wait(30)
    assert (waiting.state, later.state) == (QUEUED, RUNNING)


def test_machines_that_are_booting_keep_their_jobs_when_their_shape_gives_way():
    world = ShapedWorld(shaped(ONE_PLACE))
    first = world.ask("linux/cpu=1")
    world.ask("linux/cpu=2")
    world.wait(10)
    later = world.ask("linux/cpu=1")
    world.wait(30)
    assert first.state is later.state is RUNNING and len(world.created) == 2


def test_a_job_that_has_grown_gets_the_place_of_the_shape_that_it_has_outgrown():
    world = ShapedWorld(shaped(ONE_PLACE, grow_on_oom=True, max_machines=1))
    first = world.ask("linux/ram=1", name="build")
    world.wait(30)
    world.run_out_of_memory(first)
    world.finish(first)
    world.wait(30)
    _, again = (world.ask("linux/ram=1", name=name, run="2") for name in ("lint", "build"))
    world.drain()
    world.assert_all_ran_and_nothing_is_left()
    assert world.size_of(again).ram == 2


def test_a_grown_job_that_waits_for_a_place_is_not_stalled():
    world = ShapedWorld(shaped(ONE_PLACE, grow_on_oom=True))
    world.ask("linux/cpu=2")
    job = world.ask("linux", name="build")
    world.wait(30)
    world.run_out_of_memory(job)
    assert job.state is QUEUED and not world.core.queries.stalled(world.now)


@pytest.mark.parametrize("settings", [{"max_uses": 0}, {"max_uses": 1}])
def test_a_paid_hour_keeps_no_machine_whose_place_another_shape_needs(settings):
    hourly = provider(billing_period=3600, can_rebuild=True)
    world = ShapedWorld(shaped(ONE_PLACE, **settings), providers=[hourly])
    first, second = world.ask("linux/cpu=1"), world.ask("linux/cpu=2")
    world.wait(30)
    world.finish(first)
    world.wait(60)
    assert second.state is RUNNING and not world.did(a.RebuildMachine)


def test_the_history_ends_the_wait_of_a_shape_that_a_restart_has_refused():
    world = ShapedWorld(shaped(max_machines=1))
    world.ask("linux")
    world.ask("linux/cpu=2")
    world.wait(30)
    world.spec = replace(world.spec, pools={"small": pool(max_machines=1)})
    world.restart()
    world.wait(30)
    kinds = [each.kind for each in world.decisions if each.pool == "small[linux/cpu=2]"]
    assert kinds == ["pool.waiting", "pool.served"]
    assert not [key for key in world.state.memos if "[" in key]


def test_several_warm_shapes_are_dropped_in_one_step():
    world = ShapedWorld(shaped(min_idle=4, max_machines=0))
    for cpu in (1, 2, 4):
        for job in world.ask(f"linux/cpu={cpu}", count=8):
            world.cancel(job)
    world.reconfigure(shaped(replace(RULES, cpu=None), min_idle=4, max_machines=0))
    assert world.subpools == []


def test_a_lost_job_is_run_again_on_steady_capacity_though_its_shape_went_out_of_use():
    world = ShapedWorld(forges=[ForgeSpec("main", reruns=1)])
    job = world.ask("linux/cpu=2")
    world.wait(30)
    world.power_off(world.machine_of(job))
    world.wait(300)
    assert [create.steady for create in world.did(a.CreateMachine)] == [False, True]


def test_a_queue_that_gets_a_place_has_the_memory_of_a_grown_job_near_its_front():
    world = ShapedWorld(shaped(ONE_PLACE, grow_on_oom=True))
    first = world.ask("linux/ram=1", name="build")
    world.wait(30)
    world.run_out_of_memory(first)
    world.finish(first)
    world.wait(30)
    other = world.ask("linux/cpu=2")
    world.wait(30)
    jobs = [world.ask("linux/ram=1", name=name, run="2") for name in ("lint", "build")]
    world.finish(other)
    world.wait(60)
    assert [world.size_of(job).ram for job in jobs] == [2, 2]


@pytest.mark.parametrize(
    ("waiting", "deleted"), [(["linux/cpu=4"], 1), (["linux/cpu=4", "linux/cpu=8"], 2)]
)
def test_an_idle_machine_goes_only_if_a_place_that_comes_free_at_once_is_not_enough(
    waiting, deleted
):
    world = ShapedWorld(shaped(replace(RULES, max_in_use=2), max_uses=5, idle_time=600))
    first, second = world.ask("linux/cpu=1"), world.ask("linux/cpu=2")
    world.wait(30)
    for label in waiting:
        world.ask(label)
    world.unanswered = (a.DeregisterRunner,)
    world.finish(first)
    world.wait(10)
    assert len(world.deleted) == 1 and len(world.created) == 2
    (call,) = world.pending
    second.state = JobState.DONE
    world.tell(*world.exit(world.runners[second.runner]), *world.carry_out(call))
    assert (len(world.created), len(world.deleted)) == (3, deleted)
