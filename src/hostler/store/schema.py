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

VERSION = 2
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

    Any extra column but `sealed` repeats one of the record's fields, for queries.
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


RECORD_TABLES = {
    "machine": _records("machines", Column("pool", Text)),
    "lease": _records("leases", Column("pool", Text), Column("key", Text, index=True)),
    "runner": _records(
        "runners", Column("pool", Text), Column("forge", Text), Column("sealed", LargeBinary)
    ),
    # A re-run may reuse a job's id. Each attempt has its own row.
    "job": _records(
        "jobs",
        Column("created_at", Double, primary_key=True),
        Column("forge", Text),
        Column("run", Text, index=True),
        Column("url", Text, index=True),
    ),
    "problem": _records("problems"),
    "memo": _records("memos"),
}
