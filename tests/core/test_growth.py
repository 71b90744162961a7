"""`grow_on_oom`: a job that runs out of memory is run again with more, and never for ever."""

import pytest

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.reports import JobState, Origin, Usage
from hostler.core.shapes import Amounts, ShapeRules
from tests.core.shaped_world import ShapedWorld, provider, shaped


def growing(ram=Amounts(min=0.1, max=4), **settings):  # noqa: B008
    return ShapedWorld(shaped(ShapeRules(ram=ram), grow_on_oom=True), **settings)


def started(world, label="linux", name="build", **traits):
    job = world.ask(label, name=name, **traits)
    world.wait(30)
    return job


def notes(world, kind):
    return [str(each.message) for each in world.decisions if each.kind == kind]


@pytest.mark.parametrize("label", ["linux", "linux/ram=0.5"])
def test_it_is_run_again_with_twice_the_memory_and_later_runs_start_there(label):
    world = growing()
    job = started(world, label)
    world.run_out_of_memory(job)
    assert job.state is JobState.RUNNING and world.size_of(job).ram == 1
    assert world.runners[job.runner].labels == {label}
    assert notes(world, "job.grown") == [
        "it ran out of memory with 0.5 GB, and gets 1 GB from now on"
    ]
    world.finish(job)
    world.restart()
    assert world.size_of(started(world, label, run="2")).ram == 1
    assert world.size_of(started(world, label, "lint", run="2")).ram == 0.5


@pytest.mark.parametrize(
    ("world", "sizes"),
    [
        (lambda: growing(Amounts(min=0.1, max=1.5)), [0.5, 1, 1.5]),
        (lambda: growing(Amounts((0.5, 3))), [0.5, 3]),
        (lambda: growing(Amounts(min=0.1, max=512)), [0.5, 1, 2, 4]),
        (lambda: growing(providers=[provider(max_ram=1.6)]), [0.5, 1, 1.5]),
    ],
)
def test_growth_ends_at_the_pools_limit_or_after_three_further_attempts(world, sizes):
    world = world()
    job = started(world)
    for _ in range(10):
        if job.state is JobState.RUNNING:
            world.run_out_of_memory(job)
    assert [size.ram for size in world.sizes.values()] == sizes
    assert len(notes(world, "job.outgrown") + notes(world, "job.not_rerun")) == 1
    assert not (world.state.runners or world.subpools)


@pytest.mark.parametrize("conclusion", ["success", "cancelled"])
def test_a_job_that_did_not_fail_does_not_grow(conclusion):
    world = growing()
    world.run_out_of_memory(started(world), conclusion)
    assert not world.did(a.RerunJobs) and world.size_of(started(world, run="2")).ram == 0.5


def test_nothing_grows_without_the_key():
    world = ShapedWorld()
    world.run_out_of_memory(started(world))
    assert not world.did(a.RerunJobs) and world.size_of(started(world, run="2")).ram == 0.5


@pytest.mark.parametrize("origin", [Origin.PULL_REQUEST, Origin.UNKNOWN])
def test_a_pull_request_grows_its_own_run_alone(origin):
    world = growing()
    world.origin = origin
    job = started(world)
    world.run_out_of_memory(job)
    assert world.size_of(job).ram == 1
    assert world.size_of(started(world, run="2")).ram == 0.5


def test_where_the_forge_cannot_rerun_that_is_said_and_the_next_run_is_larger():
    world = growing()
    world.unanswered = a.RerunJobs
    job = started(world)
    world.run_out_of_memory(job)
    world.tell(e.LossHandled(job.runner, True, "Gitea 1.25 cannot"))
    assert notes(world, "job.not_rerun") == ["it is not run again: Gitea 1.25 cannot"]
    assert not notes(world, "job.rerun") and world.size_of(started(world, run="2")).ram == 1


@pytest.mark.parametrize(("handles", "sizes"), [(False, [1, 1, 1]), (True, [0.5, 1, 0.5])])
def test_jobs_that_could_take_its_runner_get_as_much_unless_runners_are_pinned(handles, sizes):
    world = growing()
    first = started(world)
    world.run_out_of_memory(first)
    world.finish(first)
    jobs = world.add_jobs(3, run="2", handles=handles)
    world.names[jobs[1].id] = "build"
    created = len(world.created)
    world.wait(60)
    assert [world.size_of(job).ram for job in jobs] == sizes
    assert len(world.created) == created + 3


def test_a_grown_job_far_back_in_a_queue_does_not_enlarge_the_jobs_ahead_of_it():
    world = growing()
    first = started(world)
    world.run_out_of_memory(first)
    world.finish(first)
    jobs = world.add_jobs(41, run="2")
    world.names[jobs[-1].id] = "build"
    world.drain()
    assert world.size_of(jobs[-1]).ram == 1
    assert {world.size_of(job).ram for job in jobs[:30]} == {0.5}
    world.assert_all_ran_and_nothing_is_left()


def test_an_agentless_job_grows_though_a_poll_ends_it_with_no_conclusion():
    world = ShapedWorld(shaped(grow_on_oom=True, calls_home=False))
    job = started(world)
    runner = world.runners[job.runner]
    job.state, job.conclusion, runner.registered = JobState.DONE, "failure", False
    world.power_off(runner.machine)
    killed = e.ConsoleRead(runner.machine, 0, usage=Usage(oom_kills=1))
    world.tell(e.MachineChanged(runner.machine), killed)
    world.wait(120)
    assert job.state is JobState.RUNNING and world.size_of(job).ram == 1


def test_a_pull_request_whose_forge_names_no_run_teaches_no_other_job():
    world = growing()
    world.origin = Origin.PULL_REQUEST
    world.run_out_of_memory(job := started(world, run=""))
    assert world.size_of(job).ram == 1
    world.finish(job)
    assert world.size_of(started(world, run="")).ram == 0.5
