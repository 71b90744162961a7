"""A retry tries something else first, and a new config is tried at once and with care."""

from dataclasses import replace

import pytest

from hostler.core import events as e
from hostler.core.actions import CreateMachine, ReadDemand, RegisterRunner
from hostler.core.reports import JobState
from hostler.core.spec import ForgeSpec, ProviderSpec, Source
from tests.core.world import World, fault, pool


def made_in(world, what="pool"):
    creates = world.did(CreateMachine)
    return [c.machine.pool if what == "pool" else c.provider for c in creates]


def never_boots(world, which):
    real = world.booted
    world.booted = lambda machine, create: [] if which(create) else real(machine, create)


@pytest.mark.parametrize("restart", [False, True])
def test_a_job_that_one_runner_group_does_not_admit_runs_in_the_other(restart):
    world = World(pool("red"), pool("blue"), forges=[ForgeSpec("main", settle=3)])
    (job,) = world.queue(only_in="blue")
    world.wait(world.boot + 305)
    if restart:
        world.restart()
    world.wait(60)
    assert job.state is JobState.RUNNING
    assert [runner.pool for runner in world.runners.values()] == ["red", "blue"]


def test_the_other_pool_gets_the_time_to_retire_a_warm_runner_with_no_guest():
    both = ("idle", "main")
    blue = pool("blue", forges=both, calls_home=False, min_idle=1, max_machines=1, boot_timeout=60)
    world = World(pool("red", forges=both), blue)
    world.wait(60)
    (job,) = world.queue(only_in="blue")
    world.wait(3 * 3600)
    assert job.state is JobState.RUNNING
    assert [each.pool for each in world.runners.values() if each.forge == "main"] == ["red", "blue"]


def test_a_job_that_no_pool_is_given_goes_round_them():
    world = World(pool("red"), pool("blue"))
    world.queue(unobtainable=True)
    world.wait(1400)
    assert [runner.pool for runner in world.runners.values()] == ["red", "blue", "red", "blue"]


def test_it_returns_to_the_first_pool_if_the_other_cannot_serve_it():
    world = World(pool("red"), pool("blue"))
    world.faults[CreateMachine] = lambda c: c.machine.pool == "blue" and fault("no_capacity")
    (job,) = world.queue(unobtainable=True)
    world.wait(400)
    job.unobtainable = False
    world.wait(1300)
    assert job.state is JobState.RUNNING


def test_machines_that_never_boot_are_tried_on_each_other_provider_first():
    world = World(pool(providers=("p1", "p2", "p3", "p4")))
    never_boots(world, lambda create: create.provider != "p4")
    (job,) = world.queue()
    world.wait(3 * 600 + 30)
    assert made_in(world, "provider") == ["p1", "p2", "p3", "p4"] and job.runner


def test_or_in_another_pool():
    world = World(pool("red"), pool("blue"))
    never_boots(world, lambda create: create.machine.pool == "red")
    world.queue()
    world.wait(630)
    assert made_in(world) == ["red", "blue"]


@pytest.mark.parametrize(
    ("sources", "chosen"),
    [
        ((Source("first", price=0.5), Source("second")), "first"),
        ((Source("first", price=0.5), Source("second", price=0.1)), "second"),
        ((Source("first", price=0.5), Source("second", free=True)), "second"),
    ],
)
def test_ordered_is_in_order_unless_every_provider_has_a_price(sources, chosen):
    world = World(pool(providers=sources))
    world.queue(3)
    assert made_in(world, "provider") == [chosen] * 3


def edit(world, restart, **tables):
    changed = {name: {**getattr(world.spec, name), **new} for name, new in tables.items()}
    world.spec = replace(world.spec, **changed)
    if restart:
        world.restart()
    else:
        world.tell(e.Reconfigured(world.spec))


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("call", "fix"),
    [
        (CreateMachine, {"pools": {"small": pool(providers=[Source("box", template="new")])}}),
        (CreateMachine, {"providers": {"box": ProviderSpec("box", digest="new key")}}),
        (RegisterRunner, {"forges": {"main": ForgeSpec("main", digest="new token")}}),
        (ReadDemand, {"forges": {"main": ForgeSpec("main", digest="new token")}}),
    ],
)
def test_a_corrected_config_ends_the_backoff(call, fix, restart):
    world = World()
    world.faults[call] = fault("misconfigured", retry_after=300)
    jobs = world.add_jobs(5)
    world.wait(700)
    world.faults.clear()
    edit(world, restart, **fix)
    world.wait(world.boot + 1)
    assert all(job.state is JobState.RUNNING for job in jobs)


def test_a_reload_that_changes_something_else_ends_no_backoff():
    world = World(pool(), pool("other", labels=("other",)))
    world.faults[CreateMachine] = fault("misconfigured", retry_after=300)
    world.queue()
    edit(world, False, pools={"other": pool("other", labels=("other",), digest="new")})
    assert len(world.created) == 1


def test_a_job_that_was_never_given_is_tried_at_once_in_a_changed_pool():
    world = World()
    (job,) = world.queue(unobtainable=True)
    world.wait(1900)
    assert world.state.jobs["main/1"].held_until > world.now + 300
    job.unobtainable = False
    edit(world, False, pools={"small": pool(digest="another runner group")})
    world.wait(world.boot + 1)
    assert job.state is JobState.RUNNING


WARM = [{}, {"listening": True}, {"calls_home": False}]


def warm(template, guard="", **settings):
    return pool(providers=[Source("box", template=template, guard=guard)], min_idle=1, **settings)


def warmed(**settings):
    world = World(warm("good", **settings))
    world.wait(120)
    return world, *world.machines


@pytest.mark.parametrize("settings", WARM)
@pytest.mark.parametrize("restart", [False, True])
def test_a_bad_config_does_not_remove_the_last_good_warm_machine(settings, restart):
    world, good = warmed(**settings)
    world.faults[CreateMachine] = fault("misconfigured")
    edit(world, restart, pools={"small": warm("bad", **settings)})
    world.wait(3000)
    (job,) = world.queue()
    assert world.machine_of(job) == good


@pytest.mark.parametrize("settings", WARM)
def test_it_goes_once_a_machine_of_the_new_config_is_ready(settings):
    world, old = warmed(**settings)
    world.reconfigure(warm("new", **settings))
    assert len(world.machines) == 2
    world.wait(2400)
    assert world.deleted == [old] and len(world.machines) == 1


def test_while_nothing_fails_a_job_waits_for_the_new_config():
    world, old = warmed()
    world.reconfigure(warm("new"))
    (job,) = world.running()
    assert world.machine_of(job) != old


def test_it_goes_at_once_if_only_its_room_lets_the_new_config_be_tried():
    world, old = warmed(max_machines=1)
    world.reconfigure(warm("new", max_machines=1))
    assert world.deleted == [old] and len(world.created) == 2


def test_it_stays_if_another_pools_delete_is_about_to_make_that_room():
    other = pool("other", labels=["other"])
    world = World(warm("good"), other, providers=[ProviderSpec("box", max_machines=2)])
    (job,) = world.running(labels=["other"])
    good = next(name for name in world.machines if name != world.machine_of(job))
    world.slow_deletes = True
    world.finish(job)
    world.reconfigure(warm("bad"), other)
    assert good not in world.deleted


def test_an_old_warm_machine_that_goes_anyway_spares_another_pools_idle_one():
    def pools(template, min_idle, cap):
        changed = pool(providers=[Source("box", template=template)], min_idle=min_idle)
        reusing = pool("reusing", labels=["reusing"], max_uses=0, idle_time=3000)
        return changed, reusing, pool("late", labels=["late"], max_machines=cap)

    world = World(*pools("old", 2, 0), providers=[ProviderSpec("box", max_machines=4)])
    (job,) = world.running(labels=["reusing"])
    idle = world.machine_of(job)
    world.finish(job)
    never_boots(world, lambda create: create.machine.pool == "small")
    world.reconfigure(*pools("new", 2, 0))
    world.queue(labels=["late"])
    world.reconfigure(*pools("new", 1, 1))
    assert made_in(world)[-1] == "late"
    assert len(world.deleted) == 1 and idle not in world.deleted


def test_it_goes_at_once_if_the_change_is_to_what_jobs_may_do():
    world, old = warmed()
    world.faults[CreateMachine] = fault("misconfigured")
    world.reconfigure(warm("bad", guard="fewer rights"))
    assert world.deleted == [old]


def test_it_is_an_ordinary_machine_again_when_the_change_is_taken_back():
    world, good = warmed()
    world.faults[CreateMachine] = fault("misconfigured")
    world.reconfigure(warm("bad"))
    world.faults.clear()
    world.reconfigure(warm("good"))
    world.wait(2400)
    assert list(world.machines) == [good]


def test_each_machine_of_a_burst_that_fails_is_retried_elsewhere():
    world = World(pool(providers=("p1", "p2")))
    never_boots(world, lambda create: create.provider == "p1")
    world.queue()
    world.wait(100)
    world.queue()
    world.wait(630)
    assert made_in(world, "provider") == ["p1", "p1", "p2", "p2"]


def runners_fail(world, where):
    real = world.start

    def start(machine, ref):
        real(machine, ref)
        if not where(machine):
            return world.report(world.runners[ref.name])
        world.runners[ref.name].alive = False
        return [e.RunnerReported(machine.id, ref.name, exit_code=1)]

    world.start = start


def test_a_runner_that_fails_to_start_is_tried_on_another_provider():
    world = World(pool(providers=("p1", "p2")))
    runners_fail(world, lambda machine: machine.provider == "p1")
    world.queue()
    world.wait(60)
    assert made_in(world, "provider") == ["p1", "p2"]


@pytest.mark.parametrize("other", ["provider", "pool"])
def test_a_retry_goes_elsewhere_however_long_it_waits_for_room(other):
    if other == "provider":
        world = World(pool(providers=("p1", "p2"), max_machines=1))
    else:
        world = World(pool("p1"), pool("p2"), providers=[ProviderSpec("box", max_machines=1)])
    never_boots(world, lambda create: "p1" in (create.provider, create.machine.pool))
    world.slow_deletes = True
    world.queue()
    world.wait(700)
    world.machines.clear()
    world.wait(60)
    assert made_in(world, other) == ["p1", "p2"]


def test_once_the_retry_is_made_new_machines_go_to_the_first_provider_again():
    world = World(pool(providers=("p1", "p2")))
    world.faults[CreateMachine] = lambda c: c.provider == "p1" and fault("no_capacity")
    world.running()
    world.faults.clear()
    world.queue()
    assert made_in(world, "provider") == ["p1", "p2", "p1"]


def test_a_listening_machine_stays_if_the_new_image_boots_but_its_runner_fails():
    world, good = warmed(listening=True)
    runners_fail(world, lambda machine: machine.id != good)
    world.reconfigure(warm("bad", listening=True))
    world.wait(3000)
    (job,) = world.queue()
    assert world.machine_of(job) == good


def test_a_warm_machine_stays_if_its_provider_is_swapped_for_a_bad_one():
    world, good = warmed()
    world.faults[CreateMachine] = fault("misconfigured")
    world.reconfigure(pool(providers=("other",), min_idle=1))
    world.wait(600)
    (job,) = world.queue()
    assert world.machine_of(job) == good


def test_a_machine_that_was_stored_with_no_guard_gets_its_pools():
    world, good = warmed(guard="sudo")
    del world.stored["machine", good]["guard"]
    world.restart()
    world.reconfigure(warm("new", guard="sudo"))
    assert not world.deleted
