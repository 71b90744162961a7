"""Keeps daily sums of cost, which outlive the records that they come from.

An ended machine or runner is added to the `costs` table and marked as `counted` in one transaction,
and only then may it be pruned. A reader adds the records that are not counted yet, from the same
snapshot. So each record is in every report exactly once.
"""

import hashlib
import json
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import inf

from sqlalchemy import ColumnElement, Connection, Row, Table, false, func, select, true
from sqlalchemy.dialects import postgresql, sqlite

from hostler.core.model import spans
from hostler.core.model.records import Job, Lease, Machine, Memo, Record, Runner
from hostler.costs.charges import DAY, Amount, Charges, Key
from hostler.costs.question import Question
from hostler.costs.report import Period
from hostler.errors import StateError
from hostler.store import schema
from hostler.store.database import Database
from hostler.store.rows import indexable, record_of
from hostler.store.versions import version_of

KEPT_DAYS = 800  # so that any month of last year can be compared with the year before
SETTLES_IN = 600.0  # until then, the forge may still name an ended runner's job
AT_A_TIME = 200  # records of each kind, since commits wait meanwhile
FIRST_VERSION = 3  # of the state; an older one has counted nothing

_MACHINES, _RUNNERS, _LEASES, _JOBS, _MEMOS = (
    schema.RECORD_TABLES[kind] for kind in ("machine", "runner", "lease", "job", "memo")
)
_SPANS = (_MEMOS.c.live == false()) & _MEMOS.c.id.startswith(spans.MEMOS)
_FIRST_DECISION = select(func.min(schema.decisions.c.at)).scalar_subquery()
_AMOUNTS = ("jobs", "seconds", "cost")


def prunable(table: Table) -> ColumnElement[bool]:
    """Return which of a table's ended records are no longer needed for counting."""
    uncounted = _RUNNERS.c.counted.is_(None)
    # A runner is counted with its machine and its job, which end about when it does.
    waiting = select(func.min(_RUNNERS.c.updated_at)).where(uncounted, _RUNNERS.c.live == false())
    oldest = waiting.scalar_subquery()
    unneeded = oldest.is_(None) | (table.c.updated_at < oldest - SETTLES_IN)
    if table is _JOBS:
        its_runner = (_RUNNERS.c.id == _JOBS.c.runner) & uncounted
        return unneeded & ~select(_RUNNERS.c.id).where(its_runner).exists()
    if table is _MACHINES:
        return unneeded & table.c.counted.is_not(None)
    if table is _MEMOS:
        return ~_MEMOS.c.id.startswith(spans.MEMOS)
    return table.c.counted.is_not(None) if "counted" in table.c else true()


def count_ended(connection: Connection, database: Database, now: float, before: float = inf) -> int:
    """Add some of the records that ended before then to the sums, and return how many."""
    since = schema.installation.c.costs_since
    unset = since.is_(None) & _FIRST_DECISION.is_not(None)
    connection.execute(schema.installation.update().where(unset).values({since: _FIRST_DECISION}))
    counter, count = _Counter(connection, database, Charges(now, now)), 0
    for table, by in ((_MACHINES, before), (_RUNNERS, min(before, now - SETTLES_IN))):
        ended = table.c.counted.is_(None) & (table.c.live == false()) & (table.c.updated_at < by)
        if some := counter.add(table, ended, AT_A_TIME):
            connection.execute(table.update().where(table.c.id.in_(some)).values(counted=True))
            count += len(some)
    if some := counter.add(_MEMOS, _SPANS, AT_A_TIME):
        connection.execute(_MEMOS.delete().where(_MEMOS.c.id.in_(some)))
    if sums := counter.sums():
        _add(connection, sums)
        day = schema.costs.c.day
        latest = min(int(now // DAY), connection.scalar(select(func.max(day))) or 0)
        connection.execute(schema.costs.delete().where(day < latest - KEPT_DAYS))
    return count + len(some)


def read(database: Database, question: Question, now: float, is_running: bool) -> Period:
    """Return a period's sums. With hostler stopped, jobs count only until its last commit."""
    with database.reading() as connection:
        has_sums = version_of(connection, database) >= FIRST_VERSION
        committed_at = connection.scalar(select(schema.installation.c.committed_at)) or 0.0
        now = max(now, committed_at)
        charges = Charges(now, now if is_running else committed_at)
        counter = _Counter(connection, database, charges, has_sums)
        for table in (_MACHINES, _RUNNERS):
            counter.add(table, table.c.counted.is_(None) if has_sums else true())
        counter.add(_LEASES, (_LEASES.c.live == true()) & (_LEASES.c.key != ""))
        counter.add(_MEMOS, _SPANS)
        sums = [
            (key, amount)
            for key, amount in counter.sums()
            if key.day in question.days and question.pool in ("", key.pool)
        ]
        since = connection.scalar(select(_FIRST_DECISION))
        if has_sums:
            sums += _stored(connection, question)
            since = connection.scalar(select(schema.installation.c.costs_since)) or since
        live = connection.scalar(select(func.count()).where(_MACHINES.c.live == true()))
    kept_from = (now // DAY - KEPT_DAYS) * DAY
    return Period(sums, now, None if since is None else max(since, kept_from), live or 0)


def _stored(connection: Connection, question: Question) -> Iterator[tuple[Key, Amount]]:
    table, days = schema.costs, question.days
    group = [table.c[name] for name in ("part", "pool", *question.names)]
    query = select(*(func.sum(table.c[name]) for name in _AMOUNTS), *group).group_by(*group)
    query = query.where(table.c.day >= days.start, table.c.day < days.stop)
    if question.pool:
        query = query.where(table.c.pool == indexable(question.pool))
    for jobs, seconds, cost, *names in connection.execute(query):
        yield Key(days.start, *names), Amount(jobs, seconds, cost)


def _add(connection: Connection, sums: Iterable[tuple[Key, Amount]]) -> None:
    table = schema.costs
    insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)
    increments = {name: table.c[name] + insert.excluded[name] for name in _AMOUNTS}
    rows = [
        key._asdict()
        | {name: getattr(amount, name) for name in _AMOUNTS}
        | {"digest": hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]}
        for key, amount in sums
    ]
    if rows:
        upsert = insert.on_conflict_do_update(index_elements=["day", "digest"], set_=increments)
        connection.execute(upsert, rows)


class _Counter:
    """Adds records to `charges` within one transaction. A damaged record costs nothing."""

    def __init__(
        self, connection: Connection, database: Database, charges: Charges, has_sums: bool = True
    ) -> None:
        self._connection, self._database = connection, database
        self._charges, self._has_sums = charges, has_sums
        self._live: dict[str, Machine] = {}  # so that their runners need not read them again

    def add(self, table: Table, where: ColumnElement[bool], limit: int | None = None) -> list[str]:
        """Add a table's records, a few at a time, and return their ids."""
        query, ids = select(table.c.id, table.c.data).where(where).limit(limit), []
        for rows in self._connection.execute(query.execution_options(yield_per=500)).partitions():
            ids += [row.id for row in rows]
            self._add(list(self._decoded(table, rows)))
        return ids

    def sums(self) -> list[tuple[Key, Amount]]:
        """Return the sums so far, with their names as the table holds them."""
        return [
            (Key(key.day, str(key.part), *map(indexable, key[2:])), amount)
            for key, amount in self._charges.sums.items()
        ]

    def _add(self, records: list[Record]) -> None:
        used = {each.machine for each in records if isinstance(each, Runner | Lease)}
        read = self._having(_MACHINES, "id", {name for name in used if name not in self._live})
        machines = ChainMap(self._live, {m.id: m for m in read if isinstance(m, Machine)})
        jobs = self._jobs_of([each for each in records if isinstance(each, Runner)])
        for record in records:
            if isinstance(record, Machine):
                self._charges.add_machine(record)
                if record.live:
                    self._live[record.id] = record
            elif isinstance(record, Runner):
                its_jobs = jobs[record.job or record.id]
                self._charges.add_runner(record, machines.get(record.machine), its_jobs)
            elif isinstance(record, Lease):
                self._charges.add_lease(record, machines.get(record.machine))
            elif isinstance(record, Memo):
                self._charges.add_span(spans.Span(*record.value))

    def _jobs_of(self, runners: list[Runner]) -> dict[str, list[Job]]:
        """Return these runners' jobs, by the job's id if the runner has that, or else its own."""
        named = {runner.job for runner in runners if runner.job}
        unnamed = {runner.id for runner in runners if not runner.job and self._has_sums}
        found = defaultdict(list)
        for column, values in (("id", named), ("runner", unnamed)):
            for job in self._having(_JOBS, column, values):
                if isinstance(job, Job):
                    found[getattr(job, column)].append(job)
        return found

    def _having(self, table: Table, column: str, values: set[str]) -> Iterator[Record]:
        if values:
            where = table.c[column].in_([indexable(value) for value in values])
            query = select(table.c.id, table.c.data).where(where)
            yield from self._decoded(table, self._connection.execute(query).all())

    def _decoded(self, table: Table, rows: Iterable[Row[str, str]]) -> Iterator[Record]:
        for name, data in rows:
            with suppress(StateError):
                yield record_of(table.name.removesuffix("s"), name, data, self._database)
