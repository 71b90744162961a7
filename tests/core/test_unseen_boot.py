"""A runner that no guest reports on, and that no job shows to be online."""

from hostler.core import actions as a
from hostler.core.model.records import RunnerState
from tests.core.world import World, pool


def cancelled_in_boot(boot, **settings):
    world = World(pool(calls_home=False, **settings), boot=boot)
    world.cancel(*world.queue())
    return world


def test_it_is_retired_on_its_pools_times_without_waiting_for_the_list_of_runners():
    world = cancelled_in_boot(3, grace=2, idle_confirmation=1, agentless_confirmation=1)
    world.wait(4.9)
    assert not world.did(a.CordonRunner)
    world.wait(15)
    world.assert_all_ran_and_nothing_is_left()


def test_it_is_asked_after_less_and_less_often_while_its_machine_boots():
    world = cancelled_in_boot(500, grace=2, idle_confirmation=1)
    world.wait(499)
    assert 0 < len(world.did(a.ReadRunner)) < 40


def test_one_that_its_job_passes_by_is_found_online_without_the_list_of_runners():
    world = World(pool(calls_home=False, idle_confirmation=20), boot=3)
    world.assigning = False
    world.queue()
    world.wait(10)
    assert [runner.state for runner in world.state.runners.values()] == [RunnerState.LISTENING]


def test_with_the_default_window_the_list_is_soon_enough():
    world = cancelled_in_boot(500)
    world.wait(499)
    assert not world.did(a.ReadRunner)
