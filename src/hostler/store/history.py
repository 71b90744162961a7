"""Queries over past decisions and ended records, and their pruning."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from math import inf
from typing import Any, NoReturn

from sqlalchemy import (
    ColumnElement,
    Connection,
    RowMapping,
    Select,
    Table,
    false,
    select,
    tuple_,
)

from hostler.core.model.records import Decision, Record
from hostler.costs.question import Question
from hostler.costs.report import Period
from hostler.errors import StateError
from hostler.store import bulk, costs, schema
from hostler.store.database import Database
from hostler.store.opening import open_existing
from hostler.store.rows import decision_from, indexable, record_from

Transaction = Callable[[], AbstractContextManager[Connection]]


def _matching(table: Table, wanted: dict[str, str]) -> list[ColumnElement[bool]]:
    return [table.c[name] == indexable(value) for name, value in wanted.items() if value]


class History:
    """Every call blocks. Reads may come from any thread, and block no commit."""

    def __init__(self, database: Database, transaction: Transaction) -> None:
        self._database = database
        self._transaction = transaction

    @classmethod
    def read_only(cls, location: str) -> "History":
        """Open a state's history without its lock. hostler may be running or not."""
        database = open_existing(location)

        def refuse() -> NoReturn:
            raise StateError(f"{database.name} was opened for reading")

        return cls(database, refuse)

    def _read(self, query: Select[Any]) -> list[RowMapping]:
        with self._database.reading() as connection:
            return list(connection.execute(query).mappings())

    def installation_id(self) -> str:
        return str(self._read(select(schema.installation.c.id))[0]["id"])

    def decisions(self, *, since: float = -inf, limit: int = 200, **about: str) -> list[Decision]:
        """Return the last `limit` decisions, oldest first.

        `about` filters by pool, machine, lease, runner or job.
        """
        table = schema.decisions
        query = select(table).where(*_matching(table, about))
        if since > -inf:
            query = query.where(table.c.at >= since)
        rows = self._read(query.order_by(table.c.number.desc()).limit(limit))
        return [decision_from(row) for row in reversed(rows)]

    def decisions_between(
        self, start: float, end: float, kinds: Iterable[str], limit: int = 200, **about: str
    ) -> list[Decision]:
        """Return the last `limit` decisions of these kinds in a span of time, oldest first."""
        table = schema.decisions
        at, number = table.c.at, table.c.number
        # A span of numbers, unlike one of times, narrows the search in the subject's own index.
        first = select(number).where(at >= start).order_by(at, number).limit(1)
        last = select(number).where(at <= end).order_by(at.desc(), number.desc()).limit(1)
        query = select(table).where(
            number >= first.correlate(None).scalar_subquery(),
            number <= last.correlate(None).scalar_subquery(),
            table.c.kind.in_(list(kinds)),
            *_matching(table, about),
        )
        rows = self._read(query.order_by(number.desc()).limit(limit))
        return [decision_from(row) for row in reversed(rows)]

    def records(self, kind: str, column: str, values: Iterable[str]) -> list[Record]:
        """Return the records, live or not, with one of these values, in order of last change."""
        table = schema.RECORD_TABLES[kind]
        return self._latest(kind, table.c[column].in_([indexable(value) for value in values]))

    def jobs_under(self, page: str) -> list[Record]:
        """Return the jobs whose URL is `page` or lies below it, in order of last change."""
        url, page = schema.RECORD_TABLES["job"].c.url, indexable(page)
        return self._latest("job", (url == page) | ((url > f"{page}/") & (url < f"{page}0")))

    def _latest(self, kind: str, condition: ColumnElement[bool], limit: int = 1000) -> list[Record]:
        table = schema.RECORD_TABLES[kind]
        query = select(table).where(condition).order_by(table.c.updated_at.desc()).limit(limit)
        return [record_from(kind, row, self._database) for row in reversed(self._read(query))]

    def record(self, kind: str, record_id: str) -> Record | None:
        """Return a record as last committed, live or not. For a re-run job, the latest attempt."""
        table = schema.RECORD_TABLES[kind]
        query = select(table).where(table.c.id == indexable(record_id))
        rows = self._read(query.order_by(*(key.desc() for key in table.primary_key)).limit(1))
        return record_from(kind, rows[0], self._database) if rows else None

    def ended(
        self,
        kind: str,
        *,
        since: float = -inf,
        before: float = inf,
        limit: int = 200,
        **having: str,
    ) -> list[Record]:
        """Return the last `limit` records to end, oldest first.

        `having` filters by id, pool, forge or run, where the kind has that column.
        """
        table = schema.RECORD_TABLES[kind]
        at = table.c.updated_at
        query = select(table).where(table.c.live == false(), at >= since, at < before)
        rows = self._read(query.where(*_matching(table, having)).order_by(at.desc()).limit(limit))
        return [record_from(kind, row, self._database) for row in reversed(rows)]

    def each_ended(self, kind: str, since: float) -> Iterator[Record]:
        """Yield every record that ended since then, from one snapshot."""
        table = schema.RECORD_TABLES[kind]
        query = select(table).where(table.c.live == false(), table.c.updated_at >= since)
        with self._database.reading() as connection:
            for row in connection.execute(query.execution_options(yield_per=1000)).mappings():
                yield record_from(kind, row, self._database)

    def notes(self, prefix: str) -> list[Any]:
        """Return the values of the notes whose names begin with `prefix`."""
        table = schema.RECORD_TABLES["memo"]
        query = select(table.c.data).where(table.c.live == false(), table.c.id.startswith(prefix))
        return [json.loads(row["data"])["value"] for row in self._read(query)]

    def keep_notes(self, notes: Mapping[str, Any], now: float) -> None:
        """Store JSON values by name.

        They are stored as ended memos, so the core never loads them and they are pruned with
        history.
        """
        table = schema.RECORD_TABLES["memo"]
        memos = ({"id": name, "value": value, "live": False} for name, value in notes.items())
        rows = [
            {"id": memo["id"], "live": False, "updated_at": now, "data": json.dumps(memo)}
            for memo in memos
        ]
        if not rows:
            return
        with self._transaction() as connection:
            bulk.upsert(connection, table, rows)

    def costs(self, question: Question, now: float, is_running: bool = True) -> Period:
        """Return what machines and jobs have cost in a period."""
        return costs.read(self._database, question, now, is_running)

    def count_costs(self, now: float) -> int:
        """Add some ended records to the daily sums, which are quicker to read. Return how many."""
        with self._transaction() as connection:
            return costs.count_ended(connection, self._database, now)

    def prune(self, before: float, limit: int = 1000) -> int:
        """Delete up to `limit` old decisions and ended records, and return how many.

        Call it until it returns 0. Commits can run between the calls. Records are added to the
        sums of cost first, and a call that only does that returns their number.
        """
        old = {schema.decisions: schema.decisions.c.at < before}
        for table in schema.RECORD_TABLES.values():
            ended = (table.c.live == false()) & (table.c.updated_at < before)
            old[table] = ended & costs.prunable(table)
        removed = 0
        with self._transaction() as connection:
            counted = costs.count_ended(connection, self._database, time.time(), before)
            for table, condition in old.items():
                batch = select(*table.primary_key).where(condition).limit(limit - removed)
                chosen = tuple_(*table.primary_key).in_(batch.correlate(None))
                removed += connection.execute(table.delete().where(chosen)).rowcount
        return removed or counted
