"""PostgreSQL: connecting, and classifying its errors. Leader election is in `election.py`.

Nothing here outlasts a transaction in the server's session: no prepared statement, setting, lock or
process id. So it works through a pooler that gives each transaction another session.
"""

import os
import re
import secrets
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, Self
from weakref import WeakSet

from sqlalchemy import Connection, Engine, NullPool, create_engine, inspect, select, text
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from hostler.errors import StateError, StateUnavailable
from hostler.store import locations, postgres_tls, schema
from hostler.store.database import Database
from hostler.store.keys import Key, mark_of
from hostler.store.versions import version_of

# The URL may set these otherwise. They bound the wait for a server that has dropped off the net.
_DEFAULTS = {
    "connect_timeout": 3,
    "keepalives_idle": 2,
    "keepalives_interval": 1,
    "keepalives_count": 3,
    "tcp_user_timeout": 5000,
    "target_session_attrs": "read-write",
}
# The driver gives no code for a refusal at login. The second line has pgbouncer's words.
_LASTING = re.compile(
    r"authentication failed|no password supplied|does not exist|pg_hba\.conf"
    r"|no such (database|user)|login rejected|unsupported startup parameter"
)
_STATEMENT_POOLING = "statement pooling mode"
# A pooler passes the name on with each transaction, and may add the client's address to it.
_ENDING = text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE xact_start IS NOT NULL "
    "AND starts_with(application_name, :name) AND usename = session_user "
    "AND pid <> pg_backend_pid()"
)
MAX_SETUP_PAUSE = 30.0


class Postgres(Database):
    def __init__(self, url: str) -> None:
        self.name = locations.shown(url)
        if reason := locations.refusal(url):
            raise StateError(f"state: {reason}")
        try:
            import psycopg
            from psycopg.conninfo import conninfo_to_dict
        except ImportError:
            remedy = "pip install 'hostler[postgresql]'"
            raise StateError(f"{self.name} needs psycopg: {remedy}") from None
        try:
            given = conninfo_to_dict(locations.for_driver(url))
        except psycopg.Error:  # its message may quote the password
            raise StateError(
                f'{self.name}: the URL has an unknown parameter, or a "%" not written as %25'
            ) from None
        self._driver = psycopg
        # Every connection's name starts with it, so that a successor can end a frozen leader's.
        self.client = f"hostler-{secrets.token_hex(8)}"
        self._verification = postgres_tls.verification(given)
        self._options: dict[str, Any] = {
            **_DEFAULTS,
            **self._verification,
            **given,
            "client_encoding": "UTF8",
            "prepare_threshold": None,
        }
        self._open: WeakSet[psycopg.Connection[Any]] = WeakSet()
        self._reader = self._engine("reader", isolation_level="REPEATABLE READ", pool_pre_ping=True)
        self._engines = {
            line: self._engine(line, isolation_level="READ COMMITTED", poolclass=NullPool)
            for line in ("writer", "lock")
        }
        self._lines: dict[str, Connection] = {}
        self._closed = False

    def _engine(self, line: str, **settings: Any) -> Engine:
        options = self._options | {"application_name": f"{self.client}-{line}"}

        def connect() -> Any:
            if self._closed:
                raise StateUnavailable(f"{self.name} is closed")
            made = self._driver.connect(**options)
            self._open.add(made)
            return made

        return create_engine(
            "postgresql+psycopg://", creator=connect, hide_parameters=True, **settings
        )

    @contextmanager
    def failures(self, doing: str) -> Iterator[None]:
        """Raise `StateUnavailable` for an error that may pass, and `StateError` for any other."""
        try:
            yield
        except (SQLAlchemyError, self._driver.Error) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            # Later lines may quote a row.
            message = " ".join(str(cause).partition("\n")[0].split())
            passing = isinstance(cause, self._driver.OperationalError | self._driver.InternalError)
            passing &= not _LASTING.search(message)
            if self._verification and postgres_tls.UNVERIFIED.search(message):
                passing, message = False, f"{message}; {postgres_tls.REMEDY}"
            if _STATEMENT_POOLING in message:
                passing, message = False, f"{message}; set pool_mode = transaction in pgbouncer"
            kind = StateUnavailable if passing else StateError
            raise kind(f"cannot {doing} {self.name}: {message}") from None

    @contextmanager
    def writing(self, doing: str, line: str = "writer") -> Iterator[Connection]:
        """Open a transaction on the connection named `line`, reconnecting after a failure.

        Only one thread at a time may use each line.
        """
        with self.failures(doing):
            if new := line not in self._lines:
                self._lines[line] = self._engines[line].connect()
            connection = self._lines[line]
            try:
                with connection.begin():
                    if new:  # the server may not know that the last one broke, and keep its locks
                        self.end_transactions(connection, f"{self.client}-{line}")
                    yield connection
            except SQLAlchemyError:
                self._lines.pop(line, None)
                connection.invalidate()
                raise

    def end_transactions(self, connection: Connection, name: str) -> None:
        """End the open transactions of every other connection whose name begins with `name`."""
        connection.execute(_ENDING, {"name": name})

    def limit_pauses(self, connection: Connection, seconds: float) -> None:
        """Have the server end this transaction if we freeze in it, since others wait for it."""
        connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = '{seconds}s'")

    def mark_as_ours(self, connection: Connection) -> None:
        if connection.exec_driver_sql("SHOW server_encoding").scalar_one() != "UTF8":
            raise StateError(f"{self.name} is not in UTF8; create it with ENCODING 'UTF8'")
        schema.leader.create(connection)
        connection.execute(schema.leader.insert())

    @contextmanager
    def setting_up(self, doing: str) -> Iterator[tuple[Connection, int]]:
        """Yield a transaction and the state's version, while no other replica can create it."""
        with self.writing(doing) as connection:
            self.limit_pauses(connection, MAX_SETUP_PAUSE)
            connection.exec_driver_sql(
                "SELECT pg_advisory_xact_lock(hashtext('hostler'), hashtext(current_schema()))"
            )
            yield connection, self.version(connection)

    def version(self, connection: Connection) -> int:
        """Return the state's version, or 0 if empty. Raise if the tables are another program's."""
        tables = inspect(connection).get_table_names()
        if tables and not {schema.leader.name, schema.installation.name} <= set(tables):
            raise StateError(
                f"{self.name} is not hostler's state, since it has other tables, such as "
                f'"{min(tables)}"; it was left as it is; give hostler a database of its own'
            )
        return version_of(connection, self)

    def existing(self) -> Self:
        with self.reading() as connection:
            if not self.version(connection):
                raise StateError(f"{self.name} is empty; has `hostler run` been started on it?")
        return self

    def own_host(self) -> str:
        """Return our address on the database's network, where replicas can likely reach us."""
        for end in self._sockets():
            if end.family in (socket.AF_INET, socket.AF_INET6):
                return str(end.getsockname()[0])
        return ""

    def _sockets(self) -> Iterator[socket.socket]:
        for connection in list(self._open):
            with suppress(OSError, self._driver.Error):
                end = socket.socket(fileno=os.dup(connection.fileno()))
                with end:
                    yield end

    def interrupt(self) -> None:
        """Abort every call that waits for a silent server, and refuse further calls."""
        self._closed = True
        for end in self._sockets():
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def key_mark(self, connection: Connection) -> int:
        return mark_of(connection.scalar(select(schema.leader.c.key_check)))

    def close(self) -> None:
        self._closed = True
        while self._lines:
            self._lines.popitem()[1].invalidate()
        self._reader.dispose()


def stored_key(url: str) -> Key:
    """Return the key that a database holds until it is first started with `state_key`."""
    with closing(Postgres(url)) as database, database.existing().reading() as connection:
        if stored := connection.scalar(select(schema.leader.c.key)):
            return Key.parse(stored)
    raise StateError(f"{database.name} does not hold its key; set server.state_key")
