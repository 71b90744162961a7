"""Pools whose runners serve one repository each, and machines that serve only one."""

import pytest

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.reports import JobState
from hostler.core.spec import ForgeSpec, ProviderSpec
from tests.core.world import World, fault, pool

DAY = 86400


def fenced(name="small", **settings):
    return pool(name, fenced=frozenset({"main"}), **settings)


def reused(**settings):
    return fenced(dedicates=True, **{"max_uses": 0, **settings})


def runs(job):
    return job.state is JobState.RUNNING


def test_an_older_job_of_another_repository_never_gets_the_fenced_machine():
    world = World(fenced(repos=("acme/deploy",)))
    (stranger,) = world.queue(repo="acme/web")
    world.wait(60)
    assert world.machines == {}
    world.running(repo="Acme/Deploy")
    assert not runs(stranger) and len(world.machines) == 1


@pytest.mark.parametrize("lists", [{"deny": ("acme/web",)}, {"allow": ("acme/infra",)}])
def test_a_denied_job_cannot_take_the_runner_of_an_allowed_one(lists):
    world = World(fenced(), forges=[ForgeSpec("main", **lists)])
    (denied,) = world.queue(repo="acme/web")
    world.running(repo="acme/infra")
    world.wait(900)
    assert not runs(denied) and len(world.runners) == 1


@pytest.mark.parametrize("repo", ["#7", ""])
def test_a_repository_with_no_name_is_denied(repo):
    world = World(fenced(), forges=[ForgeSpec("main", deny=("acme/web",))])
    world.queue(repo=repo)
    world.wait(60)
    assert world.machines == {}


def test_a_job_that_a_fence_shuts_out_goes_to_an_open_pool_with_its_labels():
    world = World(fenced("deploy", repos=("acme/deploy",)), pool("open", labels=("linux", "x")))
    (job,) = world.running(repo="acme/web")
    assert world.state.machines[world.machine_of(job)].pool == "open"


def test_a_new_fence_retires_the_runner_that_could_take_any_job():
    world = World()
    open_runner = world.idle_runner()
    world.reconfigure(fenced(repos=("acme/deploy",)))
    (stranger,) = world.queue(repo="acme/web")
    world.wait(120)
    assert not (runs(stranger) or open_runner.alive)


def test_a_repository_that_refuses_runners_holds_up_no_other():
    world = World(fenced())
    refusal = fault("misconfigured")
    world.faults[a.RegisterRunner] = lambda call: call.runner.repo == "acme/locked" and refusal
    world.queue(repo="acme/locked")
    world.wait(600)
    tries = len(world.did(a.RegisterRunner))
    world.running(5, repo="acme/app")
    assert tries < 10 and "for acme/locked" in world.warnings[0]


def test_a_reused_machine_serves_its_first_repository_again_and_no_other():
    world = World(reused())
    (first,) = world.running(repo="acme/app")
    world.finish(first)
    (other,), (again,) = world.running(repo="acme/web"), world.running(repo="acme/app")
    assert world.machine_of(first) == world.machine_of(again) != world.machine_of(other)
    world.drain()
    world.assert_all_ran_and_nothing_is_left()


def test_each_repository_gets_its_machines_at_once_and_fills_their_slots():
    world = World(reused(slots=4))
    jobs = [job for repo in "ababaacaa" for job in world.queue(repo=f"acme/{repo}")]
    assert len(world.machines) == 4  # two for the six jobs of a
    world.wait(30)
    repos = {name: {j.repo for j in jobs if world.machine_of(j) == name} for name in world.machines}
    assert all(map(runs, jobs)) and all(len(each) == 1 for each in repos.values())


def test_the_dedication_survives_a_restart():
    world = World(reused())
    world.finish(*(first := world.running(repo="acme/app")))
    world.restart()
    (other,) = world.running(repo="acme/web")
    assert world.machine_of(other) != world.machine_of(first[0])


def test_a_machine_that_was_shared_before_the_upgrade_takes_no_further_job():
    world = World(pool(max_uses=0, slots=2))
    (first,) = world.running(repo="acme/app")
    world.reconfigure(reused(slots=2))
    (second,) = world.running(repo="acme/app")
    assert not first.killed and world.machine_of(second) != world.machine_of(first)


def test_a_used_machine_is_not_the_warm_one():
    world = World(reused(min_idle=1, idle_time=600))
    world.wait(30)
    world.finish(*world.running(repo="acme/app"))
    (other,) = world.queue(repo="acme/web")
    assert runs(other)


@pytest.mark.parametrize("cap", ["pool", "provider"])
def test_at_the_cap_an_idle_machine_gives_way_to_another_repository(cap):
    providers = [ProviderSpec("box", max_machines=1 if cap == "provider" else None)]
    world = World(
        reused(max_machines=1 if cap == "pool" else 5, idle_time=DAY), providers=providers
    )
    world.finish(*world.running(repo="acme/app"))
    world.running(repo="acme/web")
    assert world.most_machines == 1


@pytest.mark.parametrize("slots", [1, 2])
def test_a_steady_stream_of_one_repositorys_jobs_starves_no_other(slots):
    world = World(reused(max_machines=1, slots=slots))
    stream = world.queue(30, repo="acme/app")
    world.wait(30)
    (other,) = world.queue(repo="acme/web")
    for _ in range(slots + 1):
        world.finish(*[job for job in stream if runs(job)][:1])
        world.wait(30)
    assert runs(other) and not any(job.killed for job in stream)


def test_a_caller_gets_no_machine_that_a_job_has_used():
    world = World(reused(max_machines=1, idle_time=DAY))
    world.finish(*(jobs := world.running(repo="acme/app")))
    world.tell(e.Acquire("small", "key", 600, None))
    world.wait(30)
    assert world.lease("key").granted
    assert world.lease("key").machine != world.machine_of(jobs[0])


def test_a_machine_does_not_give_way_while_its_caller_waits_for_a_heartbeat():
    world = World(reused(max_machines=1, slots=2, heartbeat=True))
    world.tell(e.Acquire("small", "key", 600, None))
    world.queue(repo="acme/web")
    world.wait(world.boot + 1)
    assert world.lease("key").granted and not world.deleted


def test_a_caller_that_waits_gets_no_machine_once_its_pool_has_repos():
    world = World()
    world.tell(e.Acquire("small", "key", 600, None))
    world.reconfigure(fenced(repos=("acme/deploy",)))
    world.wait(60)
    assert world.lease("key") is None
