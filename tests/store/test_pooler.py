"""A state behind a real pgbouncer, where no two transactions need share a session."""

from contextlib import ExitStack, closing

import psycopg
import pytest

from hostler.errors import StateError, StateUnavailable
from hostler.store import Store, copying
from tests.services.pgbouncer import running_pgbouncer
from tests.services.postgres import ENCODED
from tests.store import test_election as election
from tests.store.support import KEY, batch, machine, one_of_each

pytestmark = pytest.mark.slow


@pytest.fixture(params=[0, 1], ids=["names as given", "names with the client's address"])
def url(request, postgres):
    with running_pgbouncer(postgres, application_name_add_host=request.param) as pooler:
        url = pooler.new_database()
        with ExitStack() as sessions:  # so that the pool has several to go round
            for _ in range(7):
                sessions.enter_context(psycopg.connect(url)).execute("SELECT 1")
        yield url


test_frozen_leader = election.test_a_leader_frozen_inside_a_commit_holds_up_no_successor
test_broken_connection = (
    election.test_a_connection_that_broke_unknown_to_the_server_does_not_hold_up_the_next
)
test_one_leads = election.test_of_replicas_that_start_together_on_an_empty_database_one_leads


def test_a_state_is_moved_there_written_again_and_again_and_backed_up(pgbouncer, path):
    url = pgbouncer.new_database()
    with closing(Store.open(str(path), KEY)) as store:
        store.commit(batch(1.0, *one_of_each()))
    copying.move(path, url, KEY)
    with closing(Store.open(url, KEY)) as store:
        for number in range(12):
            store.commit(batch(2.0, machine(f"new{number}")))
            assert store.history.decisions() == []
    assert copying.back_up(url, KEY, path.with_name("copy.db"))["machines"] == 13


@pytest.mark.parametrize(
    ("settings", "old", "new", "cause"),
    [
        ({"pool_mode": "statement"}, "", "", "set pool_mode = transaction"),
        ({"database": "other"}, "", "", "no such database"),
        ({}, ENCODED, "wrong", "authentication failed"),
        ({}, "hostler:", "stranger:", "authentication failed|no such user"),
        ({}, "/postgres", "/postgres?options=-cwork_mem%3D8MB", "unsupported startup parameter"),
    ],
)
def test_what_a_pooler_will_never_allow_is_refused_at_once(postgres, settings, old, new, cause):
    with running_pgbouncer(postgres, **settings) as pooler:
        with pytest.raises(StateError, match=cause) as refusal:
            Store.open(pooler.url().replace(old, new), KEY)
        assert not isinstance(refusal.value, StateUnavailable), "a replica would wait for ever"
