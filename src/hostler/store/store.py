"""The one writer of a state."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from sqlalchemy import Connection, select, text, true

from hostler.core.model import Record, Runner
from hostler.errors import StateError
from hostler.store import bulk, schema, sqlite
from hostler.store.batch import Batch
from hostler.store.files import StateFiles
from hostler.store.history import History
from hostler.store.keys import Key
from hostler.store.lock import StateLock, held_here
from hostler.store.rows import decision_row, record_from, record_row
from hostler.store.versions import bring_up_to_date, version_of


def _end_earlier_lives(ids: str) -> str:
    return (
        f"UPDATE jobs SET live = false WHERE id IN ({ids}) AND live AND created_at < "
        "(SELECT max(created_at) FROM jobs AS lives WHERE lives.id = jobs.id)"
    )


class Store:
    """Every call blocks, and may come from any thread."""

    def __init__(self, files: StateFiles, connection: Connection) -> None:
        self._path = files.database
        self._connection = connection
        self._cleanup = ExitStack()
        self._turn = threading.Lock()
        with self._transaction():
            own_id = connection.scalar(select(schema.installation.c.id))
        if own_id is None:
            raise sqlite.damaged(self._path, "it has no installation id")
        self._key = Key.read(files) or Key.create(files)
        self.installation_id: str = own_id
        self.secret = self._key.secret
        self.history = History(self._path, self._transaction)

    @classmethod
    def open(cls, location: str) -> "Store":
        """Take the lock, and make or migrate the state. Raises `StateError`."""
        files = StateFiles.at(location)
        path = files.database
        with sqlite.failures(path, "open"), ExitStack() as cleanup:
            # Closing any handle on the file would drop the locks of a connection that is open here.
            if not held_here(files):
                sqlite.refuse_foreign(path)
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            cleanup.callback(StateLock(files).release)
            _inspect(files)
            files.make_private()
            connection = cleanup.enter_context(sqlite.writer(path).connect())
            with connection.begin():
                bring_up_to_date(connection, version_of(connection, path))
            sqlite.use_wal(connection)
            store = cls(files, connection)
            store._cleanup = cleanup.pop_all()
            return store

    @contextmanager
    def _transaction(self, doing: str = "write") -> Iterator[Connection]:
        with self._turn:
            if self._connection.closed:
                raise StateError(f"{self._path} is closed")
            with sqlite.failures(self._path, doing), self._connection.begin():
                yield self._connection

    def load(self) -> tuple[list[Record], float | None]:
        """The live records, and the time of the last commit."""
        records = []
        with self._transaction("read") as connection:
            for kind, table in schema.RECORD_TABLES.items():
                rows = connection.execute(select(table).where(table.c.live == true())).mappings()
                for row in sorted(rows, key=lambda row: row["id"]):
                    record = record_from(kind, row, self._path)
                    if isinstance(record, Runner) and row["sealed"]:
                        record.credentials = self._key.unseal(row["sealed"], row["id"])
                        if record.credentials is None:
                            raise sqlite.damaged(self._path, f"the credentials of {row['id']!r}")
                    records.append(record)
            return records, connection.scalar(select(schema.installation.c.committed_at))

    def commit(self, batch: Batch) -> None:
        """All or nothing, and on the disk when this returns."""
        rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for kind, live, data in batch.records:
            rows[kind].append(record_row(kind, live, data, batch.now, self._key))
        decisions = [decision_row(decision) for decision in batch.decisions]
        with self._transaction() as connection:
            for kind, some in rows.items():
                bulk.upsert(connection, schema.RECORD_TABLES[kind], some)
            bulk.for_each(connection, _end_earlier_lives, [row["id"] for row in rows["job"]])
            if decisions:
                bulk.upsert(connection, schema.decisions, decisions)
            connection.execute(schema.installation.update(), {"committed_at": batch.now})

    def close(self) -> None:
        """Safe to repeat."""
        with self._turn:
            self._cleanup.close()


def _inspect(files: StateFiles) -> None:
    """Refuse an existing state that we cannot use, on a connection that cannot change it."""
    path = files.database
    # With a rollback journal, the first start was cut short, and the writer will undo its work.
    if not path.exists() or files.beside("-journal").exists():
        return
    with sqlite.reader(path).connect() as connection:
        if not version_of(connection, path):
            return
        sqlite.check_pages(connection, path)
        sample = connection.execute(
            text("SELECT id, sealed FROM runners WHERE live = true AND sealed IS NOT NULL LIMIT 1")
        ).first()
    key = Key.read(files)
    if sample and not (key and key.unseal(sample.sealed, sample.id)):
        raise StateError(
            f"{files.key} is {'not the key of this state' if key else 'missing'}, and runners "
            f"in {path} still need it; restore it from a backup or, to go on without their "
            f'credentials, run: sqlite3 {path} "UPDATE runners SET sealed = NULL"'
        )
