"""What the store needs of SQLite and of PostgreSQL alike."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from sqlalchemy import Connection, Engine

from hostler.errors import StateError


class Database(ABC):
    """Every call blocks, and raises `StateError` with a message that holds no record's data."""

    name: str  # for messages
    _reader: Engine

    @abstractmethod
    def failures(self, doing: str) -> AbstractContextManager[None]:
        """Turn what the disk or the driver raises into a `StateError`."""

    @abstractmethod
    def writing(self, doing: str) -> AbstractContextManager[Connection]:
        """A transaction on the writer's one connection."""

    @abstractmethod
    def mark_as_ours(self, connection: Connection) -> None:
        """Add to a new state what only this kind of database has."""

    @abstractmethod
    def key_mark(self, connection: Connection) -> int:
        """`keys.mark_of` the key that the state was last run with."""

    @abstractmethod
    def close(self) -> None: ...

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One view of the state, on a connection of its own. It holds up no commit."""
        with self.failures("read"), self._reader.connect() as connection:
            yield connection

    def damaged(self, detail: str) -> StateError:
        return StateError(
            f"{self.name} is damaged ({detail}); it was left as it is; "
            "restore it from a backup, or move it away to start afresh"
        )
