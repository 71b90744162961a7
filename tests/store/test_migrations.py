import json
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.reasons import Reason
from hostler.core.model.records import Machine, Problem, Retirement, Runner
from hostler.errors import StateError
from hostler.store import Store, copying, migrations, schema
from hostler.store.locations import is_postgres
from tests.store.support import KEY, durable, one_of_each, query, sql

VERSION_1 = Path(__file__).with_name("state_v1.sql")
VERSION_1_POSTGRESQL = Path(__file__).with_name("state_v1_postgresql.sql")


@pytest.fixture
def old_state(location):
    postgres = is_postgres(location)
    sql(location, (VERSION_1_POSTGRESQL if postgres else VERSION_1).read_text())
    if not postgres:
        Path(f"{location}-key").write_text("00" * 32)


@pytest.fixture
def next_release(tmp_path, monkeypatch):
    def release(*statements):
        (versions := tmp_path / "versions").mkdir()
        (versions / "next.py").write_text(
            f"from alembic import op\nrevision = '{schema.VERSION + 1}'\n"
            f"down_revision = '{schema.VERSION}'\n"
            f"def upgrade():\n    for statement in {statements!r}: op.execute(statement)\n"
        )
        both = [migrations.HERE / "versions", versions]
        monkeypatch.setattr(migrations, "upgrade", partial(migrations.upgrade, versions=both))
        monkeypatch.setattr(schema, "VERSION", schema.VERSION + 1)

    return release


def test_the_migrations_build_the_tables_of_the_schema(location):
    url = location.replace("://", "+psycopg://") if is_postgres(location) else "sqlite://"
    engine = create_engine(url)
    with engine.begin() as connection:
        migrations.upgrade(connection)
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == str(schema.VERSION)
        assert compare_metadata(context, schema.metadata) == []
    engine.dispose()


def test_a_version_1_state_opens(old_state, reopen):
    store = reopen()
    records, stopped_at = store.load()
    assert (store.installation_id, stopped_at) == ("abc123", 5.0)
    assert durable(records) == durable(one_of_each())
    assert [d.message for d in store.history.decisions(machine="m1")] == ["1 queued"]


def test_an_older_state_is_migrated_and_keeps_its_records(
    old_state, next_release, reopen, location
):
    next_release("ALTER TABLE machines ADD COLUMN zone TEXT")
    assert durable(reopen().load()[0]) == durable(one_of_each())
    assert query(location, "SELECT zone FROM machines") == [(None,)]


def test_a_migration_that_fails_changes_nothing(old_state, next_release, reopen, location):
    next_release("DROP TABLE machines", "DROP TABLE no_such_table")
    with pytest.raises(StateError, match="no_such_table"):
        reopen()
    assert query(location, "SELECT id, version_num FROM machines, alembic_version") == [("m1", "1")]


def rewrite(location, table, **fields):
    """Change the table's one record, as format 1 would have stored it."""
    ((data,),) = query(location, f"SELECT data FROM {table}")
    sql(location, f"UPDATE {table} SET data = '{json.dumps(json.loads(data) | fields)}'")


def loaded(store, sort):
    return next(record for record in store.load()[0] if isinstance(record, sort))


def test_format_1s_sentences_get_their_codes_and_keep_their_words(old_state, reopen, location):
    failure = "machines of pool small on box fail: it did not call home within 600 s"
    rewrite(location, "problems", message=failure)
    rewrite(location, "machines", reason="it has stopped: exit code 1", landed_at=3.0)
    rewrite(location, "runners", reason="it exited with 2 during its job: error: no disk")
    store = reopen()
    problem, machine, runner = (loaded(store, sort) for sort in (Problem, Machine, Runner))
    assert (problem.message, problem.message.detail.code) == (failure, Reason.BOOT_TIMEOUT)
    assert (problem.id.kind, problem.id.pool) == (ProblemKind.CREATE, "small")
    assert (machine.reason.code, machine.reason.detail) == (Reason.STOPPED, "exit code 1")
    assert machine.confirmed_at == 3.0
    assert (runner.reason.code, runner.reason.detail) == (Reason.EXITED_IN_JOB, "error: no disk")


def test_format_1s_decisions_are_explained_as_before(old_state, reopen, location):
    cause = "provider box cannot create machines for pool small: 502"
    old = [
        ("pool.waiting", f"{cause}: 2 more in line, 0 waiting, 0 free, 1 busy, 1 of 1 machines"),
        ("job.queued", "labels gpu; no pool has them all"),
        ("job.queued", "labels linux"),
    ]
    for number, (kind, message) in enumerate(old, 2):
        sql(
            location,
            "INSERT INTO decisions (number, at, kind, message, warning, job) "
            f"VALUES ({number}, 2, '{kind}', '{message}', false, 'j')",
        )
    read = [decision.message for decision in reopen().history.decisions(job="j")]
    assert read == [message for _, message in old]
    assert [m.code for m in read] == [Reason.POOL_BLOCKED, Reason.QUEUED_WITHOUT_POOL, Reason.OTHER]
    assert read[0].summary == cause


@pytest.mark.parametrize(
    ("flags", "phase"),
    [
        ({"closed_early": True}, Retirement.OPEN),
        ({"door_closed_at": 4.0, "closed_early": True}, Retirement.CORDONED),
        ({"door_closed_at": 4.0, "stop_sent_at": 5.0}, Retirement.STOPPING),
        ({"door_closed_at": 4.0, "vanished": True}, Retirement.VANISHED),
        (
            {"door_closed_at": 4.0, "vanished": True, "stop_sent_at": 5.0},
            Retirement.STOPPING_VANISHED,
        ),
    ],
)
def test_format_1s_retirement_flags_become_a_phase(old_state, reopen, location, flags, phase):
    rewrite(location, "runners", state="retiring", **flags)
    runner = loaded(reopen(), Runner)
    assert (runner.retirement, runner.cordoned_at) == (phase, flags.get("door_closed_at"))
    assert runner.cordoned_early == flags.get("closed_early", False)


def test_a_backup_before_the_upgrade_stays_in_format_1(old_state, location, tmp_path):
    copy = tmp_path / "copy.db"
    assert copying.back_up(location, None, copy)["machines"] == 1
    for state in (location, copy):
        assert query(state, "SELECT version_num FROM alembic_version") == [("1",)]
    with closing(Store.open(str(copy), KEY)) as restored:
        assert durable(restored.load()[0]) == durable(one_of_each())


@pytest.mark.parametrize("data", ['{"id": "m1", "rea', "null", '{"reason": 7}'])
def test_a_damaged_row_is_left_for_whoever_reads_it(old_state, reopen, location, data):
    sql(location, f"UPDATE machines SET data = '{data}', live = false")
    assert Machine not in map(type, reopen().load()[0])
    assert query(location, "SELECT data FROM machines") == [(data,)]
