"""Copies of a whole state: a backup in a file, and a move from SQLite to PostgreSQL."""

from contextlib import ExitStack, closing
from pathlib import Path

from sqlalchemy import Connection, func, select

from hostler.errors import StateError
from hostler.store import schema
from hostler.store.database import Database, existing
from hostler.store.files import StateFiles, write_private
from hostler.store.keys import Key, key_of
from hostler.store.postgres import Postgres
from hostler.store.sqlite import Sqlite
from hostler.store.store import Store
from hostler.store.versions import make_tables, version_of

ROWS_AT_A_TIME = 2000


def back_up(location: str, given: Key | None, path: Path) -> dict[str, int]:
    """Write a state in SQLite, and its key, as of one instant. Says how many rows of each table."""
    files = StateFiles.at(path)
    with ExitStack() as cleanup:
        source = cleanup.enter_context(closing(existing(location)))
        key = key_of(location, given)
        if isinstance(source, Postgres):
            with source.reading() as connection:
                if connection.scalar(select(schema.leader.c.key_check)) not in (None, key.check):
                    raise StateError(f"server.state_key is not the key of {source.name}")
        draft = Sqlite(files.beside(".new"))
        with draft.failures("write"):
            if taken := [
                p for p in (files.database, files.key, files.beside("-wal")) if p.exists()
            ]:
                raise StateError(f"{taken[0]} exists already; it was left as it is")
            draft.files.database.touch(mode=0o600, exist_ok=False)
            cleanup.callback(draft.files.database.unlink, missing_ok=True)
            with closing(draft), draft.writing("write") as into:
                counts = _copy(source, draft, into)
            key.write(files)
            draft.files.database.replace(files.database)
    return counts


def move(path: Path, url: str, given: Key | None) -> dict[str, int]:
    """All or nothing. From then on the file is refused, since two copies may never run."""
    files = Sqlite(path).existing().files
    with closing(Store.open(str(path))), closing(Postgres(url)) as target:
        key = key_of(str(path))
        if given and given.check != key.check:
            raise StateError(
                f'server.state_key is not this state\'s key; set it to "file:{files.key}"'
            )
        source = Sqlite(path)
        with target.setting_up("write") as (into, version):
            if version:
                raise StateError(f"{target.name} has a state already; move to an empty database")
            counts = _copy(source, target, into)
            last = select(func.max(schema.decisions.c.number)).scalar_subquery()
            into.execute(
                select(func.setval(func.pg_get_serial_sequence("decisions", "number"), last))
            )
            stored = None if given else key.text
            into.execute(schema.leader.update().values(key_check=key.check, key=stored))
            # Before the commit, whose answer may be lost.
            with source.failures("mark"):
                write_private(files.moved, f"{target.name}\n".encode())
    return counts


def _copy(source: Database, target: Database, into: Connection) -> dict[str, int]:
    counts = dict.fromkeys(schema.metadata.tables, 0)
    with source.reading() as connection:
        if version_of(connection, source) != schema.VERSION:
            raise StateError(f"{source.name} is from an older hostler; copy it with that one")
        with target.failures("write"):
            make_tables(into, target)
        for name, table in schema.metadata.tables.items():
            query = select(table).execution_options(yield_per=ROWS_AT_A_TIME)
            for rows in connection.execute(query).mappings().partitions():
                with target.failures("write"):  # or the source would be blamed
                    into.execute(table.insert(), [dict(row) for row in rows])
                counts[name] += len(rows)
    return counts
