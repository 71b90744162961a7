import pytest

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.model.records import RunnerState
from hostler.core.reports import JobState, Presence, RunnerReport
from tests.core.world import World, fault, pool

both_modes = pytest.mark.parametrize("calls_home", [True, False])


@pytest.mark.parametrize("how", ["running", "restarted", "shutting down"])
def test_a_machine_being_deleted_is_not_counted_again_in_a_scale_down(how):
    def small(min_idle):
        return pool(min_idle=min_idle, idle_time=60, delete_on_shutdown=True)

    world = World(small(2))
    world.slow_deletes = True
    world.wait(100)
    world.reconfigure(small(1))
    assert world.deleted == world.created[:1]
    if how == "restarted":
        world.restart()
    if how == "shutting down":
        world.tell(e.ShuttingDown())
    else:
        world.reconfigure(small(0))
    assert (world.deleted, world.warnings) == (world.created, [])


def test_a_delete_whose_reply_died_with_us_is_not_sent_again():
    world = World(pool(idle_time=0))
    world.slow_deletes, world.unanswered = True, (a.DeleteMachine,)
    world.finish(*world.running())
    world.carry_out(*world.pending)
    world.restart()
    world.wait(60)
    assert len(world.deleted) == 1


def test_no_machine_is_left_an_idle_time_after_the_last_job():
    world = World(pool(slots=5, max_uses=0, idle_time=180))
    world.finish(*world.running(7))
    world.wait(179)
    assert len(world.machines) == 2
    world.wait(1)
    assert not world.machines


@both_modes
def test_a_new_idle_runner_is_left_alone_for_grace(calls_home):
    world = World(pool(grace=1200, calls_home=calls_home))
    world.idle_runner()
    world.wait(1199)
    assert not world.did(a.CordonRunner)
    world.wait(62)
    assert world.did(a.CordonRunner)


@both_modes
@pytest.mark.parametrize("starts_after", [0, 290, 299, 880])
def test_a_job_survives_thirteen_minutes_of_not_busy(starts_after, calls_home):
    world = World(pool(calls_home=calls_home))
    world.idle_runner()
    world.wait(starts_after)
    (job,) = world.add_jobs(stale_until=world.now + 13 * 60)
    world.tell()
    world.wait(3600)
    assert job.state is JobState.RUNNING and not job.killed
    world.drain()
    world.assert_all_ran_and_nothing_is_left()


@both_modes
def test_a_job_that_slips_in_as_it_is_cordoned_finishes(calls_home):
    world = World(pool(calls_home=calls_home))
    runner = world.idle_runner()
    while runner.schedulable:
        world.wait(1)
    world.wait(4)
    (job,) = world.add_jobs(stale_until=world.now + 13 * 60)
    world.give(job, runner)  # and its guest's report is lost
    world.wait(3600)
    assert not job.killed


@pytest.mark.parametrize(
    ("teller", "calls_home"), [("guest", True), ("webhook", True), ("webhook", False)]
)
def test_a_removal_is_called_off_by_a_report_of_a_job_four_seconds_later(teller, calls_home):
    world = World(pool(calls_home=calls_home))
    runner = world.idle_runner()
    record = world.state.runners[runner.name]
    while record.state is not RunnerState.RETIRING:
        world.wait(1)
    world.wait(record.since + 4 - world.now)
    (job,) = world.add_jobs(stale_until=world.now + 13 * 60)
    report = world.give(job, runner)
    world.tell(*report if teller == "guest" else [e.JobsHinted("main", (job.report(),))])
    assert record.state is RunnerState.WORKING
    world.wait(3600)
    assert runner.name not in [stop.runner for stop in world.did(a.StopRunner)]
    assert runner.alive and runner.registered
    world.drain()
    world.assert_all_ran_and_nothing_is_left()


def test_one_not_busy_reading_removes_nothing_even_with_no_window():
    world = World(pool(grace=0, idle_confirmation=0))
    world.idle_runner()
    world.wait(60)
    stop = world.actions.index(*world.did(a.StopRunner))
    assert sum(isinstance(action, a.ReadRunner) for action in world.actions[:stop]) >= 2


@pytest.mark.parametrize("disturbance", ["busy reading", "failed read", "restart"])
def test_the_idle_window_starts_afresh_after(disturbance):
    world = World(pool(grace=0, idle_confirmation=100))
    runner = world.idle_runner()
    world.wait(70)
    if disturbance == "busy reading":
        world.tell(e.RunnersListed("main", world.now, (RunnerReport(runner.name, Presence.BUSY),)))
    elif disturbance == "failed read":
        world.faults[a.ReadRunner] = fault("unavailable")
        world.wait(6)
        world.faults.clear()
    else:
        world.restart()
    world.wait(99)
    assert runner.schedulable
    world.wait(120)
    assert not runner.schedulable


def test_a_runner_kept_as_warm_capacity_loses_its_idle_mark():
    def small(min_idle):
        return pool(min_idle=min_idle, listening=True, grace=0, idle_time=0, idle_confirmation=100)

    world = World(small(0))
    runner = world.idle_runner()
    world.wait(90)
    world.reconfigure(small(1))
    world.wait(600)
    world.reconfigure(small(0))
    world.wait(99)
    assert runner.schedulable
    world.wait(2)
    assert not runner.schedulable


@both_modes
def test_lowering_the_warm_target_spares_a_runner_whose_job_we_have_not_heard_of(calls_home):
    def small(min_idle):
        return pool(min_idle=min_idle, listening=True, calls_home=calls_home)

    world = World(small(4))
    world.wait(600)
    (job,) = world.add_jobs(stale_until=world.now + 20)
    world.assign()
    world.reconfigure(small(1))
    world.wait(3600)
    assert not job.killed and len(world.machines) == 2


def test_a_runner_missing_from_a_list_is_not_removed_until_a_read_by_id_agrees():
    world = World(pool(min_idle=2, listening=True))
    world.wait(30)
    (job,) = world.running()
    world.hidden = {*world.runners, *world.machines}
    world.wait(1800)
    assert not job.killed and not world.deleted and not world.did(a.CordonRunner)


def test_a_retired_runner_leaves_its_machine_unused():
    world = World(pool(idle_time=3600))
    world.idle_runner()
    world.wait(400)
    assert world.did(a.StopRunner)
    world.running()
    assert len(world.created) == 1


@both_modes
def test_a_job_is_ended_at_max_job_time_and_not_before(calls_home):
    world = World(pool(max_job_time=600, calls_home=calls_home))
    (job,) = world.running()
    world.wait(580)
    assert not job.killed
    world.wait(30)
    assert job.killed and job.state is JobState.DONE and not world.machines


def test_a_clock_that_jumps_across_a_restart_ends_no_job():
    world = World(pool(max_job_time=600))
    (job,) = world.running()
    world.restart(after=86400)
    world.wait(60)
    assert not job.killed


def test_a_runner_that_was_cordoned_before_it_started_is_cordoned_again():
    """A runner declares its labels as it starts, which undoes a cordon made of labels."""
    world = World(pool(calls_home=False, boot_timeout=60), boot=200)
    (job,) = world.queue()
    world.wait(100)
    world.cancel(job)
    late = next(iter(world.runners.values()))
    assert not late.schedulable
    world.wait(101)
    late.schedulable = True
    world.wait(300)
    assert late.alive and not late.schedulable
