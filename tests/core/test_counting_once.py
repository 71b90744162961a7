"""A job that a runner has taken is not counted again, however late or vague the forge's reports."""

import pytest

from hostler.core import events as e
from hostler.core.actions import ReadDemand, RegisterRunner
from hostler.core.reports import Demand, JobState, Presence
from tests.core.world import World, fault, pool


def swamped(count, **settings):
    """A burst, with its first runner listening and the other machines still booting."""
    world = World(pool(idle_time=1, **settings))
    world.assigning, world.unanswered = False, (ReadDemand,)
    world.boot_time = lambda: world.boot + 30 * (len(world.machines) > 1)
    jobs = world.queue(count, nameless=True)
    world.wait(world.boot + 2)
    return world, jobs, *world.runners.values()


def read(world, began):
    queued = tuple(job.report() for job in world.jobs.values() if job.state is JobState.QUEUED)
    world.tell(e.DemandRead("main", began, Demand(queued, queued_complete=True)))


@pytest.mark.parametrize("guest_first", [True, False])
def test_a_burst_of_100_makes_100_machines_when_a_job_leaves_the_queue_unnamed(guest_first):
    world, jobs, runner = swamped(100, max_machines=200)
    report = world.give(jobs[0], runner)
    world.tell(*report if guest_first else ())
    read(world, world.now - 1)
    world.tell(*report)
    world.wait(60)
    assert len(world.runners) == 100
    read(world, world.now)
    assert len(world.created) == 100 and not world.deleted


@pytest.mark.parametrize("guest_first", [True, False])
@pytest.mark.parametrize("restart", [False, True])
def test_a_new_job_is_not_taken_for_one_that_has_left_the_queue(guest_first, restart):
    world, jobs, runner = swamped(1)
    report = world.give(jobs[0], runner)
    world.tell(*report if guest_first else ())
    read(world, world.now - 1)
    world.tell(*report)
    if restart:
        world.restart()
    world.queue()
    assert len(world.created) == 2


def test_a_job_that_was_cancelled_before_its_runner_started_settles_no_claim():
    world = World()
    world.unanswered = (ReadDemand,)
    cancelled, _ = world.queue(2, nameless=True)
    world.wait(world.boot - 2)
    cancelled.state = JobState.DONE
    read(world, world.now)
    world.wait(10)
    assert len(world.runners) == 1


def test_machines_are_kept_for_jobs_whose_registrations_timed_out():
    world = World(pool(max_machines=100, idle_time=1))
    world.faults[RegisterRunner], world.unanswered = fault("outcome_unknown", 20), (RegisterRunner,)
    world.queue(100)
    world.wait(world.boot + 60)
    world.release_pending()
    world.faults.clear()
    world.drain()
    world.assert_all_ran_and_nothing_is_left()
    assert len(world.created) == 100


def test_they_are_not_kept_for_a_forge_that_goes_on_refusing():
    world = World(pool(idle_time=1))
    world.faults[RegisterRunner] = fault("misconfigured")
    world.queue(10)
    world.wait(400)
    assert len(world.machines) <= 1


def test_an_agentless_runner_that_is_gone_before_a_poll_shows_its_job_starts_no_other():
    world, (job,), runner = swamped(1, calls_home=False)
    job.state = JobState.DONE  # between two reads, and the forge has deleted its runner
    world.tell(e.RunnerRead(runner.name, world.now, Presence.GONE, None))
    world.wait(1)
    assert len(world.created) == 1
    world.queue()
    read(world, world.now)
    assert len(world.created) == 2
