"""Room inside SQLite's own files, so that commits go on when a job has filled the disk.

hostler must commit before it deletes that job's machine. A spare file would not do: the job could
take its room as soon as it was removed. Free pages, and a log that is already long, are ours alone.
"""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager

from sqlalchemy import Connection

from hostler.store import bulk, schema
from hostler.store.sqlite import Sqlite

RESERVE = 8 * 2**20  # more than a thousand jobs' history, and twice the log's usual length
_NAME = "reserve"


def top_up(database: Sqlite, transaction: Callable[[], AbstractContextManager[Connection]]) -> None:
    """Write one large row and delete it. In one transaction, its pages would never be written."""
    with transaction() as connection:
        pragmas = ("freelist_count", "page_size")
        pages, size = (
            connection.exec_driver_sql(f"PRAGMA {name}").scalar_one() for name in pragmas
        )
    with database.failures("read"):
        log = database.files.beside("-wal").stat().st_size
    if pages * size >= RESERVE // 2 and log >= RESERVE:
        return
    memos = schema.RECORD_TABLES["memo"]
    data = json.dumps({"id": _NAME, "value": "." * RESERVE, "live": False})
    with transaction() as connection:
        bulk.upsert(
            connection, memos, [{"id": _NAME, "live": False, "updated_at": 0, "data": data}]
        )
    with transaction() as connection:
        connection.execute(memos.delete().where(memos.c.id == _NAME))
