"""The tally beside the real core, in virtual time."""

import json

import pytest
from pytest import approx

from hostler.core import events as e
from hostler.server.dashboard import past
from hostler.server.dashboard.series import RANGES, Series
from hostler.server.dashboard.tally import Tally
from tests.core.world import World, pool


class Watched(World):
    tally = None

    def __init__(self, *arguments, **settings):
        self.notes, self.charts = {}, past.Charts()
        super().__init__(*arguments, **settings)

    def step(self, *events):
        if self.tally is None or self.watching is not self.core:
            self.watching, plan = self.core, self.core.plan
            self.tally = Tally(self.core.queries, Series(self.notes.values()), self.now)

            def recorded(now):
                step = plan(now)
                self.tally.advance(now)
                self.tally.observe(step.records, now)
                self.tally.sample()
                return step

            self.core.plan = recorded
        return super().step(*events)

    def restart(self, after):
        self.tally.advance(self.now)
        self.notes |= json.loads(json.dumps(dict(self.tally.series.unsaved())))
        super().restart(after)

    def past(self, span="1h", of=""):
        self.tally.advance(self.now)
        return self.charts.figures(span, *self.tally.series.window(span), of)


def test_a_callers_wait_is_counted():
    world = Watched(pool())
    world.tell(e.Acquire("small", "key", ttl=3600))
    world.wait(120)
    waits = world.past()["waits"]
    assert (waits["count"], waits["p50"]) == (1, approx(20, rel=0.04))


def test_wait_percentiles_are_within_four_percent_and_a_job_counts_once():
    world = Watched(pool(max_machines=9))
    jobs = world.queue(10)
    world.wait(300)
    world.finish(*jobs[:9])
    world.drain()
    waits = world.past()["waits"]
    assert waits["count"] == sum(column["count"] for column in waits["columns"]) == 10
    assert [waits[p] for p in ("p50", "p90", "p99")] == approx([20, 20, 320], rel=0.04)
    assert (waits["parts"]["booting"], waits["parts"]["room"]) == approx((200, 300), abs=0.1)


def test_a_job_that_fits_two_pools_is_queued_once_and_so_is_one_that_fits_none():
    world = Watched(pool(max_machines=1), pool("twin", max_machines=0, min_idle=2))
    world.queue(3)
    world.queue(labels=["gpu"])
    world.wait(100)
    levels = {of: world.past("5m", of)["levels"] for of in ("", "small", "twin")}
    assert {of: found["queued"][-2] for of, found in levels.items()} == {
        "": 3,
        "small": 2,
        "twin": 2,
    }
    assert (levels[""]["busy"][-2], levels[""]["warm"][-2], levels[""]["starting"][-45]) == (
        1,
        2,
        1,
    )


def test_the_queue_follows_cancelled_jobs_a_restart_and_a_count():
    world = Watched(pool(max_machines=0))

    def queued():
        world.wait(10)
        return world.past("5m")["levels"]["queued"][-2]

    world.cancel(world.queue(3)[0])
    assert queued() == 2
    world.restart(after=1)
    assert queued() == 2
    for count in (5, 1):
        world.tell(e.DemandCounted("main", {frozenset({"linux"}): count}))
        assert queued() == 2 + count


def test_a_restart_leaves_a_gap_in_the_chart_and_counts_no_wait_twice():
    world = Watched(pool())
    (job,) = world.queue()
    world.wait(120)
    world.restart(after=600)
    world.wait(100)
    world.finish(job)
    figures = world.past()
    busy = figures["levels"]["busy"][-42:-1]
    assert busy == [0] + [1] * 5 + [None] * 30 + [1] * 5
    assert figures["waits"]["count"] == 1


@pytest.mark.slow
def test_the_series_stays_bounded_however_long_it_runs():
    series, notes = Series(), {}
    for day in range(90):
        series.count(day * 86400.0, {("seen", ""): 1.0}, {})
        notes |= series.unsaved()
    assert len(notes) == sum(span.buckets for span in RANGES.values())


def test_settled_columns_are_summed_once_and_the_figures_stay_true(monkeypatch):
    series, charts, summed = Series(), past.Charts(), []
    real = past._sum
    monkeypatch.setattr(past, "_sum", lambda *given: summed.append(1) or real(*given))
    rates = {("seen", ""): 1.0, ("busy", "a"): 1.0, ("busy", "b"): 2.0}
    for end in range(0, 4000, 97):
        for later, of in ((0, "a"), (0, ""), (1, "")):
            series.count(end + later, rates, {("waits", "a", str(end % 50)): 1})
            window = series.window("1h")
            assert charts.figures("1h", *window, of) == past.Charts().figures("1h", *window, of)
    summed.clear()
    charts.figures("1h", *window, "")
    assert len(summed) == 2  # the last column, and the total
