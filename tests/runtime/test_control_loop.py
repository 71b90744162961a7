"""The loop, in virtual time, around a core that only takes notes."""

import asyncio
import logging
from math import inf
from types import SimpleNamespace

import pytest

from hostler.core.engine import Step
from hostler.core.events import ClockStepped, Interrupted, Release, Renew
from hostler.core.model.records import Memo
from hostler.errors import LeaseNotFound, StateError
from hostler.runtime.clock import Clock
from hostler.runtime.control_loop import ControlLoop
from hostler.runtime.logs.logger import Logger
from hostler.util.redaction import Redactor

pytestmark = pytest.mark.looptime

EVENT, REFUSED, POISON = Renew("p", "news"), Release("p", "unknown"), Release("p", "poison")


class Bench:
    def __init__(self, stopped_at=None):
        self.queries = SimpleNamespace(runners={})
        self.trace, self.plans, self.fresh = [], [], []
        self.wake_at, self.disk_full, self.skew = inf, False, 0.0
        loop = asyncio.get_running_loop()
        origin = loop.time()
        self.clock = Clock(stopped_at, lambda: 1000 + loop.time() - origin + self.skew)
        self.control_loop = ControlLoop(self, self.clock, self.commit, self.act, Logger(Redactor()))
        self.task = asyncio.create_task(self.control_loop.run())

    def handle(self, event, now):
        if event is REFUSED:
            raise LeaseNotFound("no such key")
        if event is POISON:
            raise KeyError("a bug")
        self.fresh.append(event)

    def plan(self, now):
        self.plans.append(now)
        events, self.fresh = self.fresh, []
        wake_at = self.wake_at if self.wake_at > now else inf
        return Step(now, [Memo("m", 1)] if events else [], [], events, wake_at)

    async def commit(self, batch):
        await asyncio.sleep(0.01)
        if self.disk_full:
            raise StateError("the disk is full")
        self.trace.append("commit")

    def act(self, step, reaction):
        self.trace += step.actions


@pytest.fixture
async def start():
    benches = []
    yield lambda **options: benches.append(Bench(**options)) or benches[-1]
    for bench in benches:
        bench.task.cancel()


async def test_waiting_events_share_one_commit_which_comes_before_their_actions(start):
    bench = start()
    bench.control_loop.post(EVENT)
    bench.control_loop.post(EVENT)
    await bench.control_loop.submit(EVENT)
    assert bench.trace == ["commit", EVENT, EVENT, EVENT]


async def test_a_refusal_reaches_its_own_caller_and_no_other(start):
    submit = start().control_loop.submit
    refused, taken = await asyncio.gather(submit(REFUSED), submit(EVENT), return_exceptions=True)
    assert isinstance(refused, LeaseNotFound)
    assert taken is None


async def test_an_idle_loop_wakes_only_when_the_core_asked(start):
    bench = start()
    bench.wake_at = 1500
    await asyncio.sleep(86400)
    assert bench.plans == [1000, pytest.approx(1500, abs=0.01)]
    assert bench.trace == []


async def test_the_time_is_committed_each_minute_while_a_runner_lives(start):
    bench = start()
    bench.queries.runners["r"] = object()
    await asyncio.sleep(150)
    assert bench.trace == ["commit"] * 3
    bench.queries.runners.clear()
    await asyncio.sleep(3600)
    assert bench.trace == ["commit"] * 3


async def test_a_failed_commit_holds_back_actions_says_so_once_and_recovers(start, caplog):
    caplog.set_level(logging.INFO)
    bench = start()
    bench.disk_full = True
    submitted = asyncio.create_task(bench.control_loop.submit(EVENT))
    await asyncio.sleep(600)
    assert (bench.trace, submitted.done()) == ([], False)
    assert bench.control_loop.stalled == "the disk is full"
    bench.disk_full = False
    await submitted
    assert (bench.trace, bench.control_loop.stalled) == (["commit", EVENT], "")
    assert [record.kind for record in caplog.records] == ["state.stalled", "state.recovered"]


async def test_a_cancelled_callers_event_still_takes_effect(start):
    bench = start()
    submitted = asyncio.create_task(bench.control_loop.submit(EVENT))
    await asyncio.sleep(0)
    submitted.cancel()
    await asyncio.sleep(1)
    assert bench.trace == ["commit", EVENT]
    assert not bench.task.done()


async def test_a_bug_in_the_core_commits_nothing_and_leaves_no_caller_hanging(start):
    bench = start()
    callers = [bench.control_loop.submit(event) for event in (EVENT, POISON, EVENT)]
    answers = await asyncio.gather(*callers, return_exceptions=True)
    assert [type(answer) for answer in answers] == [StateError] * 3
    assert isinstance(bench.task.exception(), KeyError)
    assert bench.trace == []
    with pytest.raises(StateError):
        await bench.control_loop.submit(EVENT)


@pytest.mark.parametrize("skew", [-3600, 3600])
async def test_a_stepped_wall_clock_is_reported_once_and_does_not_move_ours(start, skew):
    bench = start()
    bench.skew = skew
    await bench.control_loop.submit(EVENT)
    await bench.control_loop.submit(EVENT)
    assert bench.trace == ["commit", ClockStepped(pytest.approx(skew)), EVENT, "commit", EVENT]
    assert bench.clock.now() == pytest.approx(1000, abs=1)


async def test_the_clock_never_goes_back_across_a_restart(start):
    bench = start(stopped_at=5000)
    await asyncio.sleep(1)
    assert bench.plans == [5000]
    assert bench.trace == ["commit", ClockStepped(pytest.approx(-4000))]


async def test_the_core_is_told_when_a_stall_has_made_it_late(start):
    bench = start()
    bench.wake_at, bench.disk_full = 1005, True
    bench.control_loop.post(EVENT)
    await asyncio.sleep(20)
    bench.disk_full = False
    await asyncio.sleep(20)
    assert bench.trace == ["commit", EVENT, "commit", Interrupted()]
