"""How often a forge is polled for jobs."""

from dataclasses import replace

import pytest

from hostler.core import events as e
from hostler.core.actions import ListRunners, ReadDemand, ReadRunner
from hostler.core.reports import Demand, JobReport, JobState, Presence
from hostler.core.spec import ForgeSpec
from tests.core.world import World, fault, pool

HOUR = 3600


def quick(name="main", **settings):
    return ForgeSpec(name, **{"poll": 5, "quick_poll": 0.25} | settings)


def quick_world(machines=0, **forge):
    """With no machines, its jobs stay queued."""
    return World(pool(max_machines=machines), forges=[quick(**forge)])


def on_one_server(count, poll_takes=None):
    forges = [quick(f"org{n}", server="git") for n in range(count)]
    world = World(pool(forges=[f.name for f in forges], max_machines=0), forges=forges)
    answer = world.read_demand
    world.read_demand = lambda call: world.after(poll_takes, list, answer(call))
    return world


def polls_in(world, seconds):
    before = len(world.did(ReadDemand))
    world.wait(seconds)
    return len(world.did(ReadDemand)) - before


def test_a_forge_that_has_had_no_job_is_polled_at_rest():
    assert polls_in(quick_world(), 60) == 12


def test_a_job_quickens_the_polls_and_a_quiet_spell_slows_them_again():
    world = quick_world()
    world.queue()  # it stays queued, which is no sign of anyone at work
    assert polls_in(world, 20) == 80
    world.wait(100)
    assert polls_in(world, 10) in (9, 10)
    world.wait(480)
    assert polls_in(world, 60) == 12


def test_a_job_that_only_a_poll_shows_quickens_them_too():
    world = quick_world()
    world.add_jobs()
    world.wait(5)
    assert polls_in(world, 10) == 40


def test_the_end_of_a_long_job_quickens_them_for_the_next_stage():
    world = quick_world(machines=2)
    (job,) = world.running()
    world.wait(HOUR + 1)
    world.finish(job)
    world.add_jobs()
    world.wait(0.25)
    assert len(world.created) == 2


def test_a_forge_without_a_quick_pace_keeps_to_its_poll():
    world = World(pool(max_machines=0), forges=[ForgeSpec("main", poll=5)])
    world.queue()
    assert polls_in(world, 60) == 12


def test_a_poll_that_is_shorter_than_the_quick_pace_is_kept():
    world = quick_world(poll=0.125)
    world.queue()
    assert polls_in(world, 10) == 80


@pytest.mark.parametrize(("slow_polls", "gap"), [(1, 0.25), (2, 2.0)])
def test_quick_polls_take_a_tenth_of_the_time_at_most_once_two_were_slow(slow_polls, gap):
    world = quick_world()
    world.queue()
    for _ in range(slow_polls):
        world.unanswered = (ReadDemand,)
        world.wait(world.state.forges["main"].reading.due - world.now + 0.2)
        world.release_pending()
    reading = world.state.forges["main"].reading
    assert reading.due - reading.began == pytest.approx(gap, abs=1e-3)


@pytest.mark.parametrize("call", [ReadDemand, ListRunners])
def test_a_forge_that_limits_the_rate_of_any_call_gets_no_quick_polls_for_an_hour(call):
    world = quick_world(sweep_interval=5)
    world.faults[call] = fault("throttled")
    world.wait(5)
    world.faults.clear()
    world.reconfigure(pool(max_machines=0))
    world.wait(HOUR - 100)
    world.queue()
    assert polls_in(world, 20) == 4
    world.wait(100)
    world.queue()
    assert polls_in(world, 20) >= 80


def test_a_reload_keeps_the_polls_quick():
    world = quick_world()
    world.queue()
    world.reconfigure(pool(max_machines=0))
    assert polls_in(world, 10) == 40


@pytest.mark.parametrize(
    "traits",
    [{"labels": frozenset(["hosted"])}, {"repo": "mallory/miner"}, {"scheduled": True}],
    ids=lambda t: min(t),
)
def test_a_job_that_is_not_for_us_or_that_nobody_started_leaves_the_polls_at_rest(traits):
    world = quick_world(deny=("mallory",))
    job = JobReport("1", JobState.QUEUED, frozenset(["linux"]), repo="acme/app")
    world.tell(e.JobsHinted("main", (replace(job, **traits),)))
    assert polls_in(world, 60) == 12


@pytest.mark.parametrize("forge_tells_first", [False, True])
def test_the_end_of_a_scheduled_job_leaves_them_at_rest_too(forge_tells_first):
    world = quick_world(machines=1)
    (job,) = world.running()
    world.tell(
        e.DemandRead(
            "main", world.now, Demand((replace(job.report(), scheduled=True),), True, True)
        )
    )
    world.wait(600)
    if forge_tells_first:
        world.tell(e.JobsHinted("main", (job.report(JobState.DONE),)))
    world.finish(job)
    assert polls_in(world, 60) <= 13


def test_a_forge_whose_polls_fail_is_not_asked_sooner_for_its_webhooks():
    world = quick_world()
    world.faults[ReadDemand] = fault("unavailable")
    world.wait(5)
    for _ in range(4):
        world.queue()
        assert polls_in(world, 1) == 0


def test_a_forge_that_answers_only_in_part_is_polled_at_rest_until_it_recovers():
    world = quick_world()
    whole = world.read_demand
    world.read_demand = lambda _: [
        e.DemandRead("main", world.now, Demand((), False, False, problem="502"))
    ]
    world.wait(5)
    for _ in range(4):
        world.queue()
        assert polls_in(world, 1) == 0
    world.read_demand = whole
    world.wait(1)
    assert polls_in(world, 10) == 40


@pytest.mark.parametrize(("at_work", "gap"), [(1, 0.25), (4, 0.8)])
def test_the_forges_on_one_server_share_its_tenth_of_the_time(at_work, gap):
    world = on_one_server(8, poll_takes=0.02)
    world.wait(11)
    for number in range(at_work):
        world.queue(forge=f"org{number}")
    world.wait(5)
    at_rest = (8 - at_work) * 10 / 5
    assert polls_in(world, 10) - at_rest == pytest.approx(at_work * 10 / gap, abs=at_work)


def test_a_rate_limit_ends_the_quick_polls_of_every_forge_on_its_server():
    world = on_one_server(2)
    world.faults[ReadDemand] = lambda call: call.forge == "org0" and fault("throttled")
    world.wait(5)
    world.faults.clear()
    world.wait(60)
    world.queue(forge="org1")
    assert polls_in(world, 20) == 8


def test_quick_polls_do_not_quicken_the_reads_of_a_runner_that_is_not_online_yet():
    world = quick_world(machines=1, deaf_after=30)
    world.assigning, world.presence = False, lambda _: Presence.OFFLINE
    world.queue()
    world.wait(world.boot + 20)
    assert 1 <= len(world.did(ReadRunner)) <= 4


def test_a_fault_that_is_no_rate_limit_leaves_the_polls_quick():
    world = quick_world(sweep_interval=5)
    world.faults[ListRunners] = fault("unavailable")
    world.wait(5)
    world.queue()
    assert polls_in(world, 10) == 40


def test_a_poll_that_fails_in_part_is_not_followed_sooner_for_a_job_that_it_shows():
    world = quick_world()
    jobs = tuple(job.report() for job in world.add_jobs())
    partial = Demand(jobs, False, False, problem="502")
    world.read_demand = lambda _: [e.DemandRead("main", world.now, partial)]
    assert polls_in(world, 9) == 1


def test_a_runner_that_ends_without_a_job_leaves_the_polls_at_rest():
    world = World(pool(min_idle=1, listening=True), forges=[quick()])
    world.wait(60)
    world.tell(*world.exit(*world.runners.values()))
    assert polls_in(world, 20) <= 6


def test_no_forge_on_a_slow_server_is_polled_less_often_than_at_rest():
    world = on_one_server(8, poll_takes=0.4)
    for name in world.spec.forges:
        world.queue(forge=name)
    world.wait(11)
    assert polls_in(world, 10) == 8 * 2
