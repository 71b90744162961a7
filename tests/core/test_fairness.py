"""At a cap that pools share, capacity goes in the order in which jobs waited."""

import pytest

from hostler.core import events as e
from hostler.core import planner
from hostler.core.actions import CreateMachine
from hostler.core.reports import JobState
from hostler.core.spec import ForgeSpec, ProviderSpec
from tests.core.world import World, fault, pool


def sharing(cap, a=(), b=(), **provider):
    pools = pool("a", labels=("a",), **dict(a)), pool("b", labels=("b",), **dict(b))
    return World(*pools, providers=[ProviderSpec("box", max_machines=cap, **provider)])


def queue(world, labels, **traits):
    for label in labels:
        world.now += 1
        world.queue(labels=(label,), **traits)


def served(world, rounds=None):
    """The labels in the order of their jobs' starts, as the jobs end one at a time."""
    started = []
    for _ in range(rounds or len(world.jobs) + 8):
        world.wait(world.boot + 5)
        running = [job for job in world.jobs.values() if job.state is JobState.RUNNING]
        started += [job for job in running if not any(job is each for each in started)]
        world.finish(*[job for job in started if job.state is JobState.RUNNING][:1])
    return "".join(min(job.labels) for job in started)


@pytest.mark.parametrize("max_uses", [0, 1, 3])
@pytest.mark.parametrize("restart", [False, True])
def test_a_pool_with_no_lease_gets_the_first_that_comes_free(max_uses, restart):
    world = sharing(2, a={"max_uses": max_uses})
    queue(world, "a" * 8 + "b" + "a" * 8)
    if restart:
        world.restart()
    assert served(world) == "aab" + "a" * 14


@pytest.mark.parametrize("max_uses", [0, 1])
def test_after_that_jobs_go_in_the_order_in_which_they_waited(max_uses):
    world = sharing(1, a={"max_uses": max_uses}, b={"max_uses": max_uses})
    queue(world, "abaaabbaab")
    assert served(world) == "abaaabbaab"


def test_a_pool_with_no_lease_passes_each_older_job_only_once():
    world = sharing(1)
    world.slow_deletes = True
    queue(world, "aa")
    for _ in range(3):  # each of b's jobs comes while the last one's machine is being deleted
        world.wait(world.boot + 5)
        world.finish(*(job for job in world.jobs.values() if job.state is JobState.RUNNING))
        queue(world, "b")
        world.machines.clear()
        world.wait(40)
    assert [create.machine.pool for create in world.did(CreateMachine)][:3] == ["a", "b", "a"]


def test_a_machine_with_several_slots_takes_no_later_job_while_an_older_one_waits():
    world = sharing(1, a={"slots": 4, "max_uses": 0})
    queue(world, "aaaabaaaa")
    assert served(world) == "aaaabaaaa"


def test_its_slots_are_free_again_when_the_older_job_is_cancelled():
    world = sharing(1, a={"slots": 4, "max_uses": 0})
    world.running(labels=("a",))
    queue(world, "ba")
    _, older, later = world.jobs.values()
    assert later.state is JobState.QUEUED
    world.cancel(older)
    assert later.state is JobState.RUNNING


def test_a_callers_slot_may_be_held_for_days_so_the_others_on_its_machine_stay_in_use():
    world = sharing(1, a={"slots": 4, "max_uses": 0})
    world.tell(e.Acquire("a", "key", 3600))
    world.wait(world.boot)
    queue(world, "ba")
    assert [job.state for job in world.jobs.values()] == [JobState.QUEUED, JobState.RUNNING]


def test_a_caller_has_its_turn_in_the_same_line():
    world = sharing(1, a={"max_uses": 0})
    queue(world, "a")
    world.tell(e.Acquire("b", "key", 3600))
    queue(world, "aaa")
    assert served(world, 3) == "a" and world.lease("key", "b").granted


def test_a_job_that_was_blocked_waits_from_its_release():
    world = sharing(1)
    queue(world, "ab")
    (gated,) = world.queue(labels=("b",))
    gated.state = JobState.BLOCKED
    world.tell(e.JobsHinted("main", (gated.report(),)))
    queue(world, "a")
    world.now += 1
    gated.state = JobState.QUEUED
    world.tell(e.JobsHinted("main", (gated.report(),)))
    assert served(world) == "abab"


def test_a_job_that_a_runner_passes_over_gets_the_turn_of_the_job_that_it_took():
    pools = pool("a", labels=("a", "x")), pool("b", labels=("b", "x"))
    world = World(*pools, forges=[ForgeSpec("main", max_runners=1)])
    (passed,) = world.queue(labels=("x",), unobtainable=True)
    queue(world, "a")
    later = world.now
    world.wait(world.boot + 5)
    assert world.state.jobs[f"main/{passed.id}"].queue.times == [later]


def test_at_max_runners_many_pools_get_their_turns_in_order():
    pools = [pool(name, labels=(name,)) for name in "abcde"]
    world = World(*pools, forges=[ForgeSpec("main", max_runners=1)])
    queue(world, "abcde" + "ecadb")
    assert served(world) == "abcde" + "ecadb"


def test_the_warm_runners_of_several_pools_all_give_way_at_max_runners():
    warm = [pool(name, labels=(name,), min_idle=1, listening=True) for name in "vw"]
    world = World(*warm, pool("a", labels=("a",)), forges=[ForgeSpec("main", max_runners=2)])
    world.queue(2, labels=("a",))
    assert [lease.pool for lease in world.state.leases.values()] == ["a", "a"]


def test_max_runners_is_shared_in_the_same_way():
    pools = pool("a", labels=("a",)), pool("b", labels=("b",))
    world = World(*pools, forges=[ForgeSpec("main", max_runners=1)])
    queue(world, "abaaabbaab")
    assert served(world) == "abaaabbaab"


@pytest.mark.parametrize("cap", [2, 4])
def test_creates_with_an_unknown_outcome_do_not_fill_the_cap(cap):
    world = sharing(cap, horizon=720)
    world.faults[CreateMachine] = lambda c: c.machine.pool == "a" and fault("outcome_unknown")
    queue(world, "a")
    world.wait(30)
    (job,) = world.queue(labels=("b",))
    world.wait(world.boot + 1)
    assert job.state is JobState.RUNNING


def test_a_pool_whose_machines_never_boot_waits_from_its_last_failure():
    world = sharing(1, a={"boot_timeout": 60})
    world.booted = lambda m, c, real=world.booted: [] if c.machine.pool == "a" else real(m, c)
    queue(world, "abbb")
    world.wait(40)
    served(world, 5)
    assert [c.machine.pool for c in world.did(CreateMachine)][:4] == ["a", "b", "b", "b"]


@pytest.mark.parametrize("max_uses", [0, 1])
@pytest.mark.parametrize("label", ["a", "x"])
def test_a_job_that_is_never_given_lends_its_age_to_no_later_one(max_uses, label):
    pools = pool("a", labels=("a", "x"), max_uses=max_uses), pool("b", labels=("b",))
    world = World(*pools, providers=[ProviderSpec("box", max_machines=1)])
    queue(world, label, unobtainable=True)
    queue(world, "bbbaaaa")
    assert served(world) == "abbbaaa"


def test_jobs_that_are_never_given_do_not_keep_the_cap():
    world = sharing(2, a={"grace": 30, "idle_confirmation": 5})
    queue(world, "aaa", unobtainable=True)
    queue(world, "bbb")
    assert served(world, 14) == "bbb"


def test_an_event_at_a_providers_cap_plans_for_few_of_its_pools(monkeypatch):
    pools = [pool(f"p{n}", labels=(f"p{n}",)) for n in range(100)]
    world = World(*pools, providers=[ProviderSpec("box", max_machines=20)])
    for each in pools:
        world.queue(2, labels=(each.name,))
    world.wait(world.boot + 10)
    planned, real = set(), planner.scale_up
    monkeypatch.setattr(planner, "scale_up", lambda s, p: planned.add(p) or real(s, p))
    world.finish(world.jobs["1"])
    assert len(world.created) == 21 and len(planned) <= 4


def test_a_job_that_a_busy_pool_fits_does_not_go_ahead_for_an_empty_one():
    pools = (
        pool("a", labels=("a", "x")),
        pool("b", labels=("b",)),
        pool("c", labels=("c", "x", "y")),
    )
    world = World(*pools, providers=[ProviderSpec("box", max_machines=2)])
    queue(world, "abbbxxx")
    assert served(world) == "abbbxxx"


@pytest.mark.parametrize("failing", ["aaaaaaaa", "ac"])
def test_nor_do_those_of_a_burst_or_of_two_pools(failing):
    pools = (pool(name, labels=(name,)) for name in "abc")
    world = World(*pools, providers=[ProviderSpec("box", max_machines=4, horizon=720)])
    world.faults[CreateMachine] = lambda c: c.machine.pool != "b" and fault("outcome_unknown")
    for label in failing:
        world.add_jobs(labels=(label,))
    world.wait(100)
    (job,) = world.queue(labels=("b",))
    world.wait(world.boot + 1)
    assert job.state is JobState.RUNNING


def test_nor_do_the_retries_that_follow_as_each_is_settled():
    pools = (pool(name, labels=(name,)) for name in "abc")
    world = World(*pools, providers=[ProviderSpec("box", max_machines=4, horizon=720)])
    world.faults[CreateMachine] = lambda c: c.machine.pool != "b" and fault("outcome_unknown")
    queue(world, "ac" * 4)
    for _ in range(100):
        world.wait(60)
        assert len(world.state.machines) < 4


@pytest.mark.parametrize("first", [{"min_idle": 1}, {"idle_time": 9000}])
def test_the_idle_machine_that_would_go_soonest_gives_way_first(first):
    pools = [
        pool(name, labels=[name], max_uses=0, **settings)
        for name, settings in (("kept", first), ("spare", {"idle_time": 600}), ("asking", {}))
    ]
    world = World(*pools, providers=[ProviderSpec("box", max_machines=2)])
    world.finish(*world.running(labels=["kept"]))
    world.wait(300)
    (job,) = world.running(labels=["spare"])
    world.finish(job)
    world.queue(labels=["asking"])
    assert world.deleted[-1] == world.machine_of(job)


def test_a_warm_runner_does_not_take_the_last_of_max_runners_only_to_give_it_up():
    """Pool b has a free slot, which is withheld until pool a gets room under their cap."""
    warm = pool("warm", labels=("w",), providers=("other",), min_idle=1, listening=True)
    pools = pool("a", labels=("a",)), pool("b", labels=("b",), slots=2, max_uses=0)
    world = World(
        *pools,
        providers=[ProviderSpec("box", max_machines=1)],
        forges=[ForgeSpec("main", max_runners=2)],
    )
    world.running(labels=("b",))
    queue(world, "ab")
    world.reconfigure(*pools, warm)
    world.wait(60)
    assert len([each for each in world.decisions if each.kind == "lease.waiting"]) == 1
