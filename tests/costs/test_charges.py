"""The real core and store, in virtual time. A machine costs 36 an hour: 0.01 a second."""

from contextlib import closing
from dataclasses import replace
from datetime import date, timedelta

import pytest

from hostler.core import events as e
from hostler.core.actions import ReadRunner
from hostler.core.spec import ForgeSpec, ProviderSpec, Source
from hostler.costs.question import Question, date_of
from hostler.costs.report import report
from hostler.store import Batch, Store
from tests.core.truth import Job
from tests.core.world import START, World, pool

BOX = [Source("box", price=36.0)]
TODAY = date_of(START)  # it begins at 08:00


class Stored(World):
    def __init__(self, store, *arguments, **settings):
        self.store, self.steps = store, []
        super().__init__(*arguments, **settings)

    def stepped(self, step):
        self.steps.append(Batch.of(step))
        super().stepped(step)

    def rows(self, by="repo", first=TODAY, last=date.max):
        """Each row's jobs, seconds and cost, which must be the same once they are summed up."""
        records = tuple(record for step in self.steps for record in step.records)
        decisions = tuple(decision for step in self.steps for decision in step.decisions)
        self.store.commit(Batch(self.now, records, decisions))
        self.steps.clear()
        question, history = Question(first, last, by), self.store.history
        made = report(question, history.costs(question, self.now), {})
        while history.count_costs(self.now + 3600):
            pass
        assert report(question, history.costs(question, self.now), {}) == made
        self.total = made.total
        return {row.name: (row.jobs, row.seconds, row.cost) for row in made.rows}


@pytest.fixture
def stored(tmp_path):
    with closing(Store.open(str(tmp_path / "hostler.db"))) as store:
        yield lambda *arguments, **settings: Stored(store, *arguments, **settings)


@pytest.fixture(autouse=True)
def named_jobs(monkeypatch):
    """A job's label is its workflow, and its `ran` is what the forge shows once it is done."""
    plain = Job.report

    def named(job, *arguments):
        made = plain(job, *arguments)
        ran = getattr(job, "ran", None) if made.state == "done" else None
        return replace(made, repo="acme/app", workflow=min(job.labels), name="build", ran=ran)

    monkeypatch.setattr(Job, "report", named)


def test_cost_is_split_by_repository_workflow_and_pool_with_booting_and_idle_apart(stored):
    world = stored(pool(providers=BOX, min_idle=1), pool("big", ["big"], providers=BOX))
    world.wait(120)  # the warm machine boots for 20 s and idles for 100
    jobs = world.queue() + world.queue(labels=["big"])
    world.wait(60)  # one runs at once, one boots first, and a new warm one idles for 40
    running = world.rows()
    world.finish(*jobs)
    apart = {"(booting)": (0, 60, 0.6), "(idle)": (0, 140, 1.4)}
    assert world.rows() == running == {"acme/app": (2, 100, 1.0), **apart}
    assert world.rows("job") == {
        "acme/app / linux / build": (1, 60, 0.6),
        "acme/app / big / build": (1, 40, 0.4),
        **apart,
    }
    by_pool = world.rows("pool")
    assert (by_pool["big"], by_pool["(idle in small)"]) == ((1, 40, 0.4), (0, 140, 1.4))


def test_a_slot_pays_its_share_and_a_billing_period_is_paid_in_full(stored):
    shared = pool(providers=BOX, slots=4, max_uses=0, idle_time=0)
    world = stored(shared, providers=[ProviderSpec("box", billing_period=600)])
    world.tell(e.Acquire("small", "key", ttl=3600))
    world.wait(120)
    assert world.rows()["(leases)"] == (0, 100, 0.25)
    world.tell(e.Release("small", "key"))
    world.wait(900)
    assert not world.machines
    assert (world.rows()["(leases)"], world.total.cost) == ((0, 100, 0.25), 6.0)


def test_a_server_that_is_rebuilt_for_each_job_costs_its_hour_once(stored):
    hourly = ProviderSpec("box", billing_period=3600, can_rebuild=True)
    world = stored(pool(providers=BOX), providers=[hourly])
    for _ in range(3):
        world.finish(*world.running())
    world.wait(3600)
    assert len(world.created) == 4 and not world.machines
    assert (world.rows()["acme/app"][0], world.total.cost) == (3, 36.0)


def test_a_suspended_machine_costs_nothing_and_its_lease_pays_for_each_time_it_held_it(stored):
    world = stored(pool(providers=BOX), providers=[ProviderSpec("box", can_suspend=True)])
    world.tell(e.Acquire("small", "key", ttl=36000))
    world.wait(120)
    world.tell(e.Suspend("small", "key"))
    world.wait(1000)
    assert (world.rows()["(leases)"], world.total.cost) == ((0, 100, 1.0), 1.2)
    world.tell(e.Resume("small", "key"))
    world.wait(100)
    world.tell(e.Release("small", "key"))
    rows = world.rows()
    assert (rows["(idle)"], world.total.cost) == ((0, 0, 0), 2.2)


@pytest.mark.parametrize("skew", [0, 7200, -7200])
def test_a_job_that_ends_while_hostler_is_down_is_charged_what_the_forge_shows(stored, skew):
    world = stored(pool(providers=BOX))
    (job,) = world.queue()
    world.wait(26)
    job.state, job.ran = job.state.DONE, (START + 20 + skew, START + 30 + skew)
    job.conclusion = "success"
    world.restart(after=100)
    runner = world.runners[job.runner]
    runner.registered = False
    world.tell(*world.exit(runner))
    world.wait(600)
    assert world.rows() == {
        "acme/app": (1, 10, 0.1),
        "(booting)": (0, 20, 0.2),
        "(idle)": (0, 96, 0.96),
    }


def test_an_agentless_machines_job_is_no_part_of_its_boot_though_nothing_saw_it_start(stored):
    world = stored(pool(providers=BOX, calls_home=False), forges=[ForgeSpec("main", poll=100)])
    (job,) = world.queue()
    world.webhooks_only, world.unanswered = True, (ReadRunner,)
    world.wait(30)
    job.conclusion, job.ran = "success", (START + 20, START + 30)
    world.finish(job)
    world.wait(10)
    world.tell(e.JobsHinted("main", (job.report(),)))
    world.release_pending()
    world.wait(600)
    rows = world.rows()
    assert rows["acme/app"] == (1, 10, 0.1)
    (machine,) = world.store.history.ended("machine")
    assert rows["(booting)"][1] == round((machine.ready_at or machine.since) - START) - 10 >= 20


def test_a_lost_job_is_charged_no_longer_than_its_machine_lasted(stored):
    world = stored(pool(providers=BOX, min_idle=1, listening=True))
    world.wait(250)
    (job,) = world.running()
    job.ran = (START + 250, START + 5000)
    (runner,) = (each for each in world.state.runners.values() if each.job)
    world.power_off(runner.machine)
    world.wait(6000)
    assert runner.lost
    assert world.rows()["acme/app"][:2] == (1, round(runner.since - runner.working_at))


def test_time_is_split_at_midnight_and_a_job_counts_on_the_day_that_it_began(stored):
    world = stored(pool(providers=BOX))
    world.now += 16 * 3600 - 120
    (job,) = world.queue()
    world.wait(420)
    world.finish(job)
    world.wait(60)
    tomorrow = TODAY + timedelta(1)
    assert world.rows(last=TODAY)["acme/app"] == (1, 100, 1.0)
    assert world.rows(first=tomorrow, last=tomorrow)["acme/app"] == (0, 300, 3.0)
    assert world.rows(first=tomorrow + timedelta(1)) == {}
