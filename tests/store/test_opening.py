import os
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from hostler.errors import StateError
from hostler.store import Store, read_secret
from tests.store.support import batch, machine, open_store, query, runner, sql
from tests.support import ROOT


def refused_untouched(path, message):
    before = path.read_bytes()
    with pytest.raises(StateError, match=message):
        Store.open(str(path))
    assert path.read_bytes() == before


def test_a_second_store_in_one_process_is_refused_under_any_name(store, path):
    (link := path.with_name("link.db")).symlink_to(path)
    with pytest.raises(StateError, match="in use by this same process"):
        Store.open(str(link))


@pytest.mark.parametrize(
    "make", [lambda p: p.write_text("notes"), lambda p: sql(p, "CREATE TABLE t(a)")]
)
def test_a_foreign_file_is_refused_untouched(path, make):
    make(path)
    path.chmod(0o644)
    refused_untouched(path, "is not hostler's state")
    assert (list(path.parent.iterdir()), path.stat().st_mode & 0o777) == ([path], 0o644)


def test_a_newer_state_is_refused_untouched(store, path):
    store.close()
    sql(path, "UPDATE alembic_version SET version_num = '999'")
    refused_untouched(path, "from a newer hostler")


def test_a_newer_state_in_postgresql_is_refused_untouched(store, url):
    store.close()
    sql(url, "UPDATE alembic_version SET version_num = '999'")
    before = query(url, "SELECT xmin::text, * FROM leader")
    with pytest.raises(StateError, match="from a newer hostler"):
        open_store(url)
    assert query(url, "SELECT xmin::text, * FROM leader") == before


@pytest.mark.parametrize(
    "harm", [lambda data: data[:9000], lambda data: data[:-8192] + b"\xff" * 8192]
)
def test_a_corrupt_state_is_refused_untouched(store, path, harm):
    store.close()
    path.write_bytes(harm(path.read_bytes()))
    refused_untouched(path, "is damaged")


def test_a_record_that_cannot_be_read_is_named(store, location):
    store.commit(batch(1.0, machine()))
    sql(location, "UPDATE machines SET data = '{}'")
    with pytest.raises(StateError, match="machine 'm1' cannot be read"):
        store.load()


@pytest.mark.parametrize(("key", "cause"), [(None, "missing"), ("00" * 32, "not the key of")])
def test_a_lost_key_is_refused_until_the_credentials_are_given_up(store, reopen, path, key, cause):
    store.commit(batch(1.0, runner()))
    store.close()
    (key_file := Path(f"{path}-key")).unlink()
    if key:
        key_file.write_text(key)
    refused_untouched(path, f"is {cause}.*UPDATE runners SET sealed = NULL")
    sql(path, "UPDATE runners SET sealed = NULL")
    assert reopen().load()[0][0].credentials == {}


def test_a_location_that_cannot_be_used_says_why(tmp_path):
    (tmp_path / "file").touch()
    for location, cause in {
        "mysql://me:hunter2@db/x": "^state: must be the path of an SQLite file[^2]+$",
        str(tmp_path): "is not a file",
        str(tmp_path / "file/x.db"): "cannot open",
    }.items():
        with pytest.raises(StateError, match=cause):
            Store.open(location)


def test_a_path_may_have_any_characters_and_missing_directories(tmp_path):
    path = tmp_path / "new dir" / "a?b#c%20é.db"
    with closing(Store.open(str(path))) as store:
        assert store.history.decisions() == []
    assert path.stat().st_size > 0


def test_reading_the_secret_makes_nothing(path):
    with pytest.raises(StateError, match="hostler run"):
        read_secret(str(path))
    assert list(path.parent.iterdir()) == []


@contextmanager
def holder(path, then=""):
    """A process that commits a machine, and lives until it is killed or its input is closed."""
    program = (
        "import os, sys\nfrom hostler.store import Store\nfrom tests.store.support import *\n"
        f"store = Store.open(sys.argv[1])\nstore.commit(batch(1.0, machine()))\n{then}\n"
        "os.write(1, str('alembic' in sys.modules).encode() + b'\\n')\nsys.stdin.read()"
    )
    command, pipe = [sys.executable, "-c", program, str(path)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=ROOT, text=True) as process:
        assert process.stdout.readline() == "False\n", "a new state needs no Alembic"
        yield process


@pytest.mark.slow
def test_a_second_process_is_refused_and_told_who_holds_the_state(path):
    with holder(path) as first:
        refused_untouched(path, rf"another hostler \(pid {first.pid} on {os.uname().nodename}")
        assert len(read_secret(str(path))) == 32


@pytest.mark.slow
def test_after_kill_9_the_commit_is_there_and_a_surviving_child_holds_no_lock(path, reopen):
    with holder(path, then="if os.fork() == 0: sys.stdin.read(); os._exit(0)") as first:
        first.kill()
        first.wait()
        assert [record.id for record in reopen().load()[0]] == ["m1"]


@pytest.mark.slow
def test_a_first_start_that_was_killed_is_no_obstacle(path, reopen):
    program = (
        "import os, sys\nfrom hostler.store import Store, versions\n"
        "versions.secrets.choice = lambda _: os._exit(9)\nStore.open(sys.argv[1])"
    )
    assert subprocess.call([sys.executable, "-c", program, str(path)]) == 9
    assert reopen().load() == ([], None)
