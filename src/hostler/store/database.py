"""`Database`: the interface that the store needs from SQLite and from PostgreSQL."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from sqlalchemy import Connection, Engine

from hostler.errors import StateError


class Database(ABC):
    """Every call blocks. Errors are `StateError`, with messages that hold no record's data."""

    name: str  # for messages
    _reader: Engine

    @abstractmethod
    def failures(self, doing: str) -> AbstractContextManager[None]:
        """Turn what the disk or the driver raises into a `StateError`."""

    @abstractmethod
    def writing(self, doing: str) -> AbstractContextManager[Connection]:
        """Open a transaction on the one connection that writes. `doing` names it in errors."""

    @abstractmethod
    def mark_as_ours(self, connection: Connection) -> None:
        """Add to a new state whatever only this kind of database needs."""

    @abstractmethod
    def key_mark(self, connection: Connection) -> int:
        """Return `keys.mark_of` for the key that the state was last run with."""

    @abstractmethod
    def close(self) -> None: ...

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Open a consistent snapshot on a separate connection. It blocks no commit."""
        with self.failures("read"), self._reader.connect() as connection:
            yield connection

    def damaged(self, detail: str) -> StateError:
        """Return the error to raise for corrupt data."""
        return StateError(
            f"{self.name} is damaged ({detail}); it was left as it is; "
            "restore it from a backup, or move it away to start afresh"
        )
