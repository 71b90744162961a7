"""After failures in a row, one create at a time may try the provider."""

import pytest

from hostler.core import actions as a
from hostler.core import events as e
from tests.core.world import World, fault, pool


def sold_out(**settings):
    world = World(pool(**settings))
    world.faults[a.CreateMachine] = fault("no_capacity")
    world.queue(3, repo="acme/app")
    world.wait(20)
    assert world.state.problems["create/small/box"].failures > 1
    world.faults.clear()
    return world


@pytest.mark.parametrize("settings", [{}, {"slots": 2, "max_uses": 0, "dedicates": True}])
def test_a_reservation_does_not_use_up_the_one_probe(settings):
    world = sold_out(**settings)
    world.tell(e.Reserve("small", "a", 3600))
    world.wait(90)
    assert all(job.runner for job in world.jobs.values())


def test_a_probe_that_succeeds_ends_the_backoff_even_if_its_answer_was_lost():
    world = sold_out()
    world.unanswered = (a.CreateMachine,)
    while not world.pending:
        world.wait(1)
    (probe,) = world.pending
    world.unanswered = ()
    world.carry_out(probe)
    world.restart()
    assert len(world.machines) == 3
