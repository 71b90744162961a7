"""All that is particular to SQLite: connecting, and telling our files from others."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event
from sqlalchemy.exc import DBAPIError

from hostler.errors import StateError

APPLICATION_ID = b"hstl"
# Reading every page of a larger file would hold up the start. Its damage shows when it is read.
FULL_CHECK_BYTES = 64 * 2**20

_MAGIC = b"SQLite format 3\0"
_RESTORE = "it was left as it is; restore it from a backup, or move it away to start afresh"


def damaged(path: Path, detail: str) -> StateError:
    return StateError(f"{path} is damaged ({detail}); {_RESTORE}")


@contextmanager
def failures(path: Path, doing: str) -> Iterator[None]:
    """Turn what the disk or the driver raises into a `StateError` that holds no record's data."""
    try:
        yield
    except OSError as error:
        other = f" ({error.filename})" if error.filename not in (None, str(path)) else ""
        raise StateError(f"cannot {doing} {path}: {error.strerror}{other}") from None
    except (DBAPIError, sqlite3.Error) as error:
        cause = getattr(error, "orig", error)
        if getattr(cause, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise damaged(path, str(cause)) from None
        raise StateError(f"cannot {doing} {path}: {cause}") from None


def refuse_foreign(path: Path) -> None:
    """By the header alone, since SQLite would leave side files beside another program's data."""
    if not path.exists():
        return
    if not path.is_file():
        raise StateError(f"{path} is not a file; `state` names the database itself")
    with path.open("rb") as file:
        header = file.read(100)
    if header and not (header.startswith(_MAGIC) and header[68:72] == APPLICATION_ID):
        raise StateError(f"{path} is not hostler's state; it was left as it is; name another file")


def _engine(path: Path, mode: str, *pragmas: str) -> Engine:
    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{path.as_uri()}?mode={mode}", uri=True, isolation_level=None, check_same_thread=False
        )
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    url = URL.create("sqlite", database=str(path))
    return create_engine(url, creator=connect, poolclass=NullPool, hide_parameters=True)


def reader(path: Path) -> Engine:
    """Each read has a connection of its own, and holds up no commit."""
    return _engine(path, "ro")


def writer(path: Path) -> Engine:
    engine = _engine(
        path,
        "rw",
        "synchronous = FULL",
        "fullfsync = ON",
        "secure_delete = FAST",
        f"journal_size_limit = {16 * 2**20}",
    )
    # The driver would not begin a transaction for a schema change.
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
    return engine


def check_pages(connection: Connection, path: Path) -> None:
    if path.stat().st_size <= FULL_CHECK_BYTES:
        verdict = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()
        if verdict != "ok":
            raise damaged(path, verdict.splitlines()[-1])


def mark_as_ours(connection: Connection) -> None:
    connection.exec_driver_sql(f"PRAGMA application_id = {int.from_bytes(APPLICATION_ID)}")


def use_wal(connection: Connection) -> None:
    """Only once the file is marked: a mark that is still in the log is not in the header."""
    with closing(connection.connection.cursor()) as cursor:
        cursor.execute("PRAGMA journal_mode = WAL")
