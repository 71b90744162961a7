"""A runner that no guest reports on, and whose job went while its machine was booting."""

from hostler.core import actions as a
from tests.core.world import World, pool


def cancelled_in_boot(boot, **settings):
    world = World(pool(calls_home=False, **settings), boot=boot)
    world.cancel(*world.queue())
    return world


def test_it_is_retired_on_its_pools_times_without_waiting_for_the_list_of_runners():
    world = cancelled_in_boot(3, grace=2, idle_confirmation=1, blind_confirmation=1)
    world.wait(4.9)
    assert not world.did(a.CloseDoor)
    world.wait(15)
    world.assert_all_ran_and_nothing_is_left()


def test_it_is_asked_after_less_and_less_often_while_its_machine_boots():
    world = cancelled_in_boot(500, grace=2, idle_confirmation=1)
    world.wait(499)
    assert 0 < len(world.did(a.ReadRunner)) < 40


def test_with_the_default_window_the_list_is_soon_enough():
    world = cancelled_in_boot(500)
    world.wait(499)
    assert not world.did(a.ReadRunner)
