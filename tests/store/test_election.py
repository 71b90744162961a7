"""One leader to a state in a real PostgreSQL."""

import os
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from sqlalchemy import event

from hostler.core.model.reasons import Reason
from hostler.core.model.records import Decision
from hostler.errors import Deposed, StateError, StateUnavailable
from hostler.store import Store, election
from hostler.store.election import Election
from hostler.store.keys import Key
from tests.services.postgres import ENCODED
from tests.store.support import KEY, batch, machine, query, runner, sql

pytestmark = pytest.mark.slow

OTHER_KEY = Key.parse("22" * 32)
LONG_AGO = "UPDATE leader SET expires_at = '2000-01-01'"


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def stop_renewing(store, url):
    """As if it had been frozen for longer than the lock lives."""
    store.election._renew = lambda: None
    eventually(lambda: sql(url, LONG_AGO) or store.election.doubt)


def test_a_live_leader_keeps_the_lock_and_is_named(store, url):
    store.election.advertise("http://leader:1", "")
    with closing(Election(url, KEY)) as rival:
        rival.join()
        eventually(lambda: rival.try_acquire().url == "http://leader:1")
    with pytest.raises(StateError, match=r"in use by another hostler \(pid \d+ on "):
        Store.open(url, KEY)
    store.commit(batch(1.0, machine()))


def test_a_leader_that_was_overtaken_writes_nothing(store, url):
    stop_renewing(store, url)
    with closing(Store.open(url, KEY)) as successor:
        for write in (
            lambda: store.commit(
                batch(1.0, machine(), decisions=[Decision(1.0, "k", Reason.OTHER(text="m"))])
            ),
            lambda: store.history.keep_notes({"a": 1}, 1.0),
        ):
            with pytest.raises(Deposed):
                write()
        store.close()
        assert successor.load() == ([], None)
        assert successor.history.decisions() == successor.history.notes("") == []
        assert query(url, "SELECT expires_at IS NULL FROM leader") == [(False,)]


def test_a_leader_frozen_inside_a_commit_holds_up_no_successor(store, url):
    stop_renewing(store, url)
    fence, successors = store.election.fence, []

    def freeze_with_every_row_held(connection, counted):
        fence(connection, counted)
        successors.append(Store.open(url, KEY))

    store.election.fence = freeze_with_every_row_held
    with pytest.raises(StateUnavailable):
        store.commit(batch(1.0, machine()))
    with closing(successors[0]) as successor:
        assert successor.load() == ([], None)
        successor.commit(batch(2.0, machine()))


def test_a_commit_whose_answer_was_lost_counts_once(store, url):
    writing, step = (
        store._database.writing,
        batch(1.0, decisions=[Decision(1.0, "k", Reason.OTHER(text="m"))]),
    )

    @contextmanager
    def with_no_answer(doing, line="writer"):
        with writing(doing, line) as connection:
            yield connection
        if line == "writer":
            raise StateUnavailable("the connection is lost")

    store._database.writing = with_no_answer
    with pytest.raises(StateUnavailable):
        store.commit(step)
    del store._database.writing
    store.commit(step)
    store.commit(batch(2.0, machine()))
    assert len(store.history.decisions()) == len(store.load()[0]) == 1


def test_a_database_that_has_gone_back_in_time_deposes_its_leader(store, url):
    store.commit(batch(1.0, machine()))
    sql(url, "DELETE FROM machines; UPDATE leader SET commits = 0")
    with pytest.raises(Deposed):
        store.commit(batch(2.0, machine("m2")))


def test_a_leader_whose_own_work_hangs_lets_the_lock_go(store, url, monkeypatch):
    monkeypatch.setattr(election, "MAX_HANG", 0.0)
    store.election.heartbeat()
    eventually(lambda: store.election.doubt)
    Store.open(url, KEY).close()


def test_of_replicas_that_start_together_on_an_empty_database_one_leads(url, monkeypatch):
    monkeypatch.setattr(
        election, "LOCK_TTL", 60.0
    )  # or a winner that is paused is rightly succeeded
    replicas, holders = [Election(url, KEY) for _ in range(4)], []

    def start(replica):
        replica.join()
        holders.append(replica.try_acquire())

    threads = [threading.Thread(target=start, args=[replica]) for replica in replicas]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    for replica in replicas:
        replica.close()
    assert (len(holders), holders.count(None)) == (4, 1)
    assert len({replica.key.secret for replica in replicas}) == 1


def test_a_silent_database_raises_doubt_and_does_not_hold_up_closing(own_postgres):
    store, failures = Store.open(own_postgres.url(), KEY), []

    def commit():
        with pytest.raises(StateError) as failure:
            store.commit(batch(1.0, machine()))
        failures.append(failure)

    with own_postgres.frozen():
        (thread := threading.Thread(target=commit)).start()
        eventually(lambda: store.election.doubt)
        store.close()
        thread.join()
    assert failures


def test_a_lost_key_can_be_given_up_as_the_message_says(url):
    with closing(Store.open(url, KEY)) as store:
        store.commit(batch(1.0, runner()))
    with pytest.raises(StateError) as refusal:
        Store.open(url, OTHER_KEY)
    sql(url, str(refusal.value).partition("run: ")[2])
    with closing(Store.open(url, OTHER_KEY)) as store:
        assert store.load()[0][0].credentials == {}


def test_a_database_that_cannot_be_used_says_why_and_shows_no_password(postgres, url):
    sql(url, "CREATE TABLE invoices (a int)")
    latin = postgres.new_database("ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0")
    for location, cause in {
        url: 'is not hostler\'s state.*"invoices"',
        latin: "is not in UTF8",
        postgres.url("absent"): "does not exist",
        url.replace(ENCODED, "p%40ssword-2"): "authentication failed",
        url.replace(ENCODED, "p@ssword"): "write .@. as %40",
        f"{url}?colour=red": "unknown parameter",
    }.items():
        with pytest.raises(StateError, match=cause) as refusal:
            Store.open(location, KEY)
        assert not isinstance(refusal.value, StateUnavailable), "a replica would wait for ever"
        assert "@ssword" not in str(refusal.value) and "%40ssword" not in str(refusal.value)
    assert query(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [
        ("invoices",)
    ]


def test_a_connection_that_broke_unknown_to_the_server_does_not_hold_up_the_next(store, url):
    """The server's end stays open, as when a router has forgotten the connection."""
    database, kept = store.election.database, []

    def cut(connection, cursor, statement, *_):
        if statement.startswith("UPDATE leader SET commits") and not kept:
            kept.append(os.dup(cursor.connection.fileno()))
            with Path(os.devnull).open() as nothing:
                os.dup2(nothing.fileno(), cursor.connection.fileno())

    store.commit(batch(0.5))
    event.listen(database._lines["writer"], "before_cursor_execute", cut)
    with pytest.raises(StateUnavailable):
        store.commit(batch(1.0, machine()))
    retry = threading.Thread(target=store.commit, args=[batch(1.0, machine())])
    retry.start()
    retry.join(20)
    held_up = retry.is_alive()
    os.close(kept[0])
    assert not held_up and len(store.load()[0]) == 1


def test_one_that_freezes_while_it_takes_the_lock_does_not_end_elections(url):
    frozen, thawed = threading.Event(), threading.Event()

    def stand(replica):
        with suppress(StateUnavailable):
            return replica.try_acquire() is None

    with closing(Election(url, KEY)) as first, closing(Election(url, KEY)) as second:
        first.join()
        second.join()
        event.listen(
            first.database._engines["lock"], "commit", lambda _: (frozen.set(), thawed.wait())
        )
        (standing := threading.Thread(target=stand, args=[first])).start()
        try:
            frozen.wait()
            assert any(stand(second) for _ in range(4))
        finally:
            thawed.set()
            standing.join()
        assert first.doubt
