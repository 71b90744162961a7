from dataclasses import replace

import pytest

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.events import Reconfigured
from hostler.core.reports import JobState
from hostler.core.spec import ForgeSpec, ProviderSpec
from tests.core.world import World, fault, pool

both_modes = pytest.mark.parametrize("calls_home", [True, False])


def creates(actions):
    return [action for action in actions if isinstance(action, a.CreateMachine)]


def test_busy_machine_is_not_spare_capacity():
    world = World(pool(max_machines=4))
    world.running(2)
    (job,) = world.add_jobs()
    (create,) = creates(world.step(e.JobsHinted("main", (job.report(),))))
    assert create.reason == "create 1 in small: 1 waiting, 0 free, 2 busy, 2 of 4 machines"


@both_modes
def test_a_burst_makes_exactly_one_machine_a_job(calls_home):
    world = World(pool(max_machines=200, calls_home=calls_home))
    world.finish(*world.running(100))
    world.wait(120)
    assert len(world.created) == 100
    world.assert_all_ran_and_nothing_is_left()


@both_modes
def test_the_cap_is_a_hard_ceiling_and_needs_no_further_event(calls_home):
    world = World(pool(max_machines=2, calls_home=calls_home))
    world.queue(3)
    world.drain()
    assert world.most_machines == 2
    world.assert_all_ran_and_nothing_is_left()


def test_a_machine_being_deleted_counts_against_the_cap():
    world = World(pool(max_machines=1))
    world.slow_deletes = True
    world.finish(*world.running())
    world.queue()
    world.wait(120)
    assert len(world.created) == 1
    world.machines.clear()
    world.wait(5)
    assert len(world.created) == 2


def test_a_failed_read_of_running_jobs_neither_over_boots_nor_deletes():
    world = World()
    world.running_list_fails = True
    world.running(2)
    world.add_jobs(3)
    world.wait(900)
    assert (len(world.created), world.deleted) == (5, [])


def test_a_failed_read_leaves_demand_as_it_was_and_other_forges_alone():
    world = World(pool(forges=("main", "other"), idle_time=0))
    world.faults[a.ReadDemand] = lambda read: read.forge == "main" and fault("unavailable")
    jobs = world.queue(2) + world.add_jobs(forge="other")
    world.wait(200)
    assert [job.state for job in jobs] == [JobState.RUNNING] * 3
    assert (len(world.created), world.deleted) == (3, [])
    assert world.warnings == ["forge main cannot be read: it says unavailable"]


def test_ten_jobs_and_one_idle_machine_create_nine():
    world = World(pool(max_machines=20))
    world.cancel(*world.queue())
    world.wait(30)
    jobs = world.add_jobs(10)
    assert len(creates(world.step(e.JobsHinted("main", tuple(j.report() for j in jobs))))) == 9


def test_with_enough_idle_capacity_nothing_is_created():
    world = World()
    for job in world.queue(3):
        world.cancel(job)
    world.wait(30)
    world.running(3)
    assert len(world.created) == 3


def test_no_pool_creates_a_machine_while_it_scales_a_usable_one_down():
    world = World(pool(idle_time=100))
    world.cancel(*world.queue())
    world.wait(world.boot + 99)
    world.now += 1
    world.queue()
    assert (len(world.created), world.deleted) == (1, [])


def test_a_powered_off_machine_is_reaped_and_does_not_hold_up_the_next_job():
    world = World(pool(max_machines=2))
    (job,) = world.running()
    world.power_off(world.machine_of(job))
    world.queue()
    assert (len(world.created), world.deleted) == (2, [])
    world.wait(40)
    assert world.deleted == [world.machine_of(job)]
    assert [call.job.id for call in world.did(a.FailJob)] == [job.id]


@both_modes
@pytest.mark.parametrize("stage", ["queued", "registering", "booting", "listening", "running"])
def test_a_job_cancelled_at_any_stage_leaves_nothing(stage, calls_home):
    world = World(pool(calls_home=calls_home))
    world.assigning = stage == "running"
    world.unanswered = {"queued": (a.CreateMachine,), "registering": (a.RegisterRunner,)}.get(
        stage, ()
    )
    (job,) = world.queue()
    world.wait(5 if stage in ("queued", "booting") else 30)
    world.cancel(job)
    world.release_pending()
    world.drain()
    assert len(world.created) <= 1
    world.assert_all_ran_and_nothing_is_left()


@both_modes
def test_a_cancelled_jobs_runner_serves_the_next_job(calls_home):
    world = World(pool(calls_home=calls_home))
    runner = world.idle_runner()
    (job,) = world.running()
    assert (job.runner, len(world.created)) == (runner.name, 1)


def test_jobs_spread_over_pools_with_identical_labels():
    world = World(pool("one"), pool("two"))
    world.running(6)
    assert [len(p.machines) for p in world.state.pools.values()] == [3, 3]


def test_a_plain_job_goes_to_the_plainest_pool():
    world = World(pool("gpu", ("linux", "gpu"), min_idle=1), pool("small"))
    world.wait(30)
    (job,) = world.running()
    assert world.state.machines[world.machine_of(job)].pool == "small"


def test_no_job_is_stranded_when_a_runner_takes_the_job_meant_for_another_pool():
    world = World(pool("small"), pool("gpu", ("linux", "gpu"), max_machines=1))
    world.assigning = False
    (plain,) = world.queue()
    world.queue(labels=("gpu",))
    world.wait(world.boot)
    world.tell(*world.give(plain, next(r for r in world.runners.values() if "gpu" in r.labels)))
    world.assigning = True
    world.drain()
    world.assert_all_ran_and_nothing_is_left()


def test_a_job_that_no_pool_fits_is_recorded_and_starts_nothing():
    world = World()
    world.queue(labels=("linux", "arm"))
    assert not world.created
    assert world.decisions[-1].message == "labels arm, linux; no pool has them all"


def test_a_providers_cap_holds_across_pools():
    world = World(
        pool("one", ("a",), max_machines=15),
        pool("two", ("b",), max_machines=15),
        providers=[ProviderSpec("box", max_machines=20)],
    )
    world.queue(15, labels=("a",))
    world.queue(15, labels=("b",))
    world.drain()
    assert world.most_machines == 20
    world.assert_all_ran_and_nothing_is_left()


def test_idle_machines_go_when_their_providers_cap_is_lowered_and_busy_ones_stay():
    pools = pool("one", ("a",), min_idle=2), pool("two", ("b",), min_idle=2)
    world = World(*pools, providers=[ProviderSpec("box", max_machines=5)])
    world.wait(30)
    (job,) = world.running(labels=("a",))
    world.wait(30)
    world.tell(Reconfigured(replace(world.spec, providers={"box": ProviderSpec("box", 2)})))
    world.wait(30)
    assert (len(world.machines), len(world.deleted), job.killed) == (2, 3, False)


def test_idle_machines_yield_a_shared_cap_one_for_one():
    world = World(
        pool("warm", ("a",), min_idle=3),
        pool("cold", ("b",)),
        providers=[ProviderSpec("box", max_machines=3)],
    )
    world.wait(30)
    world.running(labels=("b",))
    assert len(world.deleted) == 1


@both_modes
def test_spares_that_turn_busy_never_take_a_pool_past_its_cap(calls_home):
    world = World(pool(max_machines=5, min_idle=3, calls_home=calls_home))
    world.wait(30)
    world.queue(20)
    world.drain()
    assert (world.most_machines, len(world.machines)) == (5, 3)


def test_under_a_full_cap_forges_take_turns():
    world = World(pool(forges=("big", "little"), max_machines=1))
    world.queue(20, forge="big")
    world.queue(2, forge="little")
    for _ in range(5):
        world.wait(30)
        world.finish(*(job for job in world.jobs.values() if job.state is JobState.RUNNING))
    assert {job.state for job in world.jobs.values() if job.forge == "little"} == {JobState.DONE}


def test_a_forge_can_have_a_cap_of_its_own():
    world = World(pool(), forges=[ForgeSpec("main", max_runners=2)])
    world.queue(5)
    world.drain()
    assert world.most_machines == 2
    world.assert_all_ran_and_nothing_is_left()


def test_one_warm_machine_serves_whichever_forge_needs_it_first():
    world = World(pool(forges=("one", "two"), min_idle=1))
    world.wait(30)
    (job,) = world.queue(forge="two")
    assert world.machine_of(job) == world.created[0]


def test_a_machine_serves_its_slots_at_once_and_no_more_than_max_uses():
    world = World(pool(slots=2, max_uses=3, max_machines=1))
    jobs = world.queue(4)
    world.drain()
    assert [world.created.index(world.machine_of(job)) for job in jobs] == [0, 0, 0, 1]
