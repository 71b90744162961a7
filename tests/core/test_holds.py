"""Room that is held for a large machine stays held, and planning comes to rest."""

from dataclasses import replace

import pytest

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.reports import JobState
from hostler.core.spec import ForgeSpec
from hostler.errors import NoCapacity
from tests.core.shaped_world import ShapedWorld, provider, shaped
from tests.core.world import fault

RUNNING, QUEUED = JobState.RUNNING, JobState.QUEUED


def test_a_callers_hold_outlasts_a_match_of_its_shapes_jobs():
    spec = replace(shaped(), labels=("linux",))
    forges = [ForgeSpec("main", max_runners=50)]  # so each match is of all its pools
    world = ShapedWorld(spec, providers=[provider(max_cpus=8)], forges=forges)
    world.ask("linux/cpu=4")
    world.wait(30)
    world.tell(e.Acquire("small", "key", 600, shape="cpu=8"))
    world.wait(1)
    later = world.ask("linux/cpu=1")
    world.wait(30)
    assert later.state is QUEUED and len(world.created) == 1


def test_a_hold_for_one_forges_job_outlasts_a_match_at_another():
    forges = [ForgeSpec("other", max_runners=50)]
    spec = shaped(forges=("main", "other"))
    world = ShapedWorld(spec, providers=[provider(max_cpus=8)], forges=forges)
    world.ask("linux/cpu=4")
    world.wait(30)
    world.ask("linux/cpu=8")
    world.wait(1)
    (later,) = world.queue(labels=["linux/cpu=1"], forge="other")
    world.wait(30)
    assert later.state is QUEUED and len(world.created) == 1


def test_planning_settles_when_one_shape_waits_at_its_pool_and_a_later_one_at_the_provider():
    warm = shaped(
        name="warm", labels=("warm",), max_machines=1, scale_factor=1.0, min_idle=4, listening=True
    )
    world = ShapedWorld(warm, shaped(), providers=[provider(pools=("warm", "small"), max_cpus=4)])
    world.ask("warm")
    world.ask("linux/cpu=2")
    world.wait(30)
    older = world.ask("warm/cpu=1", count=20)
    world.wait(1)
    later = world.ask("linux/cpu=2")
    world.ask("warm/cpu=1")
    world.wait(60)
    assert {job.state for job in (*older, later)} == {QUEUED}
    assert world.core.plan(world.now).wake_at > world.now


def test_a_pool_with_unanswered_creates_keeps_its_promise_beside_a_hold():
    world = ShapedWorld(providers=[provider(max_machines=10, max_cpus=4)])
    world.faults[a.CreateMachine] = fault("outcome_unknown")
    world.ask("linux/cpu=1", count=2)
    world.faults.clear()
    world.tell(e.Acquire("small", "key", 600, shape="cpu=4"))
    world.wait(30)
    assert len(world.created) == 3


@pytest.mark.parametrize("at_once", [False, True])
def test_two_shapes_cannot_reserve_the_room_of_one_idle_machine(at_once):
    world = ShapedWorld(replace(shaped(max_machines=1, min_idle=1), labels=("linux",)))
    world.wait(30)
    first, second = (e.Reserve("small", f"key{cpu}", 600, f"cpu={cpu}") for cpu in (2, 4))
    if at_once:
        world.core.handle(first, world.now)
    else:
        world.tell(first)
    with pytest.raises(NoCapacity):
        world.tell(second)


def test_a_reservation_keeps_the_room_of_the_idle_machine_that_it_was_admitted_for():
    world = ShapedWorld(replace(shaped(max_machines=1, min_idle=1), labels=("linux",)))
    world.wait(30)
    world.tell(e.Reserve("small", "key", 600, "cpu=2"))
    job = world.ask("linux")
    world.tell(e.Acquire("small", "key", 600))
    world.wait(30)
    assert world.lease("key").granted and job.state is QUEUED


def test_a_caller_that_replaces_its_machine_keeps_its_room_from_another_shape():
    world = ShapedWorld(replace(shaped(max_machines=1), labels=("linux",)))
    world.tell(e.Acquire("small", "first", 600, shape="cpu=2"))
    world.wait(30)
    world.tell(e.Acquire("small", "second", 600))
    world.tell(e.Replace("small", "first"))
    world.wait(60)
    assert world.lease("first").granted and not world.lease("second").admitted


def test_the_last_cpu_that_a_pool_with_unanswered_creates_leaves_to_others_is_no_stall():
    world = ShapedWorld(providers=[provider(max_machines=10, max_cpus=3)])
    world.faults[a.CreateMachine] = fault("outcome_unknown")
    world.ask("linux/cpu=1", count=2)
    world.wait(30)
    assert len(world.created) == 2 and not world.core.queries.stalled(world.now)
