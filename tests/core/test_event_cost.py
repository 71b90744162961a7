"""The core's work for an event follows what the event touches. Work is counted in lines of code."""

import sys
from pathlib import Path

import pytest

from benchmarks import caps
from hostler import core
from hostler.core import events as e
from hostler.core.actions import CreateMachine
from tests.core.shaped_world import ShapedWorld, provider, shaped
from tests.core.world import World, fault, pool

pytestmark = pytest.mark.slow
CORE = str(Path(core.__file__).parent)


def lines_run(act):
    count = 0

    def trace(frame, event, _):
        nonlocal count
        count += event == "line"
        return trace if frame.f_code.co_filename.startswith(CORE) else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        act()
    finally:
        sys.settrace(before)
    return count


def work(world):
    world.jobs_in_round = 12
    return lines_run(world.round)


@pytest.mark.parametrize("case", caps.CASES)
def test_ten_times_the_pools_make_little_more_work(case):
    assert work(caps.ManyPools(200, case)) < 1.3 * work(caps.ManyPools(20, case))


@pytest.mark.parametrize("pools", [1, 5])
def test_twenty_times_the_sets_of_labels_make_no_more_work(pools):
    assert work(caps.ManyLabelSets(pools, 100)) < 1.1 * work(caps.ManyLabelSets(pools, 5))


def names(count):
    return [f"p{number}" for number in range(count)]


def queue_all(world, labels):
    jobs = [job for label in labels for job in world.add_jobs(labels=(label,))]
    world.tell(e.JobsHinted("main", tuple(job.report() for job in jobs)))


@pytest.mark.parametrize("max_cpus", [None, 2])
def test_other_pools_shapes_that_wait_make_no_more_work(max_cpus):
    def work(count):
        pools = (shaped(name=name, labels=(name,), max_machines=1) for name in names(count))
        world = ShapedWorld(*pools, providers=[provider(pools=names(count), max_cpus=max_cpus)])
        queue_all(world, [f"{name}/cpu={cpus}" for cpus in (1, 2) for name in names(count)])
        return lines_run(lambda: world.ask("p3/cpu=2"))

    assert work(50) < 1.1 * work(5)


def test_a_failed_create_makes_no_work_for_other_pools():
    def work(count):
        world = World(*(pool(name, labels=(name,)) for name in names(count)))
        world.queue(labels=("p1",))  # the first job sets up the forecast
        world.faults[CreateMachine] = fault("no_capacity")
        return lines_run(lambda: world.queue(labels=("p0",)))

    assert work(50) < 1.1 * work(5)


def test_work_grows_no_faster_than_the_pools_with_room_that_share_a_job():
    def work(count):
        world = World(*(pool(name, labels=(name, "all")) for name in names(count)))
        queue_all(world, ["all", *names(count)])
        return lines_run(lambda: world.queue(labels=("p0",)))

    assert work(200) < 11 * work(20)
