"""Where a runner's credentials could fetch a second job, it is cordoned once it has its first."""

import pytest

from hostler.core import actions as a
from hostler.core.lifecycle.runners import MAX_CORDON_ATTEMPTS
from hostler.core.spec import ForgeSpec
from tests.core.world import World, fault, pool


def world_with(closes_when_busy=True, **settings):
    return World(pool(**settings), forges=[ForgeSpec("main", closes_when_busy=closes_when_busy)])


@pytest.mark.parametrize("calls_home", [True, False])
def test_the_runner_is_cordoned_once_and_the_job_goes_on(calls_home):
    world = world_with(calls_home=calls_home)
    (job,) = world.running()
    assert not world.runners[job.runner].schedulable
    world.wait(1800)
    world.restart()
    world.wait(1800)
    assert len(world.did(a.CordonRunner)) == 1
    world.drain()
    world.assert_all_ran_and_nothing_is_left()
    assert world.warnings == []


def test_other_forges_runners_are_not_cordoned():
    world = world_with(closes_when_busy=False)
    world.running()
    assert world.did(a.CordonRunner) == []


def test_a_runner_that_waits_for_its_job_is_not_cordoned():
    world = world_with()
    world.assigning = False
    world.queue()
    world.wait(world.boot + 10)
    assert world.runners and world.did(a.CordonRunner) == []


def test_a_call_that_fails_is_made_again():
    world = world_with()
    world.faults[a.CordonRunner] = fault("unavailable")
    (job,) = world.running()
    assert world.runners[job.runner].schedulable
    world.faults.clear()
    world.wait(120)
    assert not world.runners[job.runner].schedulable


def test_a_call_that_a_restart_cut_short_is_made_again():
    world = world_with()
    world.unanswered = (a.CordonRunner,)
    (job,) = world.running()
    world.unanswered = ()
    world.restart()
    world.wait(10)
    assert not world.runners[job.runner].schedulable


def test_a_cordon_that_fails_is_warned_of_once_and_the_job_goes_on():
    world = world_with()
    world.faults[a.CordonRunner] = fault("misconfigured")
    world.running()
    world.wait(3600)
    assert len(world.did(a.CordonRunner)) == MAX_CORDON_ATTEMPTS
    (warning,) = world.warnings
    assert "could not be cordoned" in warning
    world.drain()
    world.assert_all_ran_and_nothing_is_left()
