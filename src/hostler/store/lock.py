"""The file lock that keeps a second process out of an SQLite state."""

import errno
import fcntl
import os
import re
import socket
import threading
from datetime import UTC, datetime
from pathlib import Path

from hostler.errors import StateError
from hostler.store.files import StateFiles

# A POSIX record lock, unlike flock, does not pass to a forked child, and ends with its process
# however that dies. But it does not shut out its own process, which must keep count itself.
_held: set[Path] = set()
_guard = threading.Lock()
os.register_at_fork(after_in_child=_held.clear)


def held_here(files: StateFiles) -> bool:
    return files.lock in _held


class StateLock:
    """Takes the lock, or raises a `StateError` that names the holder."""

    def __init__(self, files: StateFiles) -> None:
        self._files = files
        with _guard:
            if held_here(files):
                raise self._taken(f"this same process ({os.getpid()})")
            self._fd = os.open(files.lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                self._take()
            except BaseException:
                os.close(self._fd)
                raise
            _held.add(files.lock)

    def _take(self) -> None:
        try:
            fcntl.lockf(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
            holder = re.sub(rb"[^ -~]", b"", os.pread(self._fd, 400, 0)).decode()
            raise self._taken(f"another hostler ({holder or 'it has only just started'})") from None
        since = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
        os.ftruncate(self._fd, 0)
        os.write(self._fd, f"pid {os.getpid()} on {socket.gethostname()}, since {since}\n".encode())

    def _taken(self, holder: str) -> StateError:
        return StateError(
            f"{self._files.database} is in use by {holder}; "
            "stop that one, or give this one a state of its own"
        )

    def release(self) -> None:
        """Unlock, but keep the file: without it, two starters could lock two different files."""
        with _guard:
            os.close(self._fd)
            _held.discard(self._files.lock)
