"""Machines that are kept ready for the jobs that a run has announced."""

from dataclasses import replace

import pytest

from hostler.core import events as e
from hostler.core.reports import Demand, JobReport, JobState
from hostler.core.spec import ForgeSpec, ProviderSpec, Spec
from hostler.core.warm.next_stage import BETWEEN_STAGES, HEAD_START, LOOK_AGAIN
from tests.core.shaped_world import provider, shaped
from tests.core.world import World, pool

QUIET = ForgeSpec("main", poll=1e9, sweep_interval=1e9)


def report(name, state, label="linux"):
    return JobReport(name, state, frozenset([label]), repo="acme/app", run="1", name=name)


def tell(world, *job):
    world.tell(e.JobsHinted("main", (report(*job),)))


def with_a_run(
    *pools, blocked=2, first=JobState.RUNNING, label="linux", deny=(), providers=(), **settings
):
    """Its first job is on another's runner, and a poll shows the rest as blocked."""
    pools = pools or [pool(**{"next_stage": 3, "idle_time": 0} | settings)]
    world = World(*pools, forges=[replace(QUIET, deny=deny)], providers=providers)
    world.assigning = False
    world.wait(1)
    later = tuple(report(f"test{n}", JobState.BLOCKED, label) for n in range(blocked))
    demand = Demand((report("build", first, "hosted"),), True, True, blocked=later)
    world.tell(e.DemandRead("main", world.now, demand))
    return world


def test_the_next_stage_finds_its_machines_ready_and_no_more_are_made():
    world = with_a_run()
    assert not world.created
    world.wait(HEAD_START + 600)
    assert len(world.machines) == 2 and not world.runners
    tell(world, "build", JobState.DONE, "hosted")
    world.wait(BETWEEN_STAGES - 1)
    tell(world, "test0", JobState.QUEUED)
    tell(world, "test1", JobState.QUEUED)
    assert len(world.runners) == 2
    world.wait(30)
    assert len(world.created) == 2 and not world.deleted


def test_the_machines_of_a_stage_that_is_skipped_go_again():
    world = with_a_run()
    world.wait(60)
    tell(world, "build", JobState.DONE, "hosted")
    world.wait(BETWEEN_STAGES + 1)
    assert len(world.deleted) == 2 and not world.state.next_stages


@pytest.mark.parametrize(
    ("settings", "machines"),
    [
        ({"blocked": 9}, 3),
        ({"max_machines": 1}, 1),
        ({"min_idle": 3}, 3),
        ({"next_stage": 0}, 0),
        ({"calls_home": False}, 0),
        ({"listening": True}, 0),
        ({"first": JobState.QUEUED}, 0),
        ({"deny": ("acme",)}, 0),
    ],
    ids=str,
)
def test_no_more_are_made_than_the_pool_allows_and_none_before_the_run_starts(settings, machines):
    world = with_a_run(**settings)
    world.wait(60)
    assert len(world.created) == machines


@pytest.mark.parametrize(
    ("first", "chosen"),
    [
        ({"next_stage": 3}, "first"),
        ({"next_stage": 0}, "small"),
        ({"next_stage": 3, "listening": True}, "small"),
        ({"next_stage": 3, "labels": ("linux", "gpu")}, "small"),
    ],
    ids=str,
)
def test_a_job_that_fits_two_pools_gets_one_machine_where_it_will_run(first, chosen):
    world = with_a_run(pool("first", **first), pool(next_stage=3), blocked=1)
    world.wait(60)
    tell(world, "test0", JobState.QUEUED)
    assert [runner.pool for runner in world.runners.values()] == [chosen]
    assert len(world.created) == 1


def test_a_job_with_a_shape_gets_no_machine_that_it_could_not_use():
    world = with_a_run(shaped(next_stage=3), label="linux/cpu=2", providers=[provider()])
    world.wait(60)
    assert not world.created
    tell(world, "test0", JobState.QUEUED, "linux/cpu=2")
    assert len(world.created) == 1


def test_a_queued_job_of_another_pool_gets_the_room_of_those_machines():
    capped = [ProviderSpec("box", max_machines=2)]
    world = with_a_run(pool(next_stage=3), pool("arm", ["arm"]), providers=capped)
    world.wait(60)
    world.assigning = True
    world.running(labels=["arm"])
    assert (len(world.created), len(world.deleted)) == (3, 1)


def test_no_machine_is_made_just_as_a_job_of_the_run_starts():
    world = with_a_run(blocked=1)
    world.wait(HEAD_START - 1)
    tell(world, "lint", JobState.RUNNING, "hosted")
    world.wait(HEAD_START - 0.5)
    assert not world.created
    world.wait(1)
    assert len(world.created) == 1


def test_a_run_that_starts_long_after_its_webhooks_gets_its_machines():
    world = with_a_run(blocked=0, first=JobState.BLOCKED)
    tell(world, "test0", JobState.BLOCKED)
    world.wait(10 * BETWEEN_STAGES)
    tell(world, "build", JobState.RUNNING, "hosted")
    world.wait(60)
    assert len(world.created) == 1


def test_a_run_that_waits_in_the_queue_is_not_followed_until_it_starts():
    world = with_a_run(first=JobState.QUEUED)
    world.wait(10 * BETWEEN_STAGES)
    assert not world.state.next_stages
    tell(world, "build", JobState.RUNNING, "hosted")
    world.wait(60)
    assert len(world.created) == 2


def test_the_machines_go_when_the_run_ends_under_another_repositorys_name():
    world = with_a_run()
    world.wait(60)
    ended = replace(report("build", JobState.DONE, "hosted"), repo="acme/renamed")
    world.tell(e.JobsHinted("main", (ended,)))
    world.wait(LOOK_AGAIN + 1)
    assert len(world.deleted) == 2


def test_a_job_whose_end_is_never_heard_of_holds_them_no_longer_than_max_job_time():
    world = with_a_run(max_job_time=600)
    world.wait(590)
    assert len(world.machines) == 2
    world.wait(LOOK_AGAIN + 11)
    assert not world.machines and not world.state.next_stages


def test_a_restart_keeps_the_machines_of_jobs_that_webhooks_announced():
    world = with_a_run(blocked=0)
    tell(world, "test0", JobState.BLOCKED)
    world.wait(60)
    world.webhooks_only = True
    world.restart()
    world.wait(30)
    assert len(world.created) == 1 and not world.deleted


def test_a_reload_moves_the_machines_to_the_pool_that_now_fits():
    world = with_a_run()
    world.wait(60)
    world.reconfigure(pool(labels=["arm"], next_stage=3, idle_time=0), pool("new", next_stage=3))
    world.wait(60)
    assert [machine.pool for machine in world.state.machines.values()] == ["new", "new"]


def test_a_reload_between_two_stages_keeps_the_machines():
    world = with_a_run()
    world.wait(60)
    tell(world, "build", JobState.DONE, "hosted")
    world.reconfigure(*world.spec.pools.values())
    assert len(world.machines) == 2 and not world.deleted


def test_a_reload_that_turns_it_off_lets_the_machines_go():
    world = with_a_run()
    world.wait(60)
    world.reconfigure(pool(idle_time=0))
    world.wait(1)
    assert len(world.created) == 2 and not world.machines


def test_a_reload_that_lowers_it_lets_the_other_machines_go():
    world = with_a_run()
    world.wait(60)
    world.reconfigure(pool(next_stage=1, idle_time=0))
    assert len(world.machines) == 1


def test_a_forecast_does_not_take_the_machines_away_between_two_stages():
    world = with_a_run(wait_cost=0.01)
    world.wait(60)
    tell(world, "build", JobState.DONE, "hosted")
    world.wait(BETWEEN_STAGES - 1)
    assert len(world.created) == 2 and not world.deleted


def test_a_reload_may_remove_the_pool_and_the_forge_of_a_stage():
    world = with_a_run()
    other = pool("other", forges=["next"])
    world.tell(
        e.Reconfigured(Spec({"next": ForgeSpec("next")}, world.spec.providers, {"other": other}))
    )
    world.wait(60)
    assert not (world.created or world.state.next_stages)
