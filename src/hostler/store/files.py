"""The files that make up one SQLite state. Only their owner may read them."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path

from hostler.errors import StateError
from hostler.store.locations import is_postgres, refusal


@dataclass(frozen=True, slots=True)
class StateFiles:
    database: Path

    @classmethod
    def at(cls, location: str | Path) -> "StateFiles":
        if reason := refusal(str(location)):
            raise StateError(f"state: {reason}")
        if is_postgres(str(location)):
            raise StateError("this needs the path of an SQLite file, not a postgresql:// URL")
        # Through links, so that every name of one database leads to the same lock and key.
        return cls(Path(os.path.realpath(location)))

    def beside(self, suffix: str) -> Path:
        return Path(f"{self.database}{suffix}")

    @property
    def key(self) -> Path:
        return self.beside("-key")

    @property
    def lock(self) -> Path:
        return self.beside("-lock")

    @property
    def moved(self) -> Path:
        return self.beside("-moved")

    @property
    def data_dir(self) -> Path:
        return self.beside("-data")

    def make_private(self) -> None:
        """Create the database and restrict its files. Later side files inherit its mode."""
        self.data_dir.mkdir(mode=0o700, exist_ok=True)
        if not self.database.exists():
            self.database.touch(mode=0o600)
        journals = map(self.beside, ("-wal", "-shm", "-journal"))
        for path in (self.database, self.key, self.lock, self.data_dir, *journals):
            if path.exists() and (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077:
                path.chmod(mode & 0o700)


def write_private(path: Path, data: bytes) -> None:
    """Write a file with mode 600, atomically, and sync it to the disk."""
    temporary = Path(f"{path}.new")
    temporary.unlink(missing_ok=True)
    with os.fdopen(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
