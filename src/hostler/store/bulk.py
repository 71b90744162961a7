"""Writes many rows in few statements.

The driver releases the GIL at each statement, and is slow to get it back from a busy event loop.
With one statement for each row, commits would be slowest just when they are largest.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, Table

MAX_ROWS = 64  # in one statement, which keeps within the oldest SQLite's 999 parameters

Row = Mapping[str, Any]


def upsert(connection: Connection, table: Table, rows: Sequence[Row]) -> None:
    """Insert or update rows. Of rows with one key the last wins. A missing key is generated."""
    names = tuple(rows[0])
    key = tuple(column.name for column in table.primary_key if column.name in names)
    if key and len(rows) > 1:
        rows = list(dict(zip(map(itemgetter(*key), rows), rows, strict=True)).values())
    values, mark = itemgetter(*names), _mark(connection)
    for some in _pieces(rows):
        statement = _insert(table.name, names, key, len(some), mark)
        connection.exec_driver_sql(statement, tuple(v for row in some for v in values(row)))


def for_each(connection: Connection, statement: Callable[[str], str], ids: Sequence[str]) -> None:
    """Run a statement over the ids in chunks. `statement` is given each chunk's placeholders."""
    for some in _pieces(ids):
        connection.exec_driver_sql(statement(", ".join([_mark(connection)] * len(some))), (*some,))


def _mark(connection: Connection) -> str:
    return "?" if connection.dialect.paramstyle == "qmark" else "%s"


def _pieces(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Split into chunks whose sizes are powers of two, so that few statements need preparing."""
    first = 0
    while left := len(items) - first:
        size = min(MAX_ROWS, 1 << left.bit_length() - 1)
        yield items[first : first + size]
        first += size


@cache
def _insert(table: str, names: tuple[str, ...], key: tuple[str, ...], rows: int, mark: str) -> str:
    """Return a multi-row upsert, whose syntax is the same in SQLite and PostgreSQL."""
    row = f"({', '.join([mark] * len(names))})"
    insert = f"INSERT INTO {table} ({', '.join(names)}) VALUES {', '.join([row] * rows)}"
    if not key:
        return insert
    changes = ", ".join(f"{name} = excluded.{name}" for name in names if name not in key)
    return f"{insert} ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}"
