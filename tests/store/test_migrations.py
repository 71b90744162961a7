from functools import partial
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from hostler.errors import StateError
from hostler.store import migrations, schema
from hostler.store.locations import is_postgres
from tests.store.support import durable, one_of_each, query, sql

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
