"""One job that two forges see, since their scopes on one server overlap."""

import pytest

from hostler.core.model.records import Job
from hostler.core.queries.overview import overview
from hostler.core.reports import JobState
from hostler.core.spec import ForgeSpec
from tests.core.world import World, pool


def overlapping(wide=("linux",), narrow=("linux",), **settings):
    forges = [ForgeSpec(name, server="gitea") for name in ("org", "repo")]
    pools = pool("wide", wide, ["org"], **settings), pool("narrow", narrow, ["repo"], **settings)
    return World(*pools, forges=forges)


def originals(world):
    return [job for job in world.stored_records() if type(job) is Job and not job.duplicate_of]


def test_a_job_that_both_could_serve_gets_one_machine_and_counts_once():
    world = overlapping()
    world.add_jobs(3, forge="org", also_in=("repo",))
    world.wait(10)
    assert len(world.machines) == len(originals(world)) == 3
    assert sum(forge.queued for forge in overview(world.state).forges) == 3
    world.restart()
    world.drain()
    world.assert_all_ran_and_nothing_is_left()
    assert world.most_machines == 3
    assert [each.kind for each in world.decisions].count("job.done") == 3


@pytest.mark.parametrize(("first", "second"), [("org", "repo"), ("repo", "org")])
def test_the_forge_with_a_pool_for_it_serves_it_whichever_sees_it_first(first, second):
    world = overlapping(narrow=("deploy",))
    (job,) = world.queue(labels=["deploy"], forge=first, also_in=(second,))
    world.wait(40)
    assert job.state is JobState.RUNNING
    assert [record.id for record in originals(world)] == ["repo/1"]


def test_jobs_overflow_to_the_other_forges_pool():
    world = overlapping(max_machines=2)
    jobs = world.queue(5, forge="org", also_in=("repo",))
    world.wait(40)
    assert sum(job.state is JobState.RUNNING for job in jobs) == len(world.machines) == 4
    assert len(originals(world)) == 5
    world.drain()
    world.assert_all_ran_and_nothing_is_left()


def test_the_same_id_on_another_server_is_another_job():
    forges = [ForgeSpec(name, server=name) for name in ("a", "b")]
    world = World(pool(forges=("a", "b")), forges=forges)
    world.add_jobs(forge="a", also_in=("b",))
    world.wait(10)
    assert len(originals(world)) == 2
