"""Creates a new state's tables, or migrates an old state's."""

import secrets
import string

from sqlalchemy import Column, Connection, MetaData, String, Table, inspect, select

from hostler.errors import StateError
from hostler.store import schema
from hostler.store.database import Database

# Alembic's own table, read and first written here so that most starts never import Alembic.
_stamp = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))


def version_of(connection: Connection, database: Database) -> int:
    """Return the state's version, or 0 if it is empty. Raise if a newer hostler wrote it."""
    tables = inspect(connection).get_table_names()
    if not tables:
        return 0
    stamp = connection.scalar(select(_stamp)) if _stamp.name in tables else None
    if not (isinstance(stamp, str) and stamp.isdecimal()):
        raise database.damaged("it has no version")
    if int(stamp) > schema.VERSION:
        raise StateError(
            f"{database.name} is from a newer hostler (state version {stamp}; this one knows "
            f"{schema.VERSION}); it was left as it is; upgrade hostler"
        )
    return int(stamp)


def bring_up_to_date(connection: Connection, database: Database) -> None:
    version = version_of(connection, database)
    if version == 0:
        make_tables(connection, database)
        own_id = "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(6))
        connection.execute(schema.installation.insert().values(id=own_id))
    elif version < schema.VERSION:
        from hostler.store.migrations import upgrade

        upgrade(connection)


def make_tables(connection: Connection, database: Database) -> None:
    database.mark_as_ours(connection)
    schema.metadata.create_all(connection)
    _stamp.create(connection)
    connection.execute(_stamp.insert().values(version_num=str(schema.VERSION)))


def make_tables_of(version: int, connection: Connection, database: Database) -> list[Table]:
    """Make the tables of this format, or of an older one, so that such a state can be copied."""
    if version == schema.VERSION:
        make_tables(connection, database)
        return list(schema.metadata.tables.values())
    from hostler.store.migrations import upgrade

    database.mark_as_ours(connection)
    upgrade(connection, str(version))
    older = MetaData()
    older.reflect(connection)
    return [table for table in older.tables.values() if table.name != _stamp.name]
