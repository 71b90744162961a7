import sqlite3
from contextlib import closing

from hostler.core.engine import Step
from hostler.core.model import records
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.reasons import Reason
from hostler.core.reports import JobState
from hostler.store import Batch, Store
from hostler.store.codec import encode, kind_of
from hostler.store.keys import Key
from hostler.store.locations import is_postgres
from tests.services import postgres

CREDENTIALS = {"token": "one-job-credential"}
KEY = Key.parse("00" * 32)  # that of the version 1 states


def key_for(location):
    """PostgreSQL needs one, and SQLite makes its own."""
    return KEY if is_postgres(str(location)) else None


def open_store(location):
    return Store.open(str(location), key_for(location))


def machine(name="m1", state=records.MachineState.READY, pool="small"):
    return records.Machine(name, pool, "box", state, 1.0, Reason.OTHER(text="1 queued"), 1.0)


def runner(**more):
    state, offer = records.RunnerState.WORKING, frozenset({"linux", "x64"})
    more = {"offer": offer, "credentials": dict(CREDENTIALS)} | more
    return records.Runner(
        "r1", "main", "small", state, 2.0, Reason.OTHER(text="took a job"), 1.0, **more
    )


def job(created_at=1.0, state=JobState.QUEUED, **more):
    return records.Job("main/7", "main", "7", state, created_at, created_at, **more)


def one_of_each():
    return [
        machine(),
        records.Lease(
            "l1",
            "small",
            records.LeaseState.HELD,
            1.0,
            Reason.OTHER(text="placed"),
            1.0,
            3,
            machine="m1",
        ),
        runner(cleanup=records.Cleanup.VERIFY),
        job(labels=frozenset({"linux"}), run="12"),
        records.Problem(
            ProblemKind.CREATE("small", "box"),
            Reason.OTHER(text="no capacity"),
            1.0,
            until=float("inf"),
        ),
        records.Memo("counter", {"next": [1, 2]}),
    ]


def durable(records):
    return [(kind_of(record), encode(record)) for record in records]


def batch(now, *records, decisions=()):
    return Batch.of(Step(now, list(records), list(decisions), [], now))


def sql(location, script):
    if is_postgres(str(location)):
        postgres.run(location, script)
        return
    with closing(sqlite3.connect(location)) as connection:
        connection.executescript(script)


def query(location, statement):
    if is_postgres(str(location)):
        return postgres.run(location, statement)
    with closing(sqlite3.connect(location)) as connection:
        return connection.execute(statement).fetchall()
