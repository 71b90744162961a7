"""What pools advertise to a forge that assigns no more jobs than it is told."""

import pytest

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.reports import JobState
from hostler.core.scaling import advertising as module
from hostler.core.spec import ForgeSpec, ProviderSpec, Source
from tests.core.world import World, fault, pool


def advertising(*pools, cap=None, max_runners=None):
    forge = ForgeSpec("main", advertises=True, max_runners=max_runners)
    return World(*pools, forges=[forge], providers=[ProviderSpec("box", max_machines=cap)])


def told(world, forge="main"):
    return {ad.pool: ad.capacity for ad in world.did(a.Advertise) if ad.forge == forge}


def test_a_forge_that_does_not_ask_is_told_nothing():
    world = World()
    world.running()
    assert not world.did(a.Advertise)


def test_it_is_told_at_a_start_and_a_reload_and_otherwise_only_of_changes():
    small = pool(max_machines=3, slots=2, max_uses=0)
    world = advertising(small)
    world.finish(*world.running(5))
    world.reconfigure(small)
    world.restart()
    assert [ad.capacity for ad in world.did(a.Advertise)] == [6, 6, 6]


@pytest.mark.parametrize("mode", ["paused", "draining"])
def test_a_pool_that_starts_nothing_advertises_its_running_jobs_alone(mode):
    world = advertising(pool(max_machines=4, min_idle=1, listening=True))
    (job,) = world.running()
    world.tell(e.SetPoolMode("small", mode))
    assert told(world) == {"small": 1}
    world.finish(job)
    assert told(world) == {"small": 0}
    world.wait(60)
    world.tell(e.SetPoolMode("small", "active"))
    assert told(world) == {"small": 4}


def test_a_spent_budget_leaves_what_exists_until_midnight():
    world = advertising(pool(providers=(Source("box", price=1.0),), daily_budget=1.0))
    (job,) = world.running()
    world.wait(3600)
    assert told(world) == {"small": 1}
    world.finish(job)
    assert told(world) == {"small": 0}
    world.wait(86400 - world.now % 86400 + 1)
    assert told(world) == {"small": 10}


def test_slots_of_callers_and_of_other_forges_are_not_advertised():
    world = advertising(pool(max_machines=5, forges=("main", "other")))
    world.running(2, forge="other")
    world.tell(e.Reserve("small", "key", 600))
    assert told(world) == {"small": 2}


@pytest.mark.parametrize("failing", [a.CreateMachine, a.RegisterRunner])
def test_a_pool_that_backs_off_advertises_nothing_and_then_one_job_to_probe_with(failing):
    world = advertising(pool())
    world.faults[failing] = fault("misconfigured")
    (job,) = world.queue()
    while len(world.did(failing)) < 4:
        world.wait(1)
    world.cancel(job)
    assert told(world) == {"small": 0}
    world.wait(300)
    assert told(world) == {"small": 1}
    world.faults.clear()
    world.running()
    assert told(world) == {"small": 10}


SHARED = pytest.mark.parametrize("limit", ["cap", "max_runners"])


@SHARED
def test_a_shared_limit_is_advertised_once_and_one_pool_can_fill_it(limit):
    world = advertising(pool("one", ("a",)), pool("two", ("b",)), **{limit: 6})
    assert told(world) == {"one": 3, "two": 3}
    jobs = []
    for _ in range(30):
        assert sum(told(world).values()) == 6
        if room := told(world)["one"] - len(jobs):
            jobs += world.queue(room, labels=("a",))
        world.wait(10)
    assert [job.state for job in jobs] == [JobState.RUNNING] * 6


@SHARED
def test_too_little_capacity_goes_round_the_pools(limit):
    world = advertising(*(pool(name, (name,)) for name in "abc"), **{limit: 1})
    turns = []
    for _ in range(6):
        (holder,) = (name for name, capacity in told(world).items() if capacity)
        turns.append(holder)
        world.wait(60)
    assert turns == list("abcabc")


@SHARED
def test_a_pool_that_has_had_the_only_slot_does_not_get_it_next(limit):
    world = advertising(pool("one", ("a",)), pool("two", ("b",)), **{limit: 1})
    world.finish(*world.running(labels=("a",)))
    assert told(world) == {"one": 0, "two": 1}


def test_two_forges_share_a_pool():
    forges = [ForgeSpec(name, advertises=True) for name in ("main", "other")]
    world = World(pool(max_machines=4, forges=("main", "other")), forges=forges)
    assert told(world) == told(world, "other") == {"small": 2}


@pytest.mark.parametrize("listening", [True, False])
def test_warm_capacity_at_a_providers_cap_does_not_shut_another_pool_out(listening):
    warm = pool("warm", ("a",), forges=("other",), min_idle=2, listening=listening)
    world = advertising(warm, pool("cold", ("b",)), cap=2)
    world.wait(60)
    assert told(world) == {"cold": 1}
    (job,) = world.queue(labels=("b",))
    while job.state is not JobState.RUNNING:
        assert told(world)["cold"] >= 1
        world.wait(5)


def test_nor_do_warm_runners_at_max_runners():
    warm = pool("warm", ("a",), min_idle=2, listening=True)
    world = advertising(warm, pool("cold", ("b",)), max_runners=2)
    world.wait(60)
    assert told(world) == {"warm": 2, "cold": 1}
    (job,) = world.queue(labels=("b",))
    world.wait(600)
    assert job.state is JobState.RUNNING


def test_a_change_in_one_pool_recounts_no_unrelated_pool(monkeypatch):
    world = advertising(*(pool(f"p{n}", (f"l{n}",)) for n in range(20)))
    reviewed, review = set(), module.review

    def spy(state, group):
        reviewed.update(advert.pool.spec.name for advert in group.adverts)
        review(state, group)

    monkeypatch.setattr(module, "review", spy)
    world.running(labels=("l3",))
    assert reviewed == {"p3"}
