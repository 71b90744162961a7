"""Keeps daily sums of cost, which outlive the records that they come from.

An ended machine or runner is added to the `costs` table and marked as `counted` in one transaction,
and only then may it be pruned. A reader adds the records that are not counted yet, from the same
snapshot. So each record is in every report exactly once.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import inf
from typing import TypeVar

from sqlalchemy import ColumnElement, Connection, Table, false, func, select, true
from sqlalchemy.dialects import postgresql, sqlite

from hostler.core.model import spans
from hostler.core.model.records import Job, Lease, Machine, Memo, Runner
from hostler.costs.charges import DAY, Amount, Charges, Key
from hostler.costs.question import Question
from hostler.costs.report import Period
from hostler.errors import StateError
from hostler.store import schema
from hostler.store.database import Database
from hostler.store.rows import indexable, record_of
from hostler.store.versions import version_of

R = TypeVar("R", Job, Lease, Machine, Memo, Runner)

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
    if table is _JOBS:
        its_runner = (_RUNNERS.c.id == _JOBS.c.runner) & _RUNNERS.c.counted.is_(None)
        return ~select(_RUNNERS.c.id).where(its_runner).exists()
    if table is _MEMOS:
        return ~_MEMOS.c.id.startswith(spans.MEMOS)
    return table.c.counted.is_not(None) if "counted" in table.c else true()


def count_ended(connection: Connection, database: Database, now: float, before: float = inf) -> int:
    """Add some of the records that ended before then to the sums, and return how many."""
    records = _Records(connection, database)

    def ended(table: Table, by: float) -> ColumnElement[bool]:
        return table.c.counted.is_(None) & (table.c.live == false()) & (table.c.updated_at < by)

    machines = records.where(Machine, ended(_MACHINES, before), AT_A_TIME)
    runners = records.where(Runner, ended(_RUNNERS, min(before, now - SETTLES_IN)), AT_A_TIME)
    memos = records.where(Memo, _SPANS, AT_A_TIME)
    since = schema.installation.c.costs_since
    unset = since.is_(None) & _FIRST_DECISION.is_not(None)
    connection.execute(schema.installation.update().where(unset).values({since: _FIRST_DECISION}))
    if not (machines or runners or memos):
        return 0
    _add(connection, records.charges(machines, runners, {}, memos, now, now))
    for table, some in ((_MACHINES, machines), (_RUNNERS, runners)):
        connection.execute(table.update().where(table.c.id.in_(some)).values(counted=True))
    connection.execute(_MEMOS.delete().where(_MEMOS.c.id.in_(memos)))
    day = schema.costs.c.day
    latest = min(int(now // DAY), connection.scalar(select(func.max(day))) or 0)
    connection.execute(schema.costs.delete().where(day < latest - KEPT_DAYS))
    return len(machines) + len(runners) + len(memos)


def read(database: Database, question: Question, now: float, is_running: bool) -> Period:
    """Return a period's sums. With hostler stopped, jobs count only until its last commit."""
    with database.reading() as connection:
        has_sums = version_of(connection, database) >= FIRST_VERSION
        records = _Records(connection, database, has_sums)
        committed_at = connection.scalar(select(schema.installation.c.committed_at)) or 0.0
        now = max(now, committed_at)
        machines = records.where(Machine, _MACHINES.c.counted.is_(None) if has_sums else true())
        runners = records.where(Runner, _RUNNERS.c.counted.is_(None) if has_sums else true())
        leases = records.where(Lease, (_LEASES.c.live == true()) & (_LEASES.c.key != ""))
        memos, seen_at = records.where(Memo, _SPANS), now if is_running else committed_at
        sums = [
            (key, amount)
            for key, amount in records.charges(machines, runners, leases, memos, now, seen_at)
            if key.day in question.days and question.pool in ("", key.pool)
        ]
        since = connection.scalar(select(_FIRST_DECISION))
        if has_sums:
            sums += _stored(connection, question)
            since = connection.scalar(select(schema.installation.c.costs_since)) or since
    kept_from = (now // DAY - KEPT_DAYS) * DAY
    live = sum(machine is not None and machine.live for machine in machines.values())
    return Period(sums, now, None if since is None else max(since, kept_from), live)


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


class _Records:
    """Reads records within one transaction. A damaged one reads as None, and costs nothing."""

    def __init__(self, connection: Connection, database: Database, has_sums: bool = True) -> None:
        self._connection, self._database, self._has_sums = connection, database, has_sums

    def where(
        self, sort: type[R], condition: ColumnElement[bool], limit: int | None = None
    ) -> dict[str, R | None]:
        return dict(self._each(sort, condition, limit))

    def charges(
        self,
        machines: dict[str, Machine | None],
        runners: dict[str, Runner | None],
        leases: dict[str, Lease | None],
        memos: dict[str, Memo | None],
        now: float,
        seen_at: float,
    ) -> list[tuple[Key, Amount]]:
        """Return the sums of these records, with their names as the table holds them."""
        ours = list(filter(None, runners.values()))
        known = {machine.id: machine for machine in filter(None, machines.values())}
        others = self._having(Machine, "id", {runner.machine for runner in ours} - known.keys())
        charges = Charges(known | {machine.id: machine for machine in others}, now, seen_at)
        jobs = self._jobs_of(ours)
        for machine in known.values():
            charges.add_machine(machine)
        for runner in ours:
            charges.add_runner(runner, [*jobs[runner.id], *jobs[runner.job]])
        for lease in filter(None, leases.values()):
            charges.add_lease(lease)
        for memo in filter(None, memos.values()):
            charges.add_span(spans.Span(*memo.value))
        return [
            (Key(key.day, str(key.part), *map(indexable, key[2:])), amount)
            for key, amount in charges.sums.items()
        ]

    def _jobs_of(self, runners: list[Runner]) -> dict[str, list[Job]]:
        """Return these runners' jobs, by the job's id if the runner has that, or else its own."""
        found = defaultdict(list)
        for job in self._having(Job, "id", {runner.job for runner in runners if runner.job}):
            found[job.id].append(job)
        unnamed = {runner.id for runner in runners if not runner.job and self._has_sums}
        for job in self._having(Job, "runner", unnamed):
            found[job.runner].append(job)
        return found

    def _having(self, sort: type[R], column: str, values: set[str]) -> Iterator[R]:
        table, wanted = schema.RECORD_TABLES[sort.__name__.lower()], list(map(indexable, values))
        for at in range(0, len(wanted), AT_A_TIME):
            found = self._each(sort, table.c[column].in_(wanted[at : at + AT_A_TIME]))
            yield from (record for _, record in found if record)

    def _each(
        self, sort: type[R], condition: ColumnElement[bool], limit: int | None = None
    ) -> Iterator[tuple[str, R | None]]:
        kind = sort.__name__.lower()
        table = schema.RECORD_TABLES[kind]
        query = select(table.c.id, table.c.data).where(condition).limit(limit)
        for name, data in self._connection.execute(query).all():
            try:
                record = record_of(kind, name, data, self._database)
            except StateError:
                record = None
            yield name, record if isinstance(record, sort) else None
