"""Writes many rows in few statements.

The driver gives up the interpreter's lock at each statement, and on a busy loop is slow to get it
back. A statement for each row would make a commit longest just when it is largest.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, Table

MAX_ROWS = 64  # in one statement, which keeps within the oldest SQLite's 999 parameters

Row = Mapping[str, Any]


def upsert(connection: Connection, table: Table, rows: Sequence[Row]) -> None:
    """Of rows with one key, the last stands. A key that the rows lack is left to the database."""
    names = tuple(rows[0])
    key = tuple(column.name for column in table.primary_key if column.name in names)
    if key and len(rows) > 1:
        rows = list(dict(zip(map(itemgetter(*key), rows), rows, strict=True)).values())
    values, mark = itemgetter(*names), _mark(connection)
    for some in _pieces(rows):
        statement = _insert(table.name, names, key, len(some), mark)
        connection.exec_driver_sql(statement, tuple(v for row in some for v in values(row)))


def for_each(connection: Connection, statement: Callable[[str], str], ids: Sequence[str]) -> None:
    """`statement` is given the marks that stand for some of the ids."""
    for some in _pieces(ids):
        connection.exec_driver_sql(statement(", ".join([_mark(connection)] * len(some))), (*some,))


def _mark(connection: Connection) -> str:
    return "?" if connection.dialect.paramstyle == "qmark" else "%s"


def _pieces(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """In powers of two, so that there are few statements to prepare."""
    first = 0
    while left := len(items) - first:
        size = min(MAX_ROWS, 1 << left.bit_length() - 1)
        yield items[first : first + size]
        first += size


@cache
def _insert(table: str, names: tuple[str, ...], key: tuple[str, ...], rows: int, mark: str) -> str:
    """SQLite and PostgreSQL spell this alike."""
    row = f"({', '.join([mark] * len(names))})"
    insert = f"INSERT INTO {table} ({', '.join(names)}) VALUES {', '.join([row] * rows)}"
    if not key:
        return insert
    changes = ", ".join(f"{name} = excluded.{name}" for name in names if name not in key)
    return f"{insert} ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}"
