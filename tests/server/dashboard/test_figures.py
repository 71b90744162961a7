"""The ledger beside the real core, in virtual time. A machine costs 36 an hour: 0.01 a second."""

import json
from dataclasses import replace

import pytest
from pytest import approx

from hostler.core import events as e
from hostler.core.spec import ProviderSpec, Source
from hostler.server.dashboard import past
from hostler.server.dashboard.ledger import Ledger
from hostler.server.dashboard.series import RANGES, Series
from tests.core.truth import Job
from tests.core.world import World, pool

BOX = [Source("box", price=36.0)]


class Watched(World):
    ledger = None

    def __init__(self, *arguments, **settings):
        self.notes, self.charts = {}, past.Charts()
        super().__init__(*arguments, **settings)

    def step(self, *events):
        if self.ledger is None or self.watching is not self.core:
            self.watching, plan = self.core, self.core.plan
            self.ledger = Ledger(self.core.queries, Series(self.notes.values()), self.now)

            def recorded(now):
                step = plan(now)
                self.ledger.advance(now)
                self.ledger.observe(step.records, now)
                self.ledger.sample()
                return step

            self.core.plan = recorded
        return super().step(*events)

    def restart(self, after):
        self.ledger.advance(self.now)
        self.notes |= json.loads(json.dumps(dict(self.ledger.series.unsaved())))
        super().restart(after)

    def past(self, span="1h", of=""):
        self.ledger.advance(self.now)
        return self.charts.figures(span, *self.ledger.series.window(span), of)


@pytest.fixture(autouse=True)
def named_jobs(monkeypatch):
    """A job's labels stand for where it comes from."""
    report = Job.report

    def named(job, *arguments):
        return replace(report(job, *arguments), repo="acme/app", workflow=min(job.labels))

    monkeypatch.setattr(Job, "report", named)


def costs(rows):
    return {row["name"]: approx(row["jobs"][1], abs=1e-4) for row in rows}


def test_cost_is_split_by_pool_repository_and_workflow_with_idle_apart():
    world = Watched(pool(providers=BOX, min_idle=1), pool("big", ["big"], providers=BOX))
    world.wait(120)  # the warm machine boots for 20 s and idles for 100
    jobs = world.queue() + world.queue(labels=["big"])
    world.wait(60)  # one runs at once, one boots first, and a new warm one idles for 40
    world.finish(*jobs)
    spent = world.past()["costs"]
    assert spent["total"] == {
        "jobs": approx([100, 1.0], abs=1e-4),
        "booting": approx([60, 0.6], abs=1e-4),
        "idle": approx([140, 1.4], abs=1e-4),
    }
    assert costs(spent["pools"]) == {"small": 0.6, "big": 0.4}
    assert costs(spent["repos"]) == {"acme/app": 1.0}
    assert costs(spent["workflows"]) == {"acme/app / linux": 0.6, "acme/app / big": 0.4}
    assert world.past(of="big")["costs"]["total"]["idle"] == approx([0, 0], abs=1e-4)


def test_a_slot_pays_its_share_and_a_billing_period_is_paid_in_full():
    shared = pool(providers=BOX, slots=4, max_uses=0, idle_time=0)
    world = Watched(shared, providers=[ProviderSpec("box", billing_period=600)])
    world.tell(e.Acquire("small", "key", ttl=3600))
    world.wait(120)
    world.tell(e.Release("small", "key"))
    world.wait(900)
    figures = world.past()
    assert not world.machines
    assert costs(figures["costs"]["repos"]) == {"(leases)": 0.25}
    assert sum(cost for _, cost in figures["costs"]["total"].values()) == approx(6.0, abs=1e-4)
    assert (figures["waits"]["count"], figures["waits"]["p50"]) == (1, approx(20, rel=0.04))


def test_a_server_that_is_rebuilt_for_each_job_costs_its_hour_once():
    hourly = ProviderSpec("box", billing_period=3600, can_rebuild=True)
    world = Watched(pool(providers=BOX), providers=[hourly])
    for _ in range(3):
        world.finish(*world.running())
    world.wait(3600)
    assert len(world.created) == 4 and not world.machines
    total = world.past("24h")["costs"]["total"]
    assert sum(cost for _, cost in total.values()) == approx(36.0, abs=1e-3)


def test_wait_percentiles_are_within_four_percent_and_a_job_counts_once():
    world = Watched(pool(providers=BOX, max_machines=9))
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


def test_a_restart_leaves_a_gap_in_the_chart_and_none_in_the_bill():
    world = Watched(pool(providers=BOX))
    (job,) = world.queue()
    world.wait(120)
    world.restart(after=600)
    world.wait(100)
    world.finish(job)
    figures = world.past()
    busy = figures["levels"]["busy"][-42:-1]
    assert busy == [0] + [1] * 5 + [None] * 30 + [1] * 5
    assert costs(figures["costs"]["workflows"]) == {"acme/app / linux": 8.0}
    assert figures["waits"]["count"] == 1
    assert costs(world.past("5m")["costs"]["repos"]) == {"acme/app": 2.98}


def test_the_series_stays_bounded_however_long_it_runs_and_whatever_jobs_are_called():
    series, notes = Series(), {}
    for day in range(90):
        named = {("workflow_seconds", "small", f"{day}/{n}", ""): n + 1.0 for n in range(3000)}
        series.count(day * 86400.0, {("seen", ""): 1.0}, named if day > 85 else {})
        notes |= series.unsaved()
    assert len(notes) == sum(span.buckets for span in RANGES.values())
    assert max(len(note["sums"]) for note in notes.values()) == 1001
    assert sorted(map(len, series.window("30d")[1]))[-4:] == [101, 101, 101, 1001]


def test_settled_columns_are_summed_once_and_the_figures_stay_true(monkeypatch):
    series, charts, summed = Series(), past.Charts(), []
    real = past._sum
    monkeypatch.setattr(past, "_sum", lambda *given: summed.append(1) or real(*given))
    rates = {("seen", ""): 1.0, ("machine_seconds", "a"): 1.0, ("machine_seconds", "b"): 2.0}
    for end in range(0, 4000, 97):
        for later, of in ((0, "a"), (0, ""), (1, "")):
            series.count(end + later, rates, {("waits", "a", str(end % 50)): 1})
            window = series.window("1h")
            assert charts.figures("1h", *window, of) == past.Charts().figures("1h", *window, of)
    summed.clear()
    charts.figures("1h", *window, "")
    assert len(summed) == 2  # the last column, and the total
