from contextlib import closing

import pytest

from hostler.core.model.reasons import Reason
from hostler.core.model.records import Decision, MachineState
from hostler.errors import StateError
from hostler.store import Store, copying
from hostler.store.keys import Key
from hostler.store.opening import key_of
from tests.store.support import KEY, batch, durable, key_for, machine, one_of_each, query, sql


def fill(store):
    said = [Decision(float(n), "k", Reason.OTHER(text=f"#{n}"), machine="m1") for n in range(3)]
    store.commit(batch(5.0, *one_of_each(), machine("old", MachineState.GONE), decisions=said))
    return contents(store)


def contents(store):
    records, stopped_at = store.load()
    past = store.history.decisions(), durable(store.history.ended("machine"))
    return store.installation_id, store.secret, durable(records), stopped_at, *past


def test_a_backup_beside_the_writer_is_a_whole_private_state(store, location, tmp_path):
    before, copy = fill(store), tmp_path / "copy.db"
    assert copying.back_up(location, key_for(location), copy, with_key=True)["machines"] == 2
    assert {file.stat().st_mode & 0o777 for file in tmp_path.glob("copy.db*")} == {0o600}
    store.commit(batch(6.0, machine("later")))
    with closing(Store.open(str(copy))) as restored:
        assert contents(restored) == before


def test_a_backup_is_of_one_instant(store, location, tmp_path, monkeypatch):
    before, make_tables = fill(store), copying.make_tables_of

    def with_a_commit_meanwhile(*arguments):
        store.commit(batch(6.0, machine("later")))
        return make_tables(*arguments)

    monkeypatch.setattr(copying, "make_tables_of", with_a_commit_meanwhile)
    copying.back_up(location, None, tmp_path / "copy.db")
    key = key_of(location, key_for(location))
    with closing(Store.open(str(tmp_path / "copy.db"), key)) as restored:
        assert contents(restored) == before


def test_a_backup_overwrites_nothing_and_leaves_nothing_when_it_fails(store, location, tmp_path):
    (taken := tmp_path / "copy.db").write_text("mine")
    with pytest.raises(StateError, match="exists already"):
        copying.back_up(location, None, taken)
    with pytest.raises(StateError, match="No such file"):
        copying.back_up(location, None, tmp_path / "absent/copy.db")
    sql(location, "DROP TABLE memos")
    with pytest.raises(StateError, match=r"cannot read .*memos"):
        copying.back_up(location, None, tmp_path / "other.db")
    assert (taken.read_text(), list(tmp_path.glob("other*"))) == ("mine", [])


@pytest.mark.slow
def test_a_moved_state_is_whole_goes_on_and_cannot_run_twice(store, path, url):
    before, key = fill(store), key_of(str(path))
    with pytest.raises(StateError, match="in use"):
        copying.move(path, url, key)
    store.close()
    with pytest.raises(StateError, match="not this state's key"):
        copying.move(path, url, Key.new())
    copying.move(path, url, key)
    assert key.text not in str(query(url, "SELECT * FROM leader"))
    with closing(Store.open(url, key)) as moved:
        assert contents(moved) == before
        moved.commit(batch(6.0, decisions=[Decision(6.0, "k", Reason.OTHER(text="new"))]))
        assert moved.history.decisions()[-1].message == "new"
    with pytest.raises(StateError, match="was moved to PostgreSQL"):
        Store.open(str(path))


@pytest.mark.slow
def test_a_move_onto_another_state_changes_neither(store, reopen, path, url):
    before = fill(store)
    store.close()
    Store.open(url, KEY).close()
    with pytest.raises(StateError, match="has a state already"):
        copying.move(path, url, key_of(str(path)))
    assert (contents(reopen()), query(url, "SELECT id FROM machines")) == (before, [])


def test_a_backup_with_the_wrong_key_is_refused(store, url, tmp_path):
    with pytest.raises(StateError, match="state_key is not the key of"):
        copying.back_up(url, Key.new(), tmp_path / "copy.db", with_key=True)
    assert list(tmp_path.glob("copy.db*")) == []
