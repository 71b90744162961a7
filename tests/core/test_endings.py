"""Jobs that hostler ends or loses, and runners that end in unusual ways."""

from dataclasses import replace

import pytest

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.model.records import RunnerState
from hostler.core.reports import JobReport, JobState, Power, Presence, Shortage, Sighting
from hostler.core.spec import ForgeSpec
from tests.core.world import World, pool

both_modes = pytest.mark.parametrize("calls_home", [True, False])
LINUX = frozenset({"linux"})


def world_with(small=None, **traits):
    return World(small or pool(), forges=[ForgeSpec("main", **traits)])


def exits(world, runner, code, **reported):
    runner.alive = False
    world.tell(e.RunnerReported(runner.machine, runner.name, runner.has_job, code, **reported))


def sighted(world, machine, power, **reported):
    if power is Power.STOPPED:
        world.power_off(machine)
    world.tell(e.MachineRead(machine, world.now, Sighting(machine, power, **reported)))


def cause(world):
    (failed,) = world.did(a.FailJob)
    assert world.did(a.DeregisterRunner)[0].runner.cause == failed.runner.cause
    return failed.runner.cause


def spot(world, runner):
    sighted(world, runner.machine, Power.RUNNING, doomed=True)
    world.restart()
    world.power_off(runner.machine)


ENDINGS = {
    "max_job_time, 10m": lambda world, runner: world.wait(600),
    "out of memory": lambda world, runner: exits(world, runner, 137, shortage=Shortage.MEMORY),
    "out of disk": lambda world, runner: exits(world, runner, 1, shortage=Shortage.DISK),
    "ran out of memory": lambda world, runner: sighted(
        world, runner.machine, Power.STOPPED, detail="hunter2", shortage=Shortage.MEMORY
    ),
    "spot notice": spot,
    "An operator removed": lambda world, runner: world.tell(e.RemoveMachine(runner.machine, True)),
    "exit code 3": lambda world, runner: exits(world, runner, 3, detail="hunter2"),
    "was lost": lambda world, runner: world.power_off(runner.machine),
}


@pytest.mark.parametrize("words", ENDINGS)
def test_a_job_that_is_cut_short_is_failed_with_its_cause(words):
    world = World(pool(max_job_time=600))
    (job,) = world.running()
    ENDINGS[words](world, world.runners[job.runner])
    world.wait(90)
    assert words in cause(world) and "hunter2" not in cause(world)


@pytest.mark.parametrize("shortage", Shortage)
@pytest.mark.parametrize("told_by", ["guest", "provider"])
def test_a_machine_that_filled_the_disk_is_not_kept_for_inspection(shortage, told_by):
    world = World(pool(keep_failed=3600))
    (job,) = world.running()
    if told_by == "guest":
        exits(world, world.runners[job.runner], 1, shortage=shortage)
    else:
        sighted(world, world.machine_of(job), Power.STOPPED, shortage=shortage)
    world.wait(60)
    assert len(world.machines) == (shortage is Shortage.MEMORY)


def test_with_no_guest_the_console_gives_the_cause():
    world = World(pool(calls_home=False))
    (job,) = world.running()
    sighted(world, world.machine_of(job), Power.STOPPED)
    world.tell(e.ConsoleRead(world.machine_of(job), 137, Shortage.MEMORY))
    world.wait(60)
    assert "out of memory" in cause(world)


def test_a_spot_notice_reaches_the_job_once_and_lets_it_finish():
    world = World()
    (job,) = world.running()
    for _ in range(2):
        sighted(world, world.machine_of(job), Power.RUNNING, doomed=True)
    (notice,) = world.did(a.SendNotice)
    assert notice.runner == job.runner and "spot notice" in notice.text
    world.drain()
    world.assert_all_ran_and_nothing_is_left()


def being_stopped(how, **traits):
    world = world_with(pool(max_job_time=600), reruns=1, **traits)
    (job,) = world.running()
    world.unanswered = (a.StopRunner,)
    if how == "force":
        world.tell(e.RemoveMachine(world.machine_of(job), True))
    while not world.did(a.SendNotice):
        world.wait(1)
    return world, job


@pytest.mark.parametrize("how", ["time limit", "force"])
def test_with_no_allowance_a_notice_delays_nothing(how):
    world, _ = being_stopped(how)
    assert world.actions.index(*world.did(a.SendNotice)) < world.actions.index(
        *world.did(a.DeleteMachine)
    )


@pytest.mark.parametrize("how", ["time limit", "force"])
@pytest.mark.parametrize("then", ["exits", "hangs", "dies", "restart"])
def test_a_machine_outlasts_its_notice_and_its_job_is_failed_but_not_run_again(how, then):
    world, job = being_stopped(how, notice_allowance=20)
    orders = [type(order) for order in world.did(a.GuestCommand)]
    assert orders[-2:] == [a.SendNotice, a.StopRunner]
    world.wait(18)
    assert not world.deleted
    if then == "exits":
        exits(world, world.runners[job.runner], 143)
    elif then == "dies":
        sighted(world, world.machine_of(job), Power.STOPPED)
    elif then == "restart":
        world.restart()
        assert len(world.did(a.SendNotice)) == 2
        world.wait(20)
    else:
        world.wait(2)
    assert world.deleted
    world.wait(120)
    assert cause(world) == world.did(a.SendNotice)[0].text
    assert not world.did(a.RerunJobs) and not world.state.runners


@both_modes
def test_a_job_that_its_runner_never_got_is_failed_and_run_again(calls_home):
    world = world_with(pool(calls_home=calls_home), may_lose_jobs=True, reruns=1)
    world.running(undelivered=True)
    assert not world.did(a.FailJob)
    world.wait(20)
    assert "never received" in cause(world) and "never received" in world.warnings[0]
    assert world.did(a.RerunJobs) and not world.machines


def test_it_is_noticed_too_if_its_runner_never_reads_as_busy_and_is_never_named():
    world = world_with(may_lose_jobs=True)
    world.presence = lambda runner: Presence.IDLE
    (job,) = world.running(undelivered=True, handles=True, nameless=True)
    world.wait(20)
    (release,) = world.did(a.DeregisterRunner)  # which ends the task that it holds
    assert "never received" in release.runner.cause
    (lost,) = (decision for decision in world.decisions if decision.warning)
    assert lost.job == f"main/{job.id}" and "never received" in lost.message


@both_modes
def test_a_job_that_was_delivered_costs_one_read_at_most(calls_home):
    world = world_with(pool(calls_home=calls_home), may_lose_jobs=True)
    (job,) = world.running()
    world.wait(3600)
    assert len(world.did(a.ReadRunner)) == (0 if calls_home else 1)
    assert not job.killed and not world.did(a.StopRunner)


@both_modes
def test_a_job_that_is_only_slow_to_show_is_spared(calls_home):
    world = world_with(pool(calls_home=calls_home), may_lose_jobs=True)
    (job,) = world.running(undelivered=True)
    world.tell(e.RunnerRead(job.runner, world.now, Presence.UNDELIVERED))
    job.undelivered = False  # and its guest has yet to say so
    world.wait(600)
    assert not job.killed and not world.did(a.FailJob)


def test_undelivered_means_busy_on_a_forge_that_loses_no_jobs():
    world = World(pool(calls_home=False))
    world.idle_runner()
    world.add_jobs(undelivered=True, nameless=True)
    world.wait(7200)
    assert not world.did(a.CordonRunner) and not world.deleted


@both_modes
@pytest.mark.parametrize(("allowance", "gone_after"), [(2, 4), (1e9, 15)])
def test_a_cancelled_job_stops_though_its_forge_never_names_its_runner(
    calls_home, allowance, gone_after
):
    world = world_with(pool(calls_home=calls_home), exit_allowance=allowance)
    (job,) = world.queue(handles=True, nameless=True)
    world.wait(120)
    world.cancel(job)
    world.wait(gone_after - 1)
    assert world.machines
    world.wait(1)
    assert not world.machines and not world.warnings


def test_so_does_one_that_was_cancelled_before_its_runner_was_seen_online():
    world = World(pool(calls_home=False), boot=21)
    (job,) = world.queue(handles=True, nameless=True)
    world.wait(22)
    world.cancel(job)
    world.wait(75)
    assert not world.machines


def test_so_does_one_whose_forge_cannot_read_jobs():
    world = World()
    (job,) = world.running()
    world.unanswered = (a.ReadRunner,)
    world.cancel(job)
    world.wait(5)
    world.tell(e.RunnerRead(job.runner, world.now, Presence.GONE))
    world.wait(10)
    assert not world.machines


def test_a_runner_that_is_online_beside_its_job_is_soon_taken_for_deaf():
    world = world_with(deaf_after=15)
    world.queue(unobtainable=True)
    world.wait(world.boot + 30)
    assert world.did(a.CordonRunner)


def test_but_not_one_that_is_slow_to_start():
    world = world_with(deaf_after=15)
    world.presence = lambda runner: Presence.OFFLINE
    world.queue(unobtainable=True)
    world.wait(world.boot + 200)
    assert not world.did(a.CordonRunner)


def listening(world):
    """The newest runner, once it listens for a job that it has not been given."""
    while not (alive := [runner for runner in world.runners.values() if runner.alive]):
        world.wait(1)
    return alive[-1]


@pytest.mark.parametrize("code", [0, 1])
def test_runners_whose_jobs_are_cancelled_before_pick_up_have_not_failed(code):
    world = World()
    world.assigning = False
    for _ in range(12):
        (job,) = world.queue()
        runner = listening(world)
        runner.registered = False
        world.cancel(job)
        if code:
            world.unanswered = (a.CordonRunner, a.StopRunner)
            world.tell(e.RunnerRead(runner.name, world.now, Presence.GONE))
        exits(world, runner, code)
    assert not world.warnings and not world.state.problems
    assert not any(delete.failed for delete in world.did(a.DeleteMachine))


@pytest.mark.parametrize("registered", [True, False])
def test_runners_that_keep_exiting_with_0_beside_a_queued_job_back_off(registered):
    world = World(pool(max_uses=0))
    world.assigning = False
    world.queue()
    end = world.now + 3600
    while world.now < end:
        runner = listening(world)
        runner.registered = registered
        exits(world, runner, 0, detail="goodbye")
    assert len(world.runners) < 30
    assert "exited with 0 before any job: goodbye" in world.warnings[0]


def test_so_do_machines_with_no_guest_that_keep_halting_with_their_registrations_gone():
    world = World(pool(calls_home=False))
    world.assigning = False
    world.queue()
    end = world.now + 3600
    while world.now < end:
        runner = listening(world)
        runner.registered = False
        sighted(world, runner.machine, Power.STOPPED)
    assert len(world.runners) < 30 and "end before any job" in world.warnings[0]


def test_a_runner_that_cannot_connect_has_failed_to_start():
    world = World()
    world.assigning = False
    world.queue()
    exits(world, listening(world), 1, detail="no route to host")
    assert "before any job: no route to host" in world.warnings[0]
    assert world.did(a.DeleteMachine)[0].failed


@pytest.mark.parametrize("named_before", [True, False])
def test_a_runner_that_exits_with_0_and_leaves_its_job_running_has_lost_it(named_before):
    world = world_with(reruns=1)
    (job,) = world.queue()
    world.wait(60 if named_before else world.boot)
    world.unanswered = () if named_before else (a.ReadDemand,)
    exits(world, world.runners[job.runner], 0)
    world.release_pending()
    world.wait(30)
    assert "exit code 0" in cause(world) and "left its job running" in world.warnings[0]
    assert world.did(a.RerunJobs)


def test_an_ordinary_job_costs_no_read_of_its_runner():
    world = World()
    world.finish(*world.running(3))
    world.wait(60)
    assert not world.did(a.ReadRunner)
    assert {call.runner.cause for call in world.did(a.DeregisterRunner)} == {""}


def test_a_runner_that_dies_while_its_job_is_missing_from_the_lists_has_it_failed():
    world = World()
    (job,) = world.running()
    world.unanswered = (a.ReadDemand, a.ReadRunner)
    world.wait(5)
    world.tell(e.DemandRead("main", world.now, e.Demand((), True, True)))
    exits(world, world.runners[job.runner], 137)
    world.release_pending()
    assert "exit code 137" in cause(world)


@both_modes
@pytest.mark.parametrize("reported", ["before", "after"])
def test_a_job_that_a_cordon_cancels_is_lost(calls_home, reported):
    world = world_with(pool(calls_home=calls_home), cordon_deletes=True, reruns=1)
    runner = world.idle_runner()
    while runner.schedulable:
        world.wait(1)
    (job,) = world.add_jobs()
    world.give(job, runner)
    if reported == "before":
        world.cancel(job)
    job.state, runner.registered = JobState.DONE, False
    world.tell(*world.exit(runner))
    world.cancel(job)
    world.wait(90)
    assert "just as the runner was retired" in world.warnings[0]
    assert [[lost.id for lost in call.jobs] for call in world.did(a.RerunJobs)] == [[job.id]]


@pytest.mark.parametrize(
    ("calls_home", "cordon_deletes", "waits"),
    [(False, True, True), (True, True, False), (False, False, False)],
)
def test_a_drain_with_no_guest_waits_out_the_idle_window_before_a_cordon_that_deletes(
    calls_home, cordon_deletes, waits
):
    world = world_with(pool(calls_home=calls_home), cordon_deletes=cordon_deletes)
    runner = world.idle_runner()
    world.wait(60)
    world.tell(e.SetPoolMode("small", "draining"))
    assert world.state.runners[runner.name].state is RunnerState.RETIRING
    world.wait(899)
    assert runner.schedulable is waits
    world.wait(2)
    assert not runner.schedulable


def test_a_counted_job_that_is_blocked_is_asked_about():
    world = World()
    withdrawn = JobReport("7", JobState.BLOCKED, LINUX, counted=True)
    running = replace(withdrawn, id="8", state=JobState.RUNNING)
    world.tell(e.DemandCounted("main", {LINUX: 0}, (withdrawn, running)))
    world.wait(70)
    assert {job.id for read in world.did(a.ReadDemand) for job in read.recheck} == {"7"}


def test_a_deleted_runner_with_no_guest_keeps_its_machine_while_a_job_that_fits_is_unnamed():
    world = world_with(pool(calls_home=False), cordon_deletes=True)
    runner = world.idle_runner()
    while runner.schedulable:
        world.wait(1)
    (job,) = world.add_jobs(nameless=True, stale_until=world.now + 60)
    world.give(job, runner)
    runner.registered = False
    shown = world.presence  # GitHub answers 404 for a deleted runner, also in a job
    world.presence = lambda each: shown(each) if each.registered else Presence.GONE
    world.wait(3000)
    assert runner.machine not in world.deleted
    world.finish(job)
    world.wait(3000)
    world.assert_all_ran_and_nothing_is_left()
