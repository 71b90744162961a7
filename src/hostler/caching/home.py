"""A cache's directory on the disk, and the store that its settings name."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hostler.caching.protocol import Settings
from hostler.caching.records import our_sizes
from hostler.caching.stores import Directory, Store

LOCK, ENTRIES, UPLOADS, JOBS = "lock", "entries", "hostler-uploads", "hostler-jobs"


@contextmanager
def locked(settings: Settings) -> Iterator[Path]:
    """Yield the directory, which is made if need be. Raises `OSError` if a service has it."""
    home = Path(settings.path)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (home / LOCK).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError(f"another cache service uses {home}") from None
        yield home


def store_of(settings: Settings) -> Store:
    if settings.bucket is None:
        return Directory(Path(settings.path, ENTRIES))
    try:
        from hostler.caching.bucket import BucketStore
    except ImportError:
        raise OSError("a bucket needs boto3: pip install 'hostler[s3]'") from None
    return BucketStore(settings.bucket)


def was_used(settings: Settings) -> bool:
    has_run_here = Path(settings.path, LOCK).exists()
    return has_run_here or bool(settings.bucket and our_sizes(store_of(settings)))


def erase(settings: Settings) -> None:
    """Delete every entry, and whatever else the service has written. Other files stay."""
    with locked(settings) as home:
        store = store_of(settings)
        for name in our_sizes(store):
            store.delete(name)
        shutil.rmtree(home / UPLOADS, ignore_errors=True)
        shutil.rmtree(home / JOBS, ignore_errors=True)
        (home / LOCK).unlink()
        for directory in (home / ENTRIES, home):
            with suppress(OSError):  # it holds someone else's files
                directory.rmdir()
