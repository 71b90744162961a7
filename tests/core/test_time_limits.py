"""With no `max_job_time` in the config, a job keeps the time that it asked its forge for."""

from hostler.core import events as e
from hostler.core.reports import JobState
from hostler.core.spec import ForgeSpec, ProviderSpec
from tests.core.world import World, pool

HOUR = 3600


def slow_world(**settings):
    forge = ForgeSpec("main", poll=600, sweep_interval=HOUR, recheck_after=HOUR)
    box = ProviderSpec("box", list_interval=HOUR)
    return World(pool(**settings), forges=[forge], providers=[box])


def test_a_job_runs_past_six_hours_and_past_its_machines_age_while_the_forge_runs_it():
    world = slow_world(own_timeouts=True, max_age=24 * HOUR)
    (job,) = world.running()
    world.wait(20 * HOUR)
    world.restart()
    world.wait(20 * HOUR)
    assert job.state is JobState.RUNNING and not job.killed
    world.cancel(job)
    world.wait(60)
    assert world.machines == {}


def test_a_limit_in_the_config_still_ends_it():
    world = slow_world(max_job_time=6 * HOUR)
    (job,) = world.running()
    world.wait(7 * HOUR)
    assert job.killed


def test_a_lease_lasts_while_its_caller_renews_it():
    world = slow_world(own_timeouts=True)
    world.tell(e.Acquire("small", "key", 2 * HOUR, None))
    for _ in range(10):
        world.wait(HOUR)
        world.tell(e.Renew("small", "key"))
    assert world.lease("key").granted
