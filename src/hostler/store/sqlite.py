"""SQLite: connecting, and refusing files that are foreign, damaged or sealed with another key."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Self

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event, text
from sqlalchemy.exc import DBAPIError, OperationalError

from hostler.errors import StateError
from hostler.store.database import Database
from hostler.store.files import StateFiles
from hostler.store.keys import Key, key_of_file, mark_of
from hostler.store.lock import held_here
from hostler.store.versions import version_of

APPLICATION_ID = b"hstl"
# Reading every page of a larger file would hold up the start. Its damage shows when it is read.
FULL_CHECK_BYTES = 64 * 2**20

_MAGIC = b"SQLite format 3\0"


class Sqlite(Database):
    def __init__(self, location: str | Path) -> None:
        self.files = StateFiles.at(location)
        self._path = self.files.database
        self.name = str(self._path)
        self._reader = self._engine("ro", "BEGIN")

    def _engine(self, mode: str, begin: str, *pragmas: str) -> Engine:
        def connect() -> sqlite3.Connection:
            uri = f"{self._path.as_uri()}?mode={mode}"
            made = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
            for pragma in pragmas:
                made.execute(f"PRAGMA {pragma}")
            return made

        url = URL.create("sqlite", database=self.name)
        engine = create_engine(url, creator=connect, poolclass=NullPool, hide_parameters=True)
        # The driver would not begin a transaction for a read or a schema change.
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(begin))
        return engine

    @cached_property
    def _writer(self) -> Connection:
        return self._engine(
            "rw",
            "BEGIN IMMEDIATE",
            "synchronous = FULL",
            "fullfsync = ON",
            "secure_delete = FAST",
            f"journal_size_limit = {16 * 2**20}",
        ).connect()

    @contextmanager
    def failures(self, doing: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            other = f" ({error.filename})" if error.filename not in (None, self.name) else ""
            raise StateError(f"cannot {doing} {self.name}: {error.strerror}{other}") from None
        except (DBAPIError, sqlite3.Error) as error:
            cause = getattr(error, "orig", error)
            code = getattr(cause, "sqlite_errorname", "")
            if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise self.damaged(str(cause)) from None
            raise StateError(f"cannot {doing} {self.name}: {cause}") from None

    @contextmanager
    def writing(self, doing: str) -> Iterator[Connection]:
        with self.failures(doing):
            try:
                with self._writer.begin():
                    yield self._writer
            except OperationalError:
                self._restart_log()
                raise

    def _restart_log(self) -> None:
        """Checkpoint the write-ahead log after a failed write, so a full disk's next try can reuse
        it.

        SQLite itself does this only after a write that succeeded.
        """
        if writer := vars(self).get("_writer"):
            with suppress(sqlite3.Error), closing(writer.connection.cursor()) as cursor:
                cursor.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def mark_as_ours(self, connection: Connection) -> None:
        connection.exec_driver_sql(f"PRAGMA application_id = {int.from_bytes(APPLICATION_ID)}")

    def key_mark(self, connection: Connection) -> int:
        return int(connection.exec_driver_sql("PRAGMA user_version").scalar_one())

    def set_key_mark(self, connection: Connection, mark: int) -> None:
        if mark != self.key_mark(connection):  # a start on a full disk must not need to write
            connection.exec_driver_sql(f"PRAGMA user_version = {mark}")

    def use_wal(self) -> None:
        """Switch to write-ahead logging. Mark the file first, so the mark is in its header."""
        with closing(self._writer.connection.cursor()) as cursor:
            cursor.execute("PRAGMA journal_mode = WAL")

    def close(self) -> None:
        if writer := vars(self).pop("_writer", None):
            writer.close()

    def existing(self) -> Self:
        with self.failures("read"):
            if not self._path.exists():
                raise StateError(f"there is no {self.name}; has `hostler run` been started here?")
            self.refuse_foreign()
        return self

    def refuse_foreign(self) -> None:
        """Raise unless the file is ours.

        Only the header is read, since opening it would leave side files beside another program's
        data.
        """
        # Closing any handle on the file would drop the locks of a connection that is open here.
        if held_here(self.files) or not self._path.exists():
            return
        if not self._path.is_file():
            raise StateError(f"{self.name} is not a file; `state` names the database itself")
        with self._path.open("rb") as file:
            header = file.read(100)
        if header and not (header.startswith(_MAGIC) and header[68:72] == APPLICATION_ID):
            raise StateError(
                f"{self.name} is not hostler's state; it was left as it is; name another file"
            )

    def refuse_unusable(self, given: Key | None) -> None:
        """Raise if the state was moved, is damaged, or needs another key. This writes nothing."""
        files = self.files
        if files.moved.exists():
            raise StateError(
                f"{self.name} was moved to PostgreSQL, and two copies of a state may never run; "
                f"set server.state to the new place or, to go back, remove {files.moved}"
            )
        # With a rollback journal, the first start was cut short, and the writer will undo its work.
        if not self._path.exists() or files.beside("-journal").exists():
            return
        with self.failures("open"), self._reader.connect() as connection:
            if not version_of(connection, self):
                return
            if self._path.stat().st_size <= FULL_CHECK_BYTES:
                verdict = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()
                if verdict != "ok":
                    raise self.damaged(verdict.splitlines()[-1])
            sample = connection.execute(
                text("SELECT id, sealed FROM runners WHERE live AND sealed IS NOT NULL LIMIT 1")
            ).first()
            has_machines = connection.scalar(text("SELECT 1 FROM machines WHERE live LIMIT 1"))
            mark = self.key_mark(connection)
        key, source = key_of_file(files, given), "server.state_key" if given else files.key
        sealed_with_another = sample and not (key and key.unseal(sample.sealed, sample.id))
        pinned_to_another = has_machines and mark not in (0, mark_of(key.check if key else None))
        if sealed_with_another or pinned_to_another:
            raise StateError(
                f"{source} is {'not the key of this state' if key else 'missing'}, and machines "
                f"or runners in {self.name} still need it; give it as server.state_key or, to go "
                f"on without them, run: sqlite3 {self.name} "
                '"UPDATE runners SET sealed = NULL; PRAGMA user_version = 0"'
            )
