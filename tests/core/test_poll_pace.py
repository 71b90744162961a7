"""How often a forge is polled for jobs."""

import pytest

from hostler.core.actions import ReadDemand
from hostler.core.spec import ForgeSpec
from tests.core.world import World, fault, pool

HOUR = 3600


def quick_world(**forge):
    return World(pool(), forges=[ForgeSpec("main", **{"poll": 5, "quick_poll": 0.25} | forge)])


def polls_in(world, seconds):
    before = len(world.did(ReadDemand))
    world.wait(seconds)
    return len(world.did(ReadDemand)) - before


def test_a_forge_that_has_had_no_job_is_polled_at_rest():
    assert polls_in(quick_world(), 60) == 12


def test_a_job_quickens_the_polls_and_a_quiet_spell_slows_them_again():
    world = quick_world()
    world.queue(labels=["nobody"])  # it stays queued, which is no sign of anyone at work
    assert polls_in(world, 20) == 80
    world.wait(100)
    assert polls_in(world, 10) in (9, 10)
    world.wait(480)
    assert polls_in(world, 60) == 12


def test_a_job_that_only_a_poll_shows_quickens_them_too():
    world = quick_world()
    world.add_jobs(labels=["nobody"])
    world.wait(5)
    assert polls_in(world, 10) == 40


def test_the_end_of_a_long_job_quickens_them_for_the_next_stage():
    world = quick_world()
    (job,) = world.running()
    world.wait(HOUR + 1)
    world.finish(job)
    world.add_jobs()
    world.wait(0.25)
    assert len(world.created) == 2


def test_a_forge_without_a_quick_pace_keeps_to_its_poll():
    world = World(pool(), forges=[ForgeSpec("main", poll=5)])
    world.queue(labels=["nobody"])
    assert polls_in(world, 60) == 12


def test_a_poll_that_is_shorter_than_the_quick_pace_is_kept():
    world = quick_world(poll=0.125)
    world.queue(labels=["nobody"])
    assert polls_in(world, 10) == 80


@pytest.mark.parametrize(("slow_polls", "gap"), [(1, 0.25), (2, 2.0)])
def test_quick_polls_take_a_tenth_of_the_time_at_most_once_two_were_slow(slow_polls, gap):
    world = quick_world()
    world.queue(labels=["nobody"])
    for _ in range(slow_polls):
        world.unanswered = (ReadDemand,)
        world.wait(world.state.forges["main"].reading.due - world.now + 0.2)
        world.release_pending()
    reading = world.state.forges["main"].reading
    assert reading.due - reading.began == pytest.approx(gap, abs=1e-3)


def test_a_forge_that_limits_our_rate_gets_no_quick_polls_for_an_hour():
    world = quick_world()
    world.faults[ReadDemand] = fault("throttled")
    world.wait(5)
    world.faults.clear()
    world.wait(HOUR - 100)
    world.queue(labels=["nobody"])
    assert polls_in(world, 20) == 4
    world.wait(100)
    world.queue(labels=["nobody"])
    assert polls_in(world, 20) >= 80
