import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from hostler.core.model.reasons import Reason
from hostler.core.model.records import Cleanup, Decision, MachineState, Memo
from hostler.core.reports import JobState
from hostler.errors import StateError
from hostler.store import read_secret
from tests.store.support import (
    CREDENTIALS,
    batch,
    durable,
    job,
    key_for,
    machine,
    one_of_each,
    query,
    runner,
    sql,
)


def test_a_new_state_is_empty_and_keeps_its_identity(store, reopen, location):
    assert store.load() == ([], None)
    assert len(store.installation_id) == 6
    assert read_secret(location, key_for(location)) == store.secret
    again = reopen()
    assert (again.installation_id, again.secret) == (store.installation_id, store.secret)


def test_live_records_and_the_time_survive_a_restart(store, reopen):
    store.commit(batch(5.0, *one_of_each(), machine("m2")))
    store.commit(batch(6.0, machine("m2", MachineState.GONE)))
    records, stopped_at = reopen().load()
    assert (durable(records), stopped_at) == (durable(one_of_each()), 6.0)


def test_a_batch_is_a_copy(store):
    memo = Memo("m", {"list": [1]})
    copy = batch(1.0, memo)
    memo.value["list"].append(2)
    store.commit(copy)
    assert store.load()[0][0].value == {"list": [1]}


def test_a_failed_commit_keeps_nothing_and_can_be_repeated(store, location):
    sql(location, "ALTER TABLE decisions RENAME TO away")
    step = batch(1.0, runner(), decisions=[Decision(1.0, "k", Reason.OTHER(text="m"))])
    with pytest.raises(StateError, match=r"cannot write .*decisions"):
        store.commit(step)
    assert store.load() == ([], None)
    sql(location, "ALTER TABLE away RENAME TO decisions")
    store.commit(step)
    assert store.load()[0][0].credentials == CREDENTIALS


def test_commits_are_synced_to_a_write_ahead_log(store, path):
    pragma = store._database._writer.exec_driver_sql
    assert (pragma("PRAGMA journal_mode").scalar(), pragma("PRAGMA synchronous").scalar()) == (
        "wal",
        2,
    )


def test_any_thread_may_commit_and_read(store):
    def work(n):
        store.commit(batch(1.0, machine(f"m{n}")))
        return store.history.record("machine", f"m{n}").id

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(8))) == [f"m{n}" for n in range(8)]


def test_a_closed_store_refuses_a_commit(store):
    store.close()
    with pytest.raises(StateError, match="is closed"):
        store.commit(batch(1.0))


def modes(directory):
    return {file.name: stat.S_IMODE(file.stat().st_mode) for file in directory.iterdir()}


def test_only_the_owner_can_read_any_file(reopen, path):
    private = {f"hostler.db{end}": 0o600 for end in ("", "-wal", "-shm", "-key", "-lock")}
    private["hostler.db-data"] = 0o700
    umask = os.umask(0)
    try:
        store = reopen()
        store.commit(batch(1.0, runner()))
        assert modes(path.parent) == private
        store.close()
        for file in path.parent.iterdir():
            file.chmod(file.stat().st_mode | 0o066)
        reopen().commit(batch(2.0, runner()))
        assert modes(path.parent) == private
    finally:
        os.umask(umask)


def test_no_file_holds_credentials_in_the_clear(store, path):
    store.commit(batch(1.0, runner()))
    stored = b"".join(file.read_bytes() for file in path.parent.iterdir() if file.is_file())
    assert b"took a job" in stored
    assert CREDENTIALS["token"].encode() not in stored
    assert store.secret not in stored


def test_credentials_go_when_the_runner_ends(store, location):
    store.commit(batch(1.0, runner()))
    store.commit(batch(2.0, runner(cleanup=Cleanup.DONE)))
    assert query(location, "SELECT sealed FROM runners") == [(None,)]


@pytest.mark.parametrize("created_at", [1.0, 9.0])
def test_a_job_may_come_back_to_life(store, created_at):
    store.commit(batch(2.0, job(state=JobState.DONE, live=False)))
    store.commit(batch(9.0, job(created_at, attempt=2)))
    assert [record.attempt for record in store.load()[0]] == [2]
    assert store.history.record("job", "main/7").attempt == 2


def test_a_jobs_new_life_ends_the_last_and_keeps_it_as_history(store):
    store.commit(batch(2.0, job(attempt=1)))
    store.commit(batch(9.0, job(9.0, attempt=2)))
    assert [record.attempt for record in store.load()[0]] == [2]
    assert [(record.attempt, record.live) for record in store.history.ended("job")] == [(1, False)]


def test_any_text_from_a_forge_can_be_stored(store):
    text = "'; DROP TABLE jobs; --\ud800\0:id"
    store.commit(
        batch(
            1.0,
            job(name=text, run=text),
            decisions=[Decision(1, "k", Reason.OTHER(text=text), job=text)],
        )
    )
    assert store.load()[0][0].name == text
    assert store.history.decisions(job=text)[0].message.startswith("'; DROP")


def test_a_job_is_found_by_a_url_of_any_length(store):
    page = "https://forge/" + os.urandom(4000).hex()
    store.commit(batch(1.0, job(url=page, run=page)))
    assert [found.url for found in store.history.jobs_under(page)] == [page]
    assert [found.run for found in store.history.records("job", "run", [page])] == [page]


def test_jobs_under_a_page_are_found_whatever_the_databases_language(store):
    store.commit(batch(1.0, job(url="https://forge/runs/1/jobs/0")))
    found = [len(store.history.jobs_under(f"https://forge/{p}")) for p in ("runs/1", "runs", "run")]
    assert found == [1, 1, 0]


def test_notes_are_replaced_and_never_loaded(store):
    store.history.keep_notes({"a/1": 1, "b%": 2}, 1.0)
    store.history.keep_notes({"a/1": [3]}, 2.0)
    assert (store.history.notes("a/"), store.load()[0]) == ([[3]], [])


def test_decisions_are_found_by_subject_in_order(store):
    made = [
        Decision(float(n), "k", Reason.OTHER(text=f"#{n}"), pool="small", machine=f"m{n % 2}")
        for n in range(6)
    ]
    store.commit(batch(6.0, decisions=made))
    history = store.history
    assert history.decisions() == made
    assert history.decisions(machine="m1") == made[1::2]
    assert history.decisions(pool="small", machine="m0", limit=2) == made[2::2]
    assert history.decisions(since=4) == made[4:]
    assert history.decisions(job="none") == []


def test_ended_records_are_found_by_pool_and_time(store):
    for n, pool in enumerate("aaba"):
        store.commit(batch(float(n), machine(f"m{n}", MachineState.GONE, pool), machine("live")))
    assert [m.id for m in store.history.ended("machine", pool="a", since=1)] == ["m1", "m3"]
    assert store.history.record("machine", "unknown") is None


def test_pruning_forgets_only_what_is_old_and_ended_in_bounded_batches(store):
    gone = [machine(f"old{n}", MachineState.GONE) for n in range(3)]
    old = [Decision(1.0, "k", Reason.OTHER(text="old"))] * 3
    store.commit(batch(1.0, machine("live"), job(live=False), *gone, decisions=old))
    new = [Decision(9.0, "k", Reason.OTHER(text="new"))]
    store.commit(batch(9.0, machine("new", MachineState.GONE), decisions=new))
    assert [store.history.prune(5.0, limit=4) for _ in range(3)] == [4, 3, 0]
    assert store.history.decisions() == new
    assert [m.id for m in store.history.ended("machine")] == ["new"]
    assert [m.id for m in store.load()[0]] == ["live"]
