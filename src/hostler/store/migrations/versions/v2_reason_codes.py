"""Give stored reasons their codes, and runners their retirement phase.

Format 1 kept a reason only as a sentence. Those that hostler acts on, or explains in a way of
their own, are recognised here by the words that format 1 used. Any other stays plain text.
Like every migration, this is frozen, and so imports nothing of ours.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

ROWS_AT_A_TIME = 2000

# By code, the sentence up to its detail.
SUMMARIES = {
    "JOB_ENDED": r"its job has ended",
    "EXITED_IN_JOB": r"it exited with -?\d+ during its job",
    "EXITED_BEFORE_JOB": r"it exited with -?\d+ before any job",
    "UNDELIVERED": r"it never received the job that the forge gave it",
    "JOB_TIME_LIMIT": r"its job passed max_job_time \(\S+ s\)",
    "LEASE_TIME_LIMIT": r"a lease on it passed max_job_time",
    "BOOT_TIMEOUT": r"it did not call home within \S+ s",
    "RUNNER_BOOT_TIMEOUT": r"its runner did not come online within \S+ s",
    "BOOTSTRAP_FAILED": r"it could not be made ready",
    "INTERRUPTED": r"the provider is taking it back",
    "STOPPED": r"it has stopped",
    "DELETED_FROM_OUTSIDE": r"it is being deleted from outside",
    "UNSCHEDULABLE": r"the provider has nowhere to run it",
    "BROKEN": r"the provider cannot run it",
    "NOT_AT_PROVIDER": r"the provider no longer has it",
    "LOG_MACHINE_LOST": r"The machine that ran this job was lost\.",
    "LOG_UNDELIVERED": r"The forge gave this job to a runner that never received it\.",
    "QUEUED_WITHOUT_POOL": r"labels .*; no pool has them all",
    "POOL_BLOCKED": r".*(?=: \d+ more in line, )",
    "CANNOT_CREATE": r"provider \S+ cannot create machines for pool \S+?",
    "CANNOT_DELETE": r"cannot delete \S+?",
    "CANNOT_READ_FORGE": r"forge \S+ cannot be read",
    "READ_IN_PART": r"forge \S+ was read only in part",
    "CANNOT_REGISTER": r"forge \S+ cannot register runners",
    "CANNOT_REGISTER_IN_REPO": r"forge \S+ cannot register runners for \S+?",
    "MACHINES_FAIL": r"machines of pool \S+ on \S+ fail",
    "MACHINES_DIE": r"machines of pool \S+ die under their runners",
    "MACHINES_END_EARLY": r"machines of pool \S+ end before any job",
    "RUNNERS_FAIL": r"runners of pool \S+ for \S+ fail",
}
# A wait's cause may begin with any other sentence, so it is tried first.
SENTENCE = re.compile(
    "(?:{})(?:: (?P<detail>.*))?".format(
        "|".join(
            f"(?P<{code}>{SUMMARIES[code]})"
            for code in sorted(SUMMARIES, key=lambda code: code != "POOL_BLOCKED")
        )
    ),
    re.DOTALL,
)
DECISIONS = ("job.queued", "pool.waiting", "machine.draining", "machine.deleting", "machine.gone")


def upgrade() -> None:
    op.add_column("decisions", sa.Column("code", sa.Text))
    op.add_column("decisions", sa.Column("summary_length", sa.Integer))
    _code_decisions()
    _rewrite("machines", lambda data: _code(data, "reason"))
    _rewrite("problems", lambda data: _code(data, "message"))
    _rewrite("runners", _runner)
    _rewrite("memos", _memo)


def _message(text: str) -> Any:
    """Return a known sentence as [code, summary, detail], and any other as it is."""
    found = SENTENCE.fullmatch(text)
    if found is None:
        return text
    code = next(code for code in SUMMARIES if found[code] is not None)
    detail = found["detail"] or ""
    return [code, found[code], _message(detail) if code == "MACHINES_FAIL" else detail]


def _code(data: dict[str, Any], *fields: str) -> None:
    data.update({name: _message(data[name]) for name in fields if name in data})


def _runner(data: dict[str, Any]) -> None:
    _code(data, "reason", "cause", "stop_reason")
    vanished, stopping = data.pop("vanished", False), data.get("stop_sent_at") is not None
    if data.get("door_closed_at") is None:
        data["retirement"] = "open"
    elif vanished:
        data["retirement"] = "stopping_vanished" if stopping else "vanished"
    else:
        data["retirement"] = "stopping" if stopping else "cordoned"


def _memo(data: dict[str, Any]) -> None:
    if data["id"].startswith("pool/"):
        data["value"]["blocker"] = data["value"].pop("obstacle")


def _rewrite(name: str, change: Callable[[dict[str, Any]], None]) -> None:
    table = sa.table(name, sa.column("id"), sa.column("data"))
    update = table.update().where(table.c.id == sa.bindparam("key"))
    for rows in _pages(sa.select(table), table.c.id):
        changes = []
        for key, text in rows:
            # A damaged row stays as it is, and is reported if it is ever read.
            with suppress(ValueError, TypeError, KeyError, AttributeError):
                change(data := json.loads(text))
                changes.append({"key": key, "data": json.dumps(data, separators=(",", ":"))})
        if changes:
            op.get_bind().execute(update, changes)


def _code_decisions() -> None:
    names = ("number", "kind", "message", "code", "summary_length")
    table = sa.table("decisions", *map(sa.column, names))
    update = table.update().where(table.c.number == sa.bindparam("key"))
    query = sa.select(table.c.number, table.c.message).where(table.c.kind.in_(DECISIONS))
    for rows in _pages(query, table.c.number):
        changes = [
            {"key": number, "code": message[0], "summary_length": len(message[1])}
            for number, text in rows
            if isinstance(message := _message(text), list)
        ]
        if changes:
            op.get_bind().execute(update, changes)


def _pages(query: sa.Select[Any], key: sa.ColumnClause[Any]) -> Iterator[Sequence[Any]]:
    """Yield a query's rows a page at a time, so that a long history is never held whole."""
    page = query = query.order_by(key).limit(ROWS_AT_A_TIME)
    while rows := op.get_bind().execute(page).all():
        yield rows
        page = query.where(key > rows[-1][0])
