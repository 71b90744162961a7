"""Absence and a 404 prove nothing against a guest or a registration, and ids are used again."""

from dataclasses import replace

import pytest

from hostler.core import events as e
from hostler.core.actions import (
    DeregisterRunner,
    FailJob,
    ReadDemand,
    ReadMachine,
    ReadRunner,
    StopRunner,
)
from hostler.core.reports import Demand, JobState, Presence
from hostler.core.spec import ProviderSpec
from tests.core.world import World, fault, pool

BOTH_WAYS = pytest.mark.parametrize("calls_home", [True, False])


def kinds(world, job):
    return [d.kind for d in world.decisions if d.job == f"main/{job.id}" and d.kind[:4] == "job."]


@BOTH_WAYS
def test_jobs_finish_when_their_repository_leaves_the_tokens_sight(calls_home):
    world = World(pool(calls_home=calls_home))
    jobs = world.running(2)
    for job in jobs:
        job.hidden = True
    world.wait(600)
    assert not world.did(StopRunner) and not world.deleted
    assert all(world.state.jobs[f"main/{job.id}"].state is JobState.RUNNING for job in jobs)
    assert len(world.did(ReadRunner)) < 40
    world.drain()
    world.assert_all_ran_and_nothing_is_left()


def test_a_job_that_only_a_read_by_id_shows_does_not_flap():
    world = World()
    (job,) = world.running()
    job.forge = "another organisation"
    world.wait(120)
    assert kinds(world, job) == ["job.queued", "job.running"]


def test_a_404_for_both_job_and_runner_does_not_outweigh_the_guest():
    world = World()
    (job,) = world.running()
    job.hidden, world.presence = True, lambda runner: Presence.GONE
    world.wait(600)
    assert not job.killed and not world.deleted


def test_a_repository_that_was_not_read_keeps_its_jobs_and_the_others_are_settled():
    world = World(pool(max_machines=0))
    (kept,), _ = world.queue(repo="acme/broken"), world.queue(repo="acme/app")
    world.now += 1
    world.step(e.DemandRead("main", world.now, Demand((), True, True, unread=("acme/broken",))))
    assert list(world.state.jobs) == [f"main/{kept.id}"]


@pytest.mark.parametrize("restart", [False, True])
def test_a_machine_whose_guest_calls_is_not_gone_whatever_its_provider_says(restart):
    world = World(providers=[ProviderSpec("box", horizon=130)])
    (job,) = world.running()
    world.wait(140)
    world.denied.update(world.machines)
    if restart:
        world.restart()
    world.wait(900)
    assert not world.did(FailJob) and list(world.state.machines) == [world.machine_of(job)]
    assert "provider box denies having machines that are in use" in world.warnings[-1]
    world.denied.clear()
    world.wait(60)
    assert not world.state.problems
    world.drain()
    world.assert_all_ran_and_nothing_is_left()


def test_with_no_guest_a_busy_runner_outweighs_a_short_denial():
    world = World(pool(calls_home=False), providers=[ProviderSpec("box", horizon=20)])
    (job,) = world.running()
    world.denied.update(world.machines)
    world.wait(100)
    world.denied.clear()
    world.wait(60)
    assert not world.did(FailJob) and job.state is JobState.RUNNING
    world.drain()
    world.assert_all_ran_and_nothing_is_left()


@BOTH_WAYS
def test_a_machine_that_has_really_vanished_loses_its_job(calls_home):
    world = World(pool(calls_home=calls_home), providers=[ProviderSpec("box", horizon=20)])
    world.running()
    world.machines.clear()
    world.wait(200)
    assert len(world.did(FailJob)) == 1 and not world.state.machines


def test_a_slow_denial_does_not_outweigh_a_later_list():
    world = World(pool(calls_home=False), providers=[ProviderSpec("box", 9, 1, reads_lag=False)])
    (job,) = world.running()
    began = world.now
    world.wait(40)
    world.tell(e.MachineRead(world.machine_of(job), began, None))
    assert list(world.state.machines) == [world.machine_of(job)]


def test_a_denial_that_began_while_the_job_ran_is_asked_again():
    world = World(pool(calls_home=False), providers=[ProviderSpec("box", horizon=20)])
    (job,) = world.running()
    machine = world.machine_of(job)
    world.denied.add(machine)
    world.tell(e.MachineChanged(machine))
    world.unanswered = (ReadMachine,)
    world.wait(40)
    assert world.pending
    began = world.now
    world.wait(1)
    world.cancel(job)
    while world.state.runners[job.runner].spent_at is None:
        world.wait(1)
    world.tell(e.MachineRead(machine, began, None))
    assert machine in world.state.machines or machine in world.deleted


def run_again(world, job, **changes):
    """The forge forgets the job's runner, which runs on, and queues the same id."""
    old = world.runners[job.runner]
    old.registered = False
    again = world.jobs[job.id] = replace(job, state=JobState.QUEUED, runner="", **changes)
    world.shown = lambda each, shown=world.shown: shown(again if each is job else each)
    return old, again


@BOTH_WAYS
@pytest.mark.parametrize("restart", [False, True])
def test_cancel_and_rerun_between_two_polls_gets_a_new_machine(calls_home, restart):
    world = World(pool(max_machines=4, calls_home=calls_home))
    old, again = run_again(world, *world.running())
    if restart:
        world.restart()
    world.wait(50)
    assert not old.alive and again.state is JobState.RUNNING and len(world.created) == 2


def test_a_rerun_with_a_new_handle_gets_a_new_machine():
    world = World()
    old, again = run_again(world, *world.running(handles=True, nameless=True), handle="second")
    world.wait(50)
    assert not old.alive and again.state is JobState.RUNNING


@pytest.mark.parametrize("unknown", [Presence.SPENT, Presence.GONE])
def test_a_restored_forge_that_gives_an_id_to_a_new_runner_loses_the_old_one(unknown):
    world = World(pool(min_idle=1, listening=True))
    world.presence = lambda r, real=world.presence: real(r) if r.registered else unknown
    (job,) = world.running()
    world.wait(30)
    old, again = run_again(world, job, run="2")
    world.tell()
    assert again.state is JobState.RUNNING
    world.wait(40)
    assert not old.alive and not again.killed


def test_a_list_that_is_slow_to_show_a_start_costs_few_reads_and_no_machine():
    world = World()
    (job,) = world.running()
    job.stale_until = world.now + 600
    world.wait(700)
    assert len(world.created) == 1 and not job.killed and len(world.did(ReadRunner)) < 20


def test_a_job_with_a_handle_is_recorded_as_running_when_its_guest_reports_first():
    world = World()
    (job,) = world.running(handles=True, nameless=True)
    world.drain()
    assert kinds(world, job) == ["job.queued", "job.running", "job.done"]


def test_the_old_runner_goes_even_if_the_id_has_run_and_been_forgotten_before_it_is_read():
    world = World()
    world.presence = lambda r, real=world.presence: real(r) if r.registered else Presence.GONE
    old, again = run_again(world, *world.running())
    world.wait(20)
    world.unanswered = (ReadRunner,)
    world.wait(30)
    world.finish(again)
    world.wait(10)
    world.unanswered, again.hidden = (), True
    world.restart()
    world.wait(100)
    assert not old.alive


@pytest.mark.parametrize("reads_lag", [True, False])
def test_one_missed_call_does_not_make_a_denial_true(reads_lag):
    world = World(providers=[ProviderSpec("box", horizon=20, reads_lag=reads_lag)])
    (job,) = world.running()
    machine = world.machines[world.machine_of(job)]
    world.denied.add(machine.id)
    world.wait(600)
    machine.reachable = False
    world.tell(e.GuestLost(machine.id))
    world.wait(20)
    machine.reachable = True
    world.tell(e.GuestSeen(machine.id))
    world.wait(600)
    assert not world.did(FailJob) and machine.id in world.state.machines


def test_a_reused_id_gets_the_room_of_its_deleted_runner_in_a_full_pool():
    world = World(pool(max_machines=1))
    world.presence = lambda r, real=world.presence: real(r) if r.registered else Presence.GONE
    old, again = run_again(world, *world.running())
    world.wait(150)
    assert not old.alive and again.state is JobState.RUNNING


def test_a_reused_id_gets_a_machine_even_if_its_old_runner_cannot_be_read():
    world = World()
    world.faults[ReadRunner] = fault("unavailable")
    _, again = run_again(world, *world.running())
    world.wait(1000)
    assert again.state is JobState.RUNNING


def test_a_late_queued_hook_does_not_hide_which_runner_has_the_job():
    world = World(pool(min_idle=1, listening=True))
    world.wait(60)
    world.unanswered, began = (ReadDemand,), world.now
    (job,) = world.add_jobs()
    world.tell()
    world.now += 1
    world.tell(e.JobsHinted("main", (job.report(JobState.QUEUED),)))
    world.tell(e.RunnerRead(job.runner, began, Presence.BUSY, job.report()))
    assert world.state.jobs["main/1"].state is JobState.RUNNING


def test_a_hook_brings_back_a_job_that_only_a_lagging_list_had_ended():
    world = World(pool(min_idle=1, listening=True))
    world.wait(60)
    world.assigning = False
    (job,) = world.queue()
    world.unanswered = (ReadDemand,)
    world.now += 1
    world.tell(e.DemandRead("main", world.now, Demand((), True, True)))
    assert not world.state.jobs.get("main/1")
    world.assigning = True
    world.tell(*world.assign())
    world.tell(e.JobsHinted("main", (job.report(),)))
    assert world.state.jobs["main/1"].state is JobState.RUNNING


def test_a_job_that_is_named_only_after_its_runner_died_is_failed():
    world = World()
    world.faults[DeregisterRunner] = fault("unavailable")
    (job,) = world.queue(stale_until=world.now + 60)
    world.wait(world.boot)
    world.runners[job.runner].alive = False
    world.tell(e.RunnerReported(world.machine_of(job), job.runner, True, 137))
    job.killed = True
    world.wait(120)
    assert len(world.did(FailJob)) == 1


def test_a_denial_that_was_under_way_does_not_take_the_place_of_a_delete():
    world = World(providers=[ProviderSpec("box", horizon=20)])
    (job,) = world.running()
    world.denied.update(world.machines)
    world.unanswered = (ReadMachine,)
    world.tell(e.MachineChanged(world.machine_of(job)))
    world.finish(job)
    world.release_pending()
    assert not world.machines


@pytest.mark.parametrize("reads_lag", [True, False])
def test_a_kept_machine_that_called_late_outlasts_a_denial_just_after_a_restart(reads_lag):
    world = World(
        pool(boot_timeout=10, keep_failed=3600),
        providers=[ProviderSpec("box", horizon=5, reads_lag=reads_lag)],
    )
    world.cancel(*world.queue())
    world.wait(60)
    (kept,) = world.state.pools["small"].kept
    world.tell(e.GuestEnrolled(kept, "key"))
    world.machines[kept].reachable = False
    world.restart()
    world.wait(6)
    world.tell(e.MachineRead(kept, world.now, None))
    assert kept in world.state.machines
    del world.machines[kept]
    world.wait(900)
    assert kept not in world.state.machines
