"""The current tables. A change here needs a migration and a new `VERSION`."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    text,
    types,
)
from sqlalchemy.schema import SchemaItem

VERSION = 3
SUBJECTS = ("pool", "machine", "lease", "runner", "job")

# Compared byte by byte, as in SQLite, whatever the database's language.
Text = types.Text().with_variant(types.Text(collation="C"), "postgresql")

metadata = MetaData()

# One row, in PostgreSQL alone. Replicas of different releases share it, so it may only grow.
leader = Table(
    "leader",
    MetaData(),
    *(
        Column(name, Text, nullable=False, server_default="")
        for name in ("client", "process", "url", "certificate")
    ),
    Column("expires_at", DateTime(timezone=True)),
    Column("commits", BigInteger, nullable=False, server_default="0"),
    Column("key_check", Text),
    Column("key", Text),  # only while the config gives none
)

installation = Table(
    "installation",
    metadata,
    Column("id", Text, primary_key=True),
    Column("committed_at", Double),
    Column("costs_since", Double),  # the oldest decision when costs were first counted
)

# See `costs.py`. The names together may be too long for a key, so their digest stands in.
costs = Table(
    "costs",
    metadata,
    Column("day", Integer, primary_key=True, autoincrement=False),
    Column("digest", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("part", "pool", "repo", "workflow", "job")),
    Column("jobs", Integer, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("cost", Double, nullable=False),
)

decisions = Table(
    "decisions",
    metadata,
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("at", Double, nullable=False, index=True),
    Column("kind", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("warning", Boolean, nullable=False),
    *(Column(subject, Text) for subject in SUBJECTS),
    # The message's `Reason`, and how much of it comes before its detail. Null in older rows.
    Column("code", Text),
    Column("summary_length", Integer),
    *(
        Index(
            f"ix_decisions_{subject}",
            subject,
            sqlite_where=text(f"{subject} IS NOT NULL"),
            postgresql_where=text(f"{subject} IS NOT NULL"),
        )
        for subject in SUBJECTS
    ),
)


def _records(name: str, *extras: SchemaItem) -> Table:
    """Define a table of records, with each record as JSON in `data`.

    Any extra column but `sealed` and `counted` repeats one of the record's fields, for queries.
    """
    return Table(
        name,
        metadata,
        Column("id", Text, primary_key=True),
        Column("live", Boolean, nullable=False),
        Column("updated_at", Double, nullable=False),
        Column("data", Text, nullable=False),
        *extras,
        Index(f"ix_{name}_age", "live", "updated_at"),
    )


def _countable(name: str, *extras: SchemaItem) -> Table:
    """Define a table of records that are added to `costs` once they have ended."""
    where = text("counted IS NULL")
    index = Index(
        f"ix_{name}_uncounted", "live", "updated_at", sqlite_where=where, postgresql_where=where
    )
    return _records(name, *extras, Column("counted", Boolean), index)


RECORD_TABLES = {
    "machine": _countable("machines", Column("pool", Text)),
    "lease": _records("leases", Column("pool", Text), Column("key", Text, index=True)),
    "runner": _countable(
        "runners", Column("pool", Text), Column("forge", Text), Column("sealed", LargeBinary)
    ),
    # A re-run may reuse a job's id. Each attempt has its own row.
    "job": _records(
        "jobs",
        Column("created_at", Double, primary_key=True),
        Column("forge", Text),
        Column("run", Text, index=True),
        Column("url", Text, index=True),
        Column("runner", Text, index=True),
    ),
    "problem": _records("problems"),
    "memo": _records("memos"),
}
