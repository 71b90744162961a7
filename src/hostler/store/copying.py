"""Copies a whole state: a backup to a file, its key, or a move from SQLite to PostgreSQL."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from sqlalchemy import Connection, func, select

from hostler.errors import StateError
from hostler.store import locations, schema
from hostler.store.database import Database
from hostler.store.files import StateFiles, write_private
from hostler.store.keys import Key, mark_of
from hostler.store.opening import key_of, open_existing
from hostler.store.postgres import Postgres
from hostler.store.sqlite import Sqlite
from hostler.store.store import Store
from hostler.store.versions import make_tables_of, version_of

ROWS_AT_A_TIME = 2000


def back_up(location: str, given: Key | None, path: Path, with_key: bool = False) -> dict[str, int]:
    """Write a consistent snapshot to a new SQLite file. Return the row count of each table."""
    files = StateFiles.at(path)
    with ExitStack() as cleanup:
        source = cleanup.enter_context(closing(open_existing(location)))
        key = _proven_key(source, location, given) if with_key else None
        copy = Sqlite(files.beside(".new"))
        with copy.failures("write"):
            if taken := [
                p for p in (files.database, files.key, files.beside("-wal")) if p.exists()
            ]:
                raise StateError(f"{taken[0]} exists already; it was left as it is")
            copy.files.database.touch(mode=0o600, exist_ok=False)
            cleanup.callback(copy.files.database.unlink, missing_ok=True)
            with closing(copy), copy.writing("write") as into:
                counts = _copy(source, copy, into)
            if key:
                key.write(files)
            copy.files.database.replace(files.database)
    return counts


def copy_key(location: str, given: Key | None, path: Path) -> None:
    """Write the state's key to a new private file."""
    with closing(open_existing(location)) as source:
        key = _proven_key(source, location, given)
    if os.path.lexists(path):
        raise StateError(f"{path} exists already; it was left as it is")
    try:
        write_private(path, f"{key.text}\n".encode())
    except OSError as error:
        raise StateError(f"cannot write {path}: {error.strerror}") from None


def _proven_key(source: Database, location: str, given: Key | None) -> Key:
    """Return the key, after checking that the state was last run with it."""
    key = key_of(location, given)
    with source.reading() as connection:
        if source.key_mark(connection) not in (0, mark_of(key.check)):
            whose = "server.state_key" if given else "the key beside it"
            raise StateError(f"{whose} is not the key of {source.name}")
    return key


def move(path: Path, url: str, key: Key) -> dict[str, int]:
    """Move an SQLite state into an empty PostgreSQL database, in one transaction.

    The file is then marked as moved and refuses to open, because two copies must never run.
    """
    files = Sqlite(path).existing().files
    source = Sqlite(path)
    with (
        closing(Store.open(str(path), key)),
        into_postgres(source, url, key) as counts,
        source.failures("mark"),  # before the commit, whose answer may be lost
    ):
        write_private(files.moved, f"{locations.shown(url)}\n".encode())
    return counts


@contextmanager
def into_postgres(source: Sqlite, url: str, key: Key) -> Iterator[dict[str, int]]:
    """Copy a state of the present format into an empty database. The block's end commits it."""
    with closing(Postgres(url)) as target, target.setting_up("write") as (into, version):
        if version:
            raise StateError(f"{target.name} has a state already; name an empty database")
        counts = _copy(source, target, into)
        last = select(func.max(schema.decisions.c.number)).scalar_subquery()
        into.execute(select(func.setval(func.pg_get_serial_sequence("decisions", "number"), last)))
        into.execute(schema.leader.update().values(key_check=key.check))
        yield counts


def _copy(source: Database, target: Database, into: Connection) -> dict[str, int]:
    """Copy every row. The copy keeps the source's format, so the release that wrote it opens it."""
    with source.reading() as connection:
        version = version_of(connection, source)
        with target.failures("write"):
            tables = make_tables_of(version, into, target)
        counts = {table.name: 0 for table in tables}
        if isinstance(target, Sqlite):
            target.set_key_mark(into, source.key_mark(connection))
        for table in tables:
            query = select(table).execution_options(yield_per=ROWS_AT_A_TIME)
            for rows in connection.execute(query).mappings().partitions():
                with target.failures("write"):  # or the source would be blamed
                    into.execute(table.insert(), [dict(row) for row in rows])
                counts[table.name] += len(rows)
    return counts
