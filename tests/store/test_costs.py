"""The daily sums of cost. A machine costs 3600 an hour, so its cost is its seconds."""

import json
import time
from contextlib import closing
from dataclasses import replace
from datetime import date

import pytest

from hostler.core.engine import Step
from hostler.core.model.reasons import Reason
from hostler.core.model.records import Cleanup, Decision, MachineState, RunnerState
from hostler.core.reports import JobState
from hostler.costs.question import Question
from hostler.costs.report import report
from hostler.store import Batch, History, Store, copying, costs
from tests.store.support import KEY, job, machine, query, runner, sql
from tests.store.test_migrations import old_state

__all__ = ["old_state"]
DAY = 86400.0


def served(store, number=0, at=100.0, repo="acme/app"):
    """Store a machine that booted for 2 s, ran a job for 5 and idled for 3."""
    made = machine(f"m{number}", MachineState.GONE)
    made = replace(made, price=3600.0, confirmed_at=at, ready_at=at + 2, since=at + 10)
    used = runner(machine=made.id, cleanup=Cleanup.DONE, working_at=at + 3)
    used = replace(used, id=f"r{number}", state=RunnerState.FINISHED, created_at=at, since=at + 9)
    done = job(at, JobState.DONE, live=False, runner=used.id, repo=repo, ran=(at + 3, at + 8))
    note = Decision(at, "k", Reason.OTHER(text="began"))
    store.commit(batch := Batch.of(Step(at + 10, [made, used, done], [note], [], 0.0)))
    return batch


def rows(history, now=DAY, first=date.min):
    question = Question(first, date.max)
    made = report(question, history.costs(question, now), {})
    return {row.name: (row.jobs, row.cost) for row in made.rows}


def times(count):
    return {"acme/app": (count, 5 * count), "(booting)": (0, 2 * count), "(idle)": (0, 3 * count)}


def prune(store, before):
    while store.history.prune(before):
        pass


def test_a_record_counts_once_before_and_after_it_is_summed_saved_again_and_pruned(
    store, location, monkeypatch
):
    monkeypatch.setattr(costs, "AT_A_TIME", 2)
    batches = [served(store, number, 100.0 + number) for number in range(5)]
    assert rows(store.history) == times(5)
    assert store.history.count_costs(DAY) == 4
    for batch in batches:
        store.commit(batch)
    assert rows(store.history) == times(5)
    prune(store, DAY)
    assert query(location, "SELECT id FROM runners UNION SELECT id FROM jobs") == []
    assert rows(store.history) == times(5)
    assert store.history.costs(Question(date.min, date.max), DAY).recorded_from == 100.0


def test_a_short_history_spares_the_machine_and_the_job_of_a_runner_that_is_not_summed_yet(
    store, location
):
    served(store, at=(now := time.time()) - 100)
    sql(location, "UPDATE jobs SET runner = NULL")  # as after an upgrade
    for table, fields in (("machines", {"ready_at": now - 90}), ("runners", {"job": "main/7"})):
        ((data,),) = query(location, f"SELECT data FROM {table}")
        sql(location, f"UPDATE {table} SET data = '{json.dumps(json.loads(data) | fields)}'")
    before = rows(store.history, now)
    prune(store, now)
    assert rows(store.history, now) == before
    assert (before["acme/app"], before["(idle)"]) == ((1, 5), (0, 0))
    store.history.count_costs(now + DAY)
    prune(store, now)
    assert query(location, "SELECT id FROM machines UNION SELECT id FROM jobs") == []


def test_sums_are_kept_for_two_years_whatever_the_history_is(store):
    for number, day in enumerate((0, 400, 801)):
        served(store, number, day * DAY + 100)
        prune(store, (day + 1) * DAY)
        assert rows(store.history, (day + 1) * DAY) == times(min(number + 1, 2))


def test_names_that_a_column_cannot_hold_are_summed_and_stay_apart(store):
    for number, name in enumerate(("a\0b", "\ud800", "x" * 9000 + "1", "x" * 9000 + "2")):
        served(store, number, 100.0 + number, name)
    before = rows(store.history)
    prune(store, DAY)
    assert rows(store.history) == before and len(before) == 6


def test_a_damaged_record_holds_up_neither_the_report_nor_pruning(store, location):
    for number in range(2):
        served(store, number, 100.0 + number)
    sql(location, "UPDATE runners SET data = '{' WHERE id = 'r0'")
    prune(store, DAY)
    assert rows(store.history)["acme/app"] == (1, 5)


def test_sums_travel_in_a_backup(store, location, tmp_path):
    served(store)
    prune(store, DAY)
    copying.back_up(location, None, tmp_path / "copy.db")
    assert rows(History.read_only(str(tmp_path / "copy.db"))) == times(1)


@pytest.mark.slow
def test_sums_travel_in_a_move(location, url, path):
    with closing(Store.open(location, KEY)) as store:
        served(store)
        prune(store, DAY)
    copying.move(path, url, KEY)
    assert rows(History.read_only(url)) == times(1)


def test_a_version_1_state_gives_what_its_history_holds_before_and_after_the_upgrade(
    old_state, location, reopen
):
    ended = {
        "machines": {"state": "gone", "price": 3600, "landed_at": 1, "ready_at": 3, "since": 11},
        "runners": {"state": "finished", "machine": "m1", "job": "main/7", "working_at": 4}
        | {"since": 9, "cleanup": "done"},
        "jobs": {"state": "done", "repo": "acme/app", "live": False},
    }
    for table, fields in ended.items():
        ((data,),) = query(location, f"SELECT data FROM {table}")
        data = json.dumps(json.loads(data) | fields)
        sql(location, f"UPDATE {table} SET live = false, data = '{data}'")
    assert rows(History.read_only(location)) == times(1)
    prune(store := reopen(), DAY)
    assert rows(store.history) == times(1)
