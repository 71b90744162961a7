"""Where entries are kept: each as its bytes under `ID`, and its record under `ID.json`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

RECORD = ".json"


class Readable(Protocol):
    def read(self, count: int, /) -> bytes: ...

    def close(self) -> None: ...


class Store(Protocol):
    """Every method blocks, and raises `OSError` if it fails."""

    is_local: bool  # it is on the disk that takes the uploads, and `open` returns a file

    def sizes(self) -> Iterator[tuple[str, int]]:
        """Yield the name and the size of each object."""

    def has(self, name: str) -> bool: ...

    def open(self, name: str, start: int = 0) -> Readable: ...

    def write(self, name: str, data: bytes) -> None: ...

    def copy_in(self, name: str, file: Path) -> None:
        """Store a file's bytes durably. The file stays."""

    def delete(self, name: str) -> None:
        """Delete an object, if it is there."""


class Directory:
    is_local = True

    def __init__(self, path: Path) -> None:
        self._path = path
        path.mkdir(mode=0o700, exist_ok=True)

    def sizes(self) -> Iterator[tuple[str, int]]:
        return ((file.name, file.stat().st_size) for file in self._path.iterdir())

    def has(self, name: str) -> bool:
        return (self._path / name).exists()

    def open(self, name: str, start: int = 0) -> Readable:
        file = (self._path / name).open("rb")
        file.seek(start)
        return file

    def write(self, name: str, data: bytes) -> None:
        (self._path / name).write_bytes(data)  # a record that is cut short loses just its entry

    def copy_in(self, name: str, file: Path) -> None:
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
        (self._path / name).hardlink_to(file)

    def delete(self, name: str) -> None:
        (self._path / name).unlink(missing_ok=True)
