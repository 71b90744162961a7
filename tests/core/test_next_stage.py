"""Machines that are kept ready for the jobs that a run has announced."""

import pytest

from hostler.core import events as e
from hostler.core.reports import Demand, JobReport, JobState
from hostler.core.spec import ForgeSpec
from hostler.core.warm.next_stage import BETWEEN_STAGES, HEAD_START
from tests.core.world import World, pool

QUIET = ForgeSpec("main", poll=1e9, sweep_interval=1e9)


def report(name, state, label="linux"):
    return JobReport(name, state, frozenset([label]), repo="acme/app", run="1", name=name)


def tell(world, *job):
    world.tell(e.JobsHinted("main", (report(*job),)))


def with_a_run(*pools, blocked=2, first=JobState.RUNNING, **settings):
    """Its first job is on another's runner, and a poll shows the rest as blocked."""
    pools = pools or [pool(**{"next_stage": 3, "idle_time": 0} | settings)]
    world = World(*pools, forges=[QUIET])
    world.assigning = False
    world.wait(1)
    later = tuple(report(f"test{n}", JobState.BLOCKED) for n in range(blocked))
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
    ],
    ids=str,
)
def test_no_more_are_made_than_the_pool_allows_and_none_before_the_run_starts(settings, machines):
    world = with_a_run(**settings)
    world.wait(60)
    assert len(world.created) == machines


def test_a_job_that_fits_two_pools_gets_one_machine():
    world = with_a_run(pool(next_stage=3), pool("other", next_stage=3), blocked=1)
    world.wait(60)
    assert len(world.created) == 1


def test_a_reload_that_turns_it_off_lets_the_machines_go():
    world = with_a_run()
    world.wait(60)
    world.reconfigure(pool(idle_time=0))
    world.wait(1)
    assert len(world.created) == 2 and not world.machines
