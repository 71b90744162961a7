"""When a spare that a job has taken is replaced."""

from hostler.core.warm.next_stage import HEAD_START
from tests.core.world import World, pool


def with_spares(count, shares_engine=True):
    world = World(pool(min_idle=count, shares_engine=shares_engine))
    world.wait(60)
    assert len(world.created) == count
    return world


def test_on_a_shared_engine_a_job_starts_before_its_spare_is_replaced():
    world = with_spares(1)
    world.queue()
    world.wait(HEAD_START - 0.1)
    assert len(world.runners) == 1 and len(world.created) == 1
    world.wait(0.2)
    assert len(world.created) == 2


def test_elsewhere_the_spare_is_replaced_at_once():
    world = with_spares(1, shares_engine=False)
    world.queue()
    assert len(world.created) == 2


def test_a_job_that_finds_no_spare_gets_its_machine_during_the_pause():
    world = with_spares(1)
    world.queue()
    world.queue()
    assert len(world.created) == 2


def test_a_stream_of_jobs_has_its_spares_replaced_at_once_from_the_second_on():
    world = with_spares(3)
    replaced = []
    for _ in range(3):
        world.queue()
        replaced.append(len(world.created) - 3)
        world.wait(HEAD_START * 0.75)
    assert replaced == [0, 2, 3]
