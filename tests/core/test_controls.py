"""What an operator can hold back: pools, failed machines, and strangers' jobs."""

from dataclasses import replace

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.model.records import MachineState
from hostler.core.queries.overview import overview
from hostler.core.reports import JobState
from hostler.core.spec import ForgeSpec, ProviderSpec
from tests.core.world import World, pool


def running(jobs):
    return [job.state is JobState.RUNNING for job in jobs]


def test_a_paused_pool_starts_nothing_even_after_a_restart_until_it_is_resumed():
    world = World(pool(min_idle=1))
    world.wait(30)
    world.tell(e.SetPoolMode("small", "paused"))
    world.restart()
    jobs = world.queue(2)
    world.wait(60)
    assert running(jobs) == [False, False]
    assert len(world.created) == 1
    assert overview(world.state).pools[0].obstacle == "pool small is paused"
    world.tell(e.SetPoolMode("small", "active"))
    world.wait(60)
    assert running(jobs) == [True, True]


def test_another_pool_serves_the_jobs_of_a_paused_one():
    world = World(pool("a"), pool("b"))
    jobs = world.queue(2)
    world.tell(e.SetPoolMode("a", "paused"))
    world.wait(60)
    assert running(jobs) == [True, True]
    assert {r.pool for r in world.state.runners.values()} == {"b"}


def test_a_drained_pool_loses_its_idle_machines_and_finishes_its_jobs():
    world = World(pool(min_idle=2))
    jobs = world.running()
    world.tell(e.SetPoolMode("small", "draining"))
    world.wait(30)
    assert list(world.state.machines) == [world.machine_of(jobs[0])]
    assert running(jobs) == [True]
    world.drain()
    world.assert_all_ran_and_nothing_is_left()


def failing(world, count):
    machines = [m for m in world.state.machines.values() if m.state is MachineState.READY][:count]
    world.tell(*(e.GuestFailed(machine.id, "setup exited with 1") for machine in machines))
    return [machine.id for machine in machines]


def test_failed_machines_are_kept_for_a_time_in_bounded_number_and_get_no_job():
    world = World(pool(min_idle=3, keep_failed=3600, max_kept=2))
    world.wait(30)
    failed = failing(world, 3)
    world.restart()
    jobs = world.queue()
    world.wait(3000)
    assert [call.machine.id for call in world.did(a.DeleteMachine) if call.failed] == failed[2:]
    assert running(jobs) == [True]
    assert world.machine_of(jobs[0]) not in failed
    world.wait(700)
    assert not set(failed) & set(world.state.machines)


def test_a_kept_machine_gives_up_the_last_room_under_either_cap():
    for cap, providers in ((1, ()), (5, [ProviderSpec("box", max_machines=1)])):
        world = World(pool(min_idle=1, keep_failed=3600, max_machines=cap), providers=providers)
        world.wait(30)
        failed = failing(world, 1)
        world.wait(60)
        assert list(world.state.machines) == failed
        jobs = world.queue()
        world.wait(60)
        assert running(jobs) == [True]


def test_a_machine_past_max_job_time_is_never_kept():
    world = World(pool(keep_failed=3600, max_job_time=100))
    world.running()
    world.wait(120)
    assert [call.failed for call in world.did(a.DeleteMachine)] == [True]


def notify(world, *repos, state=JobState.QUEUED, first=0):
    """Jobs that only the core hears of, so that no runner is ever given one."""
    report = world.add_jobs()[0].report()
    world.jobs.clear()
    reports = [
        replace(report, id=f"x{first + n}", repo=repo, state=state) for n, repo in enumerate(repos)
    ]
    world.step(e.JobsHinted("main", tuple(reports)))


def demand(world):
    queues = world.state.forges["main"].queues.values()
    return sorted(job.repo for queue in queues for job in queue.jobs)


def test_deny_wins_over_allow_and_letter_case_does_not_matter():
    forge = ForgeSpec("main", allow=("acme", "labs/app-*"), deny=("acme/forks",))
    world = World(pool(), forges=[forge])
    notify(world, "Acme/Site", "acme/forks", "labs/app-1", "labs/other", "acmecorp/site")
    assert demand(world) == ["Acme/Site", "labs/app-1"]
    assert world.state.jobs["main/x1"].refusal == "acme/forks is on the deny list of forge main"


def test_a_cap_keeps_back_one_owner_or_repository_and_frees_the_oldest_first():
    world = World(pool(), forges=[ForgeSpec("main", max_per_repo=2, max_per_owner=3)])
    notify(world, "a/x", "a/x", "a/x", "a/y", "a/y", "b/x")
    assert demand(world) == ["a/x", "a/x", "a/y", "b/x"]
    notify(world, "a/x", state=JobState.RUNNING)
    assert demand(world) == ["a/x", "a/y", "b/x"]
    notify(world, "a/x", state=JobState.DONE)
    assert demand(world) == ["a/x", "a/x", "a/y", "b/x"]
    assert world.state.jobs["main/x4"].refusal == "owner a is at its cap of 3 jobs on forge main"
    notify(world, "a/x", "a/x", "a/x", "a/y", "a/y", "b/x", state=JobState.DONE)
    assert world.state.forges["main"].quotas == {}


def test_a_shorter_poll_takes_effect_at_the_reload():
    world = World(pool(), forges=[ForgeSpec("main", poll=600)])
    world.wait(10)
    world.forge_specs = [ForgeSpec("main", poll=20)]
    world.reconfigure(pool())
    world.wait(15)
    assert len(world.did(a.ReadDemand)) == 2


def test_a_paused_pools_reservation_leaves_a_shared_cap_to_others_if_it_can():
    roomy, tied = pool("roomy", forges=(), providers=("box", "cloud")), pool("tied")
    world = World(roomy, tied, providers=[ProviderSpec("box", max_machines=1)])
    world.tell(e.Reserve("roomy", "key", 600), e.SetPoolMode("roomy", "paused"))
    world.queue()
    assert [create.machine.pool for create in world.did(a.CreateMachine)] == ["tied"]


def test_a_pool_counts_its_callers_and_its_held_jobs_as_queued():
    world = World(pool(max_machines=1, max_uses=0))
    world.queue(unobtainable=True)
    world.wait(world.boot + 305)
    assert world.state.jobs["main/1"].held_until
    world.tell(e.Acquire("small", "key", 60))
    assert overview(world.state).pools[0].queued == 2


def test_a_cap_that_reservations_fill_is_named_as_the_cause():
    world = World(pool(max_machines=1))
    world.tell(e.Reserve("small", "key", 60))
    world.queue()
    assert (
        overview(world.state).pools[0].obstacle
        == "pool small is at its cap of 1, with reservations"
    )
