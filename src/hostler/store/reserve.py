"""Room inside SQLite's own files, so that commits go on when a job has filled the disk.

hostler must commit before it deletes that job's machine. A spare file would not do: the job could
take its room as soon as it was removed. Free pages, and a log that is already long, are ours alone.

The log must never take the last of the disk. It can start again only once its pages have been
copied into the database, which needs room for them.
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
    """Keep the log short enough for the disk. Returns the reserve to write now, or 0."""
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
    """Write one large row and delete it. In one transaction, its pages would never be written."""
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
