"""Reach a state by its location, SQLite or PostgreSQL, without taking its lock.

The databases are imported on first use, because SQLAlchemy is slow to load and a command such as
`hostler status` needs only the key file.
"""

from typing import TYPE_CHECKING

from hostler.errors import StateError
from hostler.store.files import StateFiles
from hostler.store.keys import Key, key_of_file
from hostler.store.locations import is_postgres

if TYPE_CHECKING:
    from hostler.store.database import Database


def open_existing(location: str) -> "Database":
    """Open a state for reading. hostler may be running or not."""
    from hostler.store.postgres import Postgres
    from hostler.store.sqlite import Sqlite

    return (Postgres(location) if is_postgres(location) else Sqlite(location)).existing()


def key_of(location: str, given: Key | None = None) -> Key:
    """Return a state's key. `given` is `server.state_key`."""
    if is_postgres(location):
        from hostler.store.postgres import stored_key

        return given or stored_key(location)
    files = StateFiles.at(location)
    if key := key_of_file(files, given):
        return key
    raise StateError(f"there is no {files.key}; has `hostler run` been started with this config?")


def read_secret(location: str, given: Key | None = None) -> bytes:
    """Return what `Store.secret` would be for this state."""
    return key_of(location, given).secret
