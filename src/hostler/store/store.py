"""`Store`: opens a state under its lock, loads its live records, and commits each step."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from sqlalchemy import Connection, func, null, select, true

from hostler.core.model.records import Record, Runner
from hostler.errors import ConfigError, StateError
from hostler.store import bulk, reserve, schema
from hostler.store.batch import Batch
from hostler.store.database import Database
from hostler.store.election import AlreadyCommitted, Election
from hostler.store.history import History
from hostler.store.keys import Key, key_of_file, mark_of
from hostler.store.locations import is_postgres
from hostler.store.lock import StateLock
from hostler.store.rows import decision_row, record_of, record_row
from hostler.store.sqlite import Sqlite
from hostler.store.versions import bring_up_to_date


def _end_earlier_lives(ids: str) -> str:
    """Return SQL that ends a job's earlier rows, since a re-run may reuse the job's id."""
    return (
        f"UPDATE jobs SET live = false WHERE id IN ({ids}) AND live AND created_at < "
        "(SELECT max(created_at) FROM jobs AS lives WHERE lives.id = jobs.id)"
    )


class Store:
    """The only writer of a state. Every call blocks, and may come from any thread."""

    def __init__(
        self, database: Database, key: Key, cleanup: ExitStack, election: Election | None = None
    ) -> None:
        self.election = election  # None where a file's lock is proof enough
        self._database = database
        self._key = key
        self._turn = threading.Lock()
        self._closed = False
        with database.writing("open") as connection:
            own_id = connection.scalar(select(schema.installation.c.id))
        if own_id is None:
            raise database.damaged("it has no installation id")
        self.installation_id: str = own_id
        self.secret = key.secret
        self.history = History(database, self._transaction)
        self._cleanup = cleanup.pop_all()

    @classmethod
    def open(cls, location: str, key: Key | None = None, why_not_new: str = "") -> "Store":
        """Take the lock, and create or migrate the state. Raises `StateError`.

        With `why_not_new`, it raises that as a `ConfigError` rather than create one.
        """
        if not is_postgres(location):
            database = Sqlite(location)
            if why_not_new and not os.access(database.files.database, os.F_OK):
                raise ConfigError(why_not_new)
            return cls._of_file(database, key)
        election = Election(location, key, why_not_new)
        with ExitStack() as cleanup:
            cleanup.callback(election.close)
            election.acquire()
            cleanup.pop_all()
        return cls.from_election(election)

    @classmethod
    def from_election(cls, election: Election) -> "Store":
        """Open and migrate the state whose lock `election` has won.

        The election is closed with the store, or at once on failure.
        """
        database = election.database
        with ExitStack() as cleanup:
            cleanup.callback(election.close)
            with database.writing("open") as connection:
                bring_up_to_date(connection, database)
                election.fence(connection, counted=False)
            return cls(database, election.key, cleanup, election)

    @classmethod
    def _of_file(cls, database: Sqlite, given: Key | None) -> "Store":
        files = database.files
        with database.failures("open"), ExitStack() as cleanup:
            database.refuse_foreign()
            files.database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            cleanup.callback(StateLock(files).release)
            database.refuse_unusable(given)
            files.make_private()
            cleanup.callback(database.close)
            with database.writing("open") as connection:
                bring_up_to_date(connection, database)
                key = key_of_file(files, given) or Key.create(files)
                database.set_key_mark(connection, mark_of(key.check))
            database.use_wal()
            reserve.fit_log(database, partial(database.writing, "open"))
            return cls(database, key, cleanup)

    @contextmanager
    def _transaction(self, doing: str = "write", counted: bool = False) -> Iterator[Connection]:
        """Open a write transaction, which in PostgreSQL commits only while we lead."""
        with self._turn:
            if self._closed:
                raise StateError(f"{self._database.name} is closed")
            with suppress(AlreadyCommitted), self._database.writing(doing) as connection:
                yield connection
                if self.election:
                    self.election.fence(connection, counted)
            if self.election and counted:
                self.election.committed()

    def skew(self) -> float:
        """Return how far the database's clock is ahead of ours, so replicas agree on the time."""
        if self.election is None:
            return 0.0
        with self._transaction("read") as connection:
            now = connection.scalar(select(func.date_part("epoch", func.clock_timestamp())))
            return float(now or 0) - time.time()

    def load(self) -> tuple[list[Record], float | None]:
        """Return the live records, and the time of the last commit."""
        records: list[Record] = []
        with self._transaction("read") as connection:
            for kind, table in schema.RECORD_TABLES.items():
                sealed = table.c.get("sealed", null())
                query = select(table.c.id, table.c.data, sealed).where(table.c.live == true())
                for rows in connection.execute(query).partitions(1000):
                    records += [self._record(kind, *row) for row in rows]
            return records, connection.scalar(select(schema.installation.c.committed_at))

    def _record(self, kind: str, record_id: str, data: str, sealed: bytes | None) -> Record:
        record = record_of(kind, record_id, data, self._database)
        if sealed and isinstance(record, Runner):
            record.credentials = self._key.unseal(sealed, record_id)
            if record.credentials is None:
                raise self._database.damaged(f"the credentials of {record_id!r}")
        return record

    def commit(self, batch: Batch) -> None:
        """Write the batch atomically and durably. After a failure, retry with the same batch."""
        rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for kind, live, data in batch.records:
            rows[kind].append(record_row(kind, live, data, batch.now, self._key))
        decisions = [decision_row(decision) for decision in batch.decisions]
        try:
            self._write(rows, decisions, batch.now)
        except StateError:
            if self.election:
                raise
            self._write(rows, decisions, batch.now)  # SQLite's log may have room now

    def _write(
        self, rows: dict[str, list[dict[str, Any]]], decisions: Sequence[bulk.Row], now: float
    ) -> None:
        with self._transaction(counted=True) as connection:
            for kind, some in rows.items():
                bulk.upsert(connection, schema.RECORD_TABLES[kind], some)
            bulk.for_each(
                connection, _end_earlier_lives, [row["id"] for row in rows.get("job", ())]
            )
            if decisions:
                bulk.upsert(connection, schema.decisions, decisions)
            connection.execute(schema.installation.update(), {"committed_at": now})

    def keep_reserve(self) -> None:
        """Top up SQLite's reserve against a full disk. PostgreSQL has a disk of its own."""
        if isinstance(self._database, Sqlite):
            reserve.top_up(self._database, self._transaction)

    def close(self) -> None:
        """Release the lock and the connections. Calling this again does nothing."""
        if self.election:  # first, since a commit may be waiting for a silent server
            self.election.close()
        with self._turn:
            self._closed = True
            self._cleanup.close()
