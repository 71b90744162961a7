import os
from contextlib import closing
from dataclasses import replace

import pytest

from hostler.errors import Refused, StateError
from hostler.store import Store, copying
from hostler.store.files import StateFiles
from hostler.store.keys import Key
from hostler.store.opening import key_of
from hostler.store.restoring import restore
from tests.store.support import batch, machine, one_of_each
from tests.store.test_copying import contents, fill


@pytest.fixture
def backup(tmp_path_factory):
    return tmp_path_factory.mktemp("backups") / "state.db"


def contents_at(location, key=None):
    with closing(Store.open(str(location), key)) as store:
        return contents(store)


def test_a_restore_keeps_the_backup_and_the_old_state_whole(store, path, backup):
    before = fill(store)
    copying.back_up(str(path), None, backup)
    store.commit(batch(6.0, machine("later")))
    later, saved = contents(store), backup.read_bytes()
    with pytest.raises(StateError, match="in use"):
        restore(backup, str(path), None, None, False)
    store.close()
    if os.geteuid() == 0:
        os.chown(path, 12345, 12345)
    owner = path.stat().st_uid
    _, old = restore(backup, str(path), None, None, False)
    assert {each.stat().st_uid for each in (path, StateFiles.at(path).key)} == {owner}
    assert (contents_at(path), contents_at(old), backup.read_bytes()) == (before, later, saved)
    assert restore(backup, str(path), None, None, False)[1] != old


@pytest.mark.parametrize("fault", ["no key", "wrong key", "cut short", "not a state", "missing"])
def test_a_backup_that_would_not_open_changes_nothing(store, path, backup, tmp_path, fault):
    with closing(Store.open(str(tmp_path / "other.db"))) as other:
        fill(other)
    copying.back_up(str(tmp_path / "other.db"), None, backup, with_key=fault == "cut short")
    before, data = fill(store), backup.read_bytes()
    store.close()
    backup.write_bytes({"cut short": data[:9000], "not a state": b"text"}.get(fault, data))
    named = backup.with_name("typo.db") if fault == "missing" else backup
    with pytest.raises(StateError, match=named.name):
        restore(named, str(path), None, Key.new() if fault == "wrong key" else None, False)
    assert contents_at(path) == before and not list(tmp_path.glob("*replaced*"))


def test_a_damaged_state_is_replaced_and_a_new_host_needs_only_the_pair(store, path, backup):
    before = fill(store)
    copying.back_up(str(path), None, backup, with_key=True)
    store.close()
    path.write_bytes(b"\0" * 5000)
    for place in (path, path.parent / "new/host.db"):
        restore(backup, str(place), None, None, False)
        assert contents_at(place) == before


def test_work_that_the_backup_does_not_know_stops_a_restore_unless_forced(store, path, backup):
    before = fill(store)
    copying.back_up(str(path), None, backup)
    store.commit(batch(6.0, replace(one_of_each()[1], id="l2")))
    store.close()
    with pytest.raises(Refused, match="present work of m1"):
        restore(backup, str(path), None, None, False)
    restore(backup, str(path), None, None, True)
    assert contents_at(path) == before


@pytest.mark.slow
def test_a_backup_goes_into_an_empty_postgresql_and_no_other(store, path, backup, url):
    before, key = fill(store), key_of(str(path))
    copying.back_up(str(path), None, backup)
    restore(backup, url, key, None, False)
    with pytest.raises(StateError, match="has a state already"):
        restore(backup, url, key, None, False)
    assert contents_at(url, key) == before and list(backup.parent.iterdir()) == [backup]


def test_a_configured_key_that_lies_beside_the_state_stays_there(store, path, backup):
    before, key = fill(store), key_of(str(path))
    copying.back_up(str(path), None, backup)
    store.close()
    _, old = restore(backup, str(path), key, None, False)
    assert Key.from_file(StateFiles.at(path).key).check == key.check
    assert contents_at(path, key) == contents_at(old) == before


def test_a_state_that_is_running_is_no_backup(store, path, backup):
    before = fill(store)
    with pytest.raises(StateError, match="in use"):
        restore(path, str(backup), None, None, False)
    store.close()
    restore(path, str(backup), None, None, False)
    assert contents_at(backup) == before
