"""Writes the files that a command makes for its user."""

import os
from pathlib import Path

from hostler.errors import ConfigError, HostlerError
from hostler.store.files import write_private


def check_free(path: Path, force: bool) -> None:
    """Raise unless the file may be written. Call this before any work, so none is wasted."""
    if path.is_dir():
        raise ConfigError(f"{path} is a directory; name a file")
    if os.path.lexists(path) and not force:
        raise ConfigError(f"{path} is there already; name another, or replace it with --force")
    if not os.access(path.absolute().parent, os.W_OK):
        raise ConfigError(f"{path}: its directory is missing or cannot be written")


def save(path: Path, text: str, *, private: bool = False) -> None:
    """Write the file atomically."""
    try:
        if private:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(path, text.encode(errors="replace"))
        if not private:
            os.umask(mask := os.umask(0o077))
            path.chmod(0o666 & ~mask)
    except OSError as error:
        raise HostlerError(f"{path}: cannot write it: {error.strerror}") from None
