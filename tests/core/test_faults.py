from itertools import count, permutations

import pytest

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.engine import Core
from hostler.core.reports import JobReport, JobState, Power
from hostler.core.spec import ForgeSpec
from hostler.errors import ConfigError, Refused
from hostler.virtual.records import Machine
from tests.core.world import World, fault, pool

both_modes = pytest.mark.parametrize("calls_home", [True, False])
LINUX = frozenset({"linux"})


def notify(world, job, state):
    world.tell(e.JobsHinted(job.forge, (job.report(state),)))


def test_with_every_webhook_lost_a_job_waits_one_poll():
    world = World()
    world.add_jobs()
    world.wait(5)
    assert len(world.created) == 1


@pytest.mark.parametrize("order", list(permutations(["queued", "running", "done"])))
def test_late_doubled_and_reordered_webhooks_start_nothing(order):
    world = World()
    (job,) = world.running()
    world.finish(job)
    for state in order * 2:
        notify(world, job, JobState(state))
    world.wait(60)
    assert len(world.created) == 1
    world.assert_all_ran_and_nothing_is_left()


def test_a_read_that_began_before_a_webhook_does_not_override_it():
    world = World()
    world.unanswered = (a.ReadDemand,)
    world.wait(5)
    early = world.carry_out(*world.pending)
    world.wait(1)
    world.queue()
    world.tell(*early)
    assert len(world.state.pools["small"].waiting) == 1


def test_a_rerun_under_the_same_id_is_served():
    world = World()
    (job,) = world.running()
    world.finish(job)
    world.wait(10)
    job.state, job.runner = JobState.QUEUED, ""
    notify(world, job, JobState.QUEUED)
    world.wait(world.boot + 1)
    assert job.state is JobState.RUNNING


def test_rerunning_one_job_of_six_makes_one_runner():
    world = World()
    (job,) = world.add_jobs()
    carried = tuple(JobReport(f"old{n}", JobState.DONE, LINUX) for n in range(5))
    world.tell(e.JobsHinted("main", (*carried[:2], job.report(), *carried[2:])))
    world.wait(60)
    assert len(world.runners) == 1


@pytest.mark.parametrize("order", sorted(set(permutations(["queued", "blocked", "queued"]))))
def test_a_gated_job_runs_once_approved_and_no_machine_waits_for_that(order):
    world = World(pool(idle_time=60))
    (job,) = world.add_jobs(state=JobState.BLOCKED)
    for state in order:
        notify(world, job, JobState(state))
    world.wait(120)
    assert not world.machines and not world.runners
    job.state = JobState.QUEUED
    world.drain()
    world.assert_all_ran_and_nothing_is_left()


def test_a_job_whose_runner_took_an_unheard_of_job_gets_another():
    world = World()
    world.assigning = False
    (first,) = world.queue()
    world.wait(world.boot)
    world.tell(*world.give(*world.add_jobs(), *world.runners.values()))
    world.assigning = True
    world.wait(world.boot + 6)
    assert first.state is JobState.RUNNING


def test_a_finished_runner_that_the_forge_still_lists_is_not_capacity():
    world = World()
    (job,) = world.running()
    world.faults[a.DeregisterRunner] = fault("unavailable")
    job.state = JobState.DONE
    world.tell(*world.exit(world.runners[job.runner]))
    (second,) = world.running()
    assert second.runner != job.runner


def test_a_machine_goes_when_its_runner_exits_with_no_word_from_the_forge():
    world = World()
    (job,) = world.running()
    world.unanswered = (a.ReadDemand,)
    world.finish(job)
    assert not world.machines


@both_modes
def test_a_machine_that_never_boots_is_replaced_at_its_deadline_visibly(calls_home):
    world = World(pool(boot_timeout=120, calls_home=calls_home))
    jobs = world.queue(5)
    world.machines[world.created[0]].reachable = False
    world.wait(120 + world.boot + 1)
    assert {job.state for job in jobs} == {JobState.RUNNING}
    assert "within 120 s" in world.warnings[0]
    world.drain()
    assert len(world.created) == 6
    world.assert_all_ran_and_nothing_is_left()


@both_modes
def test_registrations_whose_replies_were_lost_are_deleted_and_new_names_used(calls_home):
    world = World(pool(calls_home=calls_home))
    calls = count()

    def lose_two(action):
        return next(calls) in (1, 4) and world.carry_out(action) and fault("outcome_unknown")

    world.faults[a.RegisterRunner] = lose_two
    world.queue(8)
    world.drain()
    assert (len(world.runners), len(world.created)) == (10, 8)
    world.assert_all_ran_and_nothing_is_left()


@pytest.mark.parametrize("kind", ["misconfigured", "unavailable", "no_capacity", "throttled"])
def test_failing_creates_say_so_once_back_off_and_spare_other_pools(kind):
    world = World(pool("bad", ("a",), providers=("cloud",)), pool("good", ("b",)))
    world.faults[a.CreateMachine] = lambda create: create.provider == "cloud" and fault(kind)
    world.queue(5, labels=("a",))
    world.running(labels=("b",))
    world.wait(3600)
    assert world.warnings == [f"provider cloud cannot create machines for pool bad: it says {kind}"]
    assert len(world.created) < 35
    world.faults.clear()
    world.wait(300)
    world.drain()
    world.assert_all_ran_and_nothing_is_left()


def test_machines_that_keep_failing_are_probed_one_at_a_time():
    world = World(pool(max_machines=50, boot_timeout=60), boot=1e9)
    world.queue(50)
    world.wait(3600)
    assert len(world.created) < 2 * 50 + 30


def test_a_job_moves_to_another_pool_when_its_own_fails():
    world = World(pool("one", providers=("cloud",)), pool("two", ("linux", "big")))
    world.faults[a.CreateMachine] = lambda call: call.provider == "cloud" and fault("no_capacity")
    world.queue()
    assert [create.machine.pool for create in world.did(a.CreateMachine)] == ["one", "two"]


def test_an_uncertain_create_counts_until_the_horizon_and_is_removed_if_it_appears_later():
    world = World(pool(max_machines=1))
    world.faults[a.CreateMachine] = fault("outcome_unknown")
    world.queue()
    world.faults.clear()
    world.wait(299)
    assert len(world.created) == 1
    world.wait(2)
    assert len(world.created) == 2
    late = world.created[0]
    world.machines[late] = Machine(late, "box", Power.RUNNING)
    world.drain()
    world.assert_all_ran_and_nothing_is_left()


@both_modes
@pytest.mark.parametrize("stalled", [a.CreateMachine, a.RegisterRunner, a.StartRunner])
@pytest.mark.parametrize("arrived", [True, False])
def test_a_kill_in_a_burst_loses_no_job_and_leaves_nothing(stalled, arrived, calls_home):
    world = World(pool(max_machines=4, calls_home=calls_home))
    world.unanswered = (stalled,)
    world.queue(6)
    world.wait(25)
    for action in world.pending if arrived else ():
        world.carry_out(action)
    world.unanswered = ()
    world.restart()
    world.wait(310)
    world.drain()
    assert world.most_machines == 4
    world.assert_all_ran_and_nothing_is_left()


def test_a_restart_adopts_busy_machines():
    world = World()
    jobs = world.running(3)
    world.restart(after=30)
    world.wait(600)
    assert (len(world.created), world.deleted, world.warnings) == (3, [], [])
    world.finish(*jobs)
    world.wait(5)
    world.assert_all_ran_and_nothing_is_left()


@pytest.mark.parametrize("prefix", ["hostler-other1", "hostler-abc123"])
def test_what_this_state_did_not_make_is_reported_and_never_touched(prefix):
    """Another installation's, or our own from after the backup that was restored."""
    theirs = World(pool(min_idle=2, listening=True))
    theirs.wait(30)
    ours = World(prefix=prefix)
    ours.machines, ours.runners = theirs.machines, theirs.runners
    ours.wait(3600)
    assert not ours.did(a.MachineCall) and not ours.did(a.RunnerCall)
    (warning,) = ours.warnings
    assert "left alone" in warning


def test_an_orphaned_registration_goes_on_its_second_sighting():
    world = World()
    (job,) = world.running()
    world.finish(job)
    world.wait(5)
    orphan = world.runners[job.runner]
    orphan.registered, orphan.job = True, None
    world.wait(60)
    assert orphan.registered
    world.wait(60)
    assert not orphan.registered


def test_a_job_that_its_runners_never_get_backs_off_and_holds_up_no_other():
    world = World(pool(max_machines=2, idle_time=0))
    world.queue(unobtainable=True)
    world.wait(3 * 3600)
    assert len(world.runners) <= 12 and "does not give" in world.warnings[0]
    world.running()


def test_it_backs_off_too_if_it_is_so_old_that_its_forge_is_seldom_asked_about_it():
    world = World(pool(labels=["other"]))
    world.webhooks_only = True
    world.queue(unobtainable=True)
    world.wait(3600)
    world.reconfigure(pool(grace=30, max_age=120))
    world.wait(world.boot + 30 + 2 * world.spec.forges["main"].poll)
    assert [decision.kind for decision in world.decisions].count("job.held") == 1


def test_a_count_stuck_too_high_backs_off_and_real_jobs_are_still_served():
    world = World(pool(idle_time=0))
    world.tell(e.DemandCounted("main", {LINUX: 5}))
    world.wait(3600)
    while world.machines:
        world.wait(10)
    assert len(world.runners) <= 30 and "does not give" in world.warnings[0]
    world.tell(e.DemandCounted("main", {LINUX: 6}))
    assert len(world.machines) == 1


def test_a_silent_guest_keeps_its_running_job():
    world = World()
    (job,) = world.running()
    world.machines[world.machine_of(job)].reachable = False
    world.tell(e.GuestLost(world.machine_of(job)))
    world.wait(3600)
    world.finish(job)
    world.wait(60)
    world.assert_all_ran_and_nothing_is_left()


def test_a_dead_machine_is_not_handed_out():
    world = World(pool(min_idle=1))
    world.wait(30)
    world.machines[world.created[0]].reachable = False
    world.tell(e.GuestLost(world.created[0]))
    (job,) = world.running()
    assert world.machine_of(job) != world.created[0]


def test_lost_jobs_of_one_run_are_rerun_together_off_spot_and_only_so_often():
    world = World(forges=[ForgeSpec("main", reruns=1)])
    jobs = world.running(2)
    world.faults[a.RerunJobs] = fault("unavailable")
    for job in jobs:
        world.power_off(world.machine_of(job))
        world.wait(480)
    world.faults.clear()
    world.actions.clear()
    world.wait(150)
    assert [[job.id for job in call.jobs] for call in world.did(a.RerunJobs)] == [["1", "2"]]
    jobs[0].state, jobs[0].runner = JobState.QUEUED, ""
    world.wait(60)
    assert [create.steady for create in world.did(a.CreateMachine)] == [True]
    world.power_off(world.machine_of(jobs[0]))
    world.wait(600)
    assert len(world.did(a.RerunJobs)) == 1


def test_each_runner_is_tied_to_a_job_of_its_own_where_the_forge_has_handles():
    world = World()
    jobs = world.running(3, handles=True)
    assert [world.runners[job.runner].handle for job in jobs] == [job.handle for job in jobs]
    assert len(world.created) == 3


def test_a_handle_whose_job_was_cancelled_frees_its_machine():
    world = World(pool(max_machines=1))
    world.assigning = False
    first, second = world.queue(2, handles=True)
    world.wait(world.boot)
    world.cancel(first)
    world.assigning = True
    world.wait(15)
    assert second.state is JobState.RUNNING and len(world.created) == 1


def test_a_boot_token_is_good_for_one_key():
    world = World(pool(min_idle=1))
    for _ in range(2):
        world.tell(e.GuestEnrolled(world.created[0], "first"))
    with pytest.raises(Refused):
        world.tell(e.GuestEnrolled(world.created[0], "second"))


def test_a_guest_cannot_speak_for_another_machines_runner():
    world = World()
    one, two = world.running(2)
    world.tell(e.RunnerReported(world.machine_of(one), two.runner, True, 0))
    assert not world.deleted


def test_a_removed_pool_drains_and_lets_its_job_finish():
    world = World(pool(min_idle=1))
    (job,) = world.running()
    world.reconfigure(pool("other", ("windows",)))
    world.restart()
    world.wait(600)
    assert list(world.machines) == [world.machine_of(job)]
    world.finish(job)
    world.wait(5)
    world.assert_all_ran_and_nothing_is_left()


def test_a_config_that_drops_a_provider_with_machines_is_refused():
    world = World(pool(min_idle=1))
    with pytest.raises(ConfigError, match=r"providers\.box: the state still has machines"):
        world.tell(e.Reconfigured(world.spec_of([pool(providers=("cloud",))])))


def test_a_pinned_job_that_ran_between_two_reads_gets_no_second_machine():
    world = World(pool(calls_home=False, max_machines=1), boot=21)
    job, _ = world.queue(2, handles=True)
    world.wait(21.5)
    world.finish(job)
    world.unanswered = (a.ReadDemand,)
    world.tell(e.MachineChanged(world.machine_of(job)))
    world.wait(2)
    world.release_pending()
    world.drain()
    assert len(world.created) == 2
    world.assert_all_ran_and_nothing_is_left()


def restored_under_a_job(backed_up_after=30, **settings):
    """A warm machine took a job after the backup from which the core now starts."""
    world = World(pool(min_idle=1, **settings))
    world.wait(backed_up_after)
    (machine,) = world.state.machines
    world.core = Core(world.spec, world.prefix, world.now, world.stored_records())
    world.tell(e.RunnerReported(machine, "unknown", True), e.GuestSeen(machine))
    return world, machine


def test_a_runner_that_a_restored_state_lacks_keeps_its_machine_to_itself():
    world, machine = restored_under_a_job()
    (job,) = world.running()
    assert world.machine_of(job) != machine
    world.restart()
    world.wait(1000)
    assert machine in world.machines
    world.tell(e.RunnerReported(machine, "unknown", True, 0))
    assert machine not in world.machines


def test_but_no_longer_than_a_job_may_take():
    world, machine = restored_under_a_job(max_job_time=600)
    world.wait(599)
    world.tell(e.RunnerReported(machine, "another", True))
    assert machine in world.machines
    world.wait(2)
    assert machine not in world.machines


def test_a_job_cannot_buy_time_by_naming_such_a_runner():
    world = World(pool(max_job_time=600))
    (job,) = world.running()
    machine = world.machine_of(job)
    world.wait(500)
    world.core = Core(world.spec, world.prefix, world.now, world.stored_records())
    world.tell(e.RunnerReported(machine, "invented", True), e.GuestSeen(machine))
    world.wait(101)
    assert machine not in world.machines


def test_so_does_one_on_a_machine_that_was_booting_in_the_backup():
    world, machine = restored_under_a_job(backed_up_after=5)
    world.wait(1000)
    assert world.state.machines[machine].state == "draining"
