"""Puts a backup in the place of the state. The backup and the old state both stay whole."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import select, true

from hostler.core.model.records import Lease
from hostler.errors import Refused, StateError
from hostler.store import copying, schema
from hostler.store.files import StateFiles, write_private
from hostler.store.keys import Key, mark_of
from hostler.store.locations import is_postgres
from hostler.store.lock import StateLock
from hostler.store.rows import record_from
from hostler.store.sqlite import Sqlite
from hostler.store.store import Store

_JOURNALS = ("-wal", "-shm", "-journal")


def restore(
    backup: Path, location: str, configured: Key | None, named: Key | None, force: bool
) -> tuple[dict[str, int], Path | None]:
    """Return the row count of each table, and where the old SQLite state now is.

    `configured` is `server.state_key`, and `named` a key that came with the request.
    """
    if not backup.exists():
        raise StateError(f"{backup}: no such file")
    source = Sqlite(backup).existing()
    if os.access(source.files.lock, os.W_OK):  # it is a state, and two copies must never run
        with source.failures("read"):
            StateLock(source.files).release()
    if is_postgres(location):
        key = _key_of(source, [configured], "set server.state_key to it")
        with TemporaryDirectory() as directory:
            copy = _usable_copy(source, Path(directory), key)[0]
            with copying.into_postgres(copy, location, key) as counts:
                return counts, None
    target = Sqlite(location)
    files = target.files
    if files == source.files:
        raise StateError(f"{backup} is the state itself; name a backup")
    if files.moved.exists():
        raise StateError(f"{target.name} was moved to PostgreSQL; set server.state to that place")
    with target.failures("restore"), ExitStack() as stack:
        if files.database.is_dir():
            raise StateError(f"{target.name} is not a file; `state` names the database itself")
        files.database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        owned = files.database if files.database.exists() else files.database.parent
        stack.callback(_hand_over, files, owned.stat())
        stack.callback(StateLock(files).release)
        if configured:
            key = _key_of(source, [configured], "set server.state_key to it")
        else:
            keys = [named] if named else [Key.read(source.files), _own_key(files)]
            key = _key_of(source, keys, "name its file with --key")
        directory = stack.enter_context(TemporaryDirectory(dir=files.database.parent))
        copy, counts = _usable_copy(source, Path(directory), key)
        if not force:
            _spare_jobs(target, copy)
        old = _set_aside(files)
        if not configured:
            key.write(files)
        elif not (beside := _own_key(files)) or beside.check != key.check:
            files.key.unlink(
                missing_ok=True
            )  # the old state's, with which this one would not start
        copy.files.database.replace(files.database)
    return counts, old


def _own_key(files: StateFiles) -> Key | None:
    with suppress(StateError):
        return Key.read(files)
    return None


def _key_of(backup: Sqlite, keys: Sequence[Key | None], remedy: str) -> Key:
    with backup.reading() as connection:
        mark = backup.key_mark(connection)
    for key in filter(None, keys):
        if mark in (0, mark_of(key.check)):
            return key
    raise StateError(f"{backup.name} needs the key of the state that it was made from; {remedy}")


def _usable_copy(backup: Sqlite, directory: Path, key: Key) -> tuple[Sqlite, dict[str, int]]:
    """Copy the backup, and open the copy as a start would, which checks and migrates it."""
    path = directory / "state"
    counts = copying.back_up(backup.name, None, path)
    with closing(Store.open(str(path), key)) as store:
        store.load()
    return Sqlite(path), counts


def _spare_jobs(present: Sqlite, restored: Sqlite) -> None:
    """Raise if a machine has work of which the backup knows nothing, since that could be ended."""
    try:
        busy = _leases(present)
    except StateError:  # it is damaged or gone, which is the usual reason for a restore
        return
    machines = schema.RECORD_TABLES["machine"]
    with restored.reading() as connection:
        known = set(connection.scalars(select(machines.c.id).where(machines.c.live == true())))
    if at_risk := sorted({machine for machine, _ in busy - _leases(restored)} & known):
        raise Refused(
            f"the backup does not know the present work of {', '.join(at_risk)}, so a restore "
            "could end it; start hostler, run `hostler drain --all --wait` and stop it, "
            "or give --force"
        )


def _leases(state: Sqlite) -> set[tuple[str, str]]:
    """Return each live lease's machine and id."""
    table = schema.RECORD_TABLES["lease"]
    with state.reading() as connection:
        rows = connection.execute(select(table).where(table.c.live == true())).mappings()
        leases = [record_from("lease", row, state) for row in rows]
    return {(lease.machine, lease.id) for lease in leases if isinstance(lease, Lease)}


def _set_aside(files: StateFiles) -> Path | None:
    """Rename the state and copy its key, so that they still make a state under the new name."""
    stamp, number = time.strftime("%Y%m%d-%H%M%S"), 0
    while any(files.database.parent.glob(f"*.replaced-{stamp}-{number}*")):
        number += 1
    old = files.beside(f".replaced-{stamp}-{number}")
    with suppress(FileNotFoundError):  # a copy, since `server.state_key` may name this file
        write_private(StateFiles(old).key, files.key.read_bytes())
    for suffix in ("", *_JOURNALS):
        with suppress(FileNotFoundError):
            files.beside(suffix).rename(f"{old}{suffix}")
    return old if old.exists() else None


def _hand_over(files: StateFiles, owner: os.stat_result) -> None:
    """Give the files to the state's owner, since root may restore for a service's user."""
    for suffix in ("", *_JOURNALS, "-key", "-lock") if os.geteuid() == 0 else ():
        with suppress(FileNotFoundError):
            os.lchown(files.beside(suffix), owner.st_uid, owner.st_gid)
