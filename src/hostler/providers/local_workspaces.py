"""Assign workspace folders to local machines. Every function here blocks.

A machine gets the free folder with the lowest number, so that jobs run at the same few paths, as
their caches expect. A link in the folder names the machine.
"""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from hostler.providers.local_host import remove_tree


def claim(base: Path, machine: Path) -> Path:
    """Give the machine the lowest free folder, and return it."""
    # Forgejo's and GitLab's runners fail under a path with a space.
    root = Path(f"/var/tmp/hostler-{os.getuid()}") if " " in str(base) else base / ".work"
    root.mkdir(mode=0o700, exist_ok=True)
    with _locked(root):
        folder = next(path for n in count() if not ((path := root / str(n)) / "machine").exists())
        remove_tree(folder)  # its machine's directory may have been removed by hand
        folder.mkdir()
        (folder / "machine").symlink_to(machine)
        (machine / "work").symlink_to(folder)
    return folder


def release(machine: Path) -> None:
    """Delete the machine's folder, if it still has one. Safe to repeat."""
    folder = (machine / "work").resolve()
    if (folder / "machine").resolve() == machine.resolve():
        for entry in folder.iterdir():
            if entry.is_dir() and not entry.is_symlink():
                remove_tree(entry)
        with _locked(folder.parent):
            remove_tree(folder)


@contextmanager
def _locked(root: Path) -> Iterator[None]:
    handle = os.open(root, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        if os.fstat(handle).st_uid != os.getuid():
            raise PermissionError(errno.EACCES, "it belongs to another user; remove it", root)
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)
