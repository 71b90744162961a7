"""Reserves space inside SQLite's files, so that commits still work when a job fills the disk.

hostler must commit before it can delete that job's machine. A spare file would not do, since the
job could take the space as soon as the file was removed. Free pages in the database, and a
write-ahead log that is already long, can be used only by SQLite.

The log must never take the last of the disk. It can be reused only after its pages are copied into
the database, which needs space for them.
"""

import json
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from sqlalchemy import Connection

from hostler.store import bulk, schema
from hostler.store.sqlite import Sqlite

RESERVE = 8 * 2**20  # more than a thousand jobs' history, and twice the log's usual length
SIZES = tuple(RESERVE >> halvings for halvings in range(8))  # for a disk with less room
_NAME = "reserve"

Transaction = Callable[[], AbstractContextManager[Connection]]


def fit_log(database: Sqlite, transaction: Transaction) -> int:
    """Limit the write-ahead log to what the disk allows. Return the bytes to reserve now, or 0."""
    with transaction() as connection:
        pages, page_size = (
            connection.exec_driver_sql(f"PRAGMA {name}").scalar_one()
            for name in ("freelist_count", "page_size")
        )
        free, log = pages * page_size, 0
        with suppress(FileNotFoundError):
            log = database.files.beside("-wal").stat().st_size
        room = shutil.disk_usage(database.files.database.parent).free * 2 // 3
        size = next((s for s in SIZES if max(0, s - log) + max(0, s - free) <= room), 0)
        connection.exec_driver_sql(f"PRAGMA wal_autocheckpoint = {max(1, size // 2 // page_size)}")
    return size if free < size // 2 or log < size else 0


def top_up(database: Sqlite, transaction: Transaction) -> None:
    """Create free pages by writing one large row and deleting it.

    That takes two transactions, since in one the pages would never be written.
    """
    if not (size := fit_log(database, transaction)):
        return
    memos = schema.RECORD_TABLES["memo"]
    data = json.dumps({"id": _NAME, "value": "." * size, "live": False})
    with transaction() as connection:
        bulk.upsert(
            connection, memos, [{"id": _NAME, "live": False, "updated_at": 0, "data": data}]
        )
    with transaction() as connection:
        connection.execute(memos.delete().where(memos.c.id == _NAME))
