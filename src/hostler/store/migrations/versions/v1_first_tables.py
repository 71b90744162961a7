"""The first tables. Like every migration, this is frozen, and so imports nothing of ours."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "installation",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("committed_at", sa.Double),
    )
    subjects = ("pool", "machine", "lease", "runner", "job")
    op.create_table(
        "decisions",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("at", sa.Double, nullable=False, index=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("warning", sa.Boolean, nullable=False),
        *(sa.Column(name, sa.Text) for name in subjects),
    )
    for name in subjects:
        known = sa.text(f"{name} IS NOT NULL")
        op.create_index(
            f"ix_decisions_{name}", "decisions", [name], sqlite_where=known, postgresql_where=known
        )
    extras: dict[str, list[sa.Column[Any]]] = {
        "machines": [sa.Column("pool", sa.Text)],
        "leases": [sa.Column("pool", sa.Text), sa.Column("key", sa.Text, index=True)],
        "runners": [
            sa.Column("pool", sa.Text),
            sa.Column("forge", sa.Text),
            sa.Column("sealed", sa.LargeBinary),
        ],
        "jobs": [
            sa.Column("created_at", sa.Double, primary_key=True),
            sa.Column("forge", sa.Text),
            sa.Column("run", sa.Text, index=True),
            sa.Column("url", sa.Text, index=True),
        ],
        "problems": [],
        "memos": [],
    }
    for table, columns in extras.items():
        op.create_table(
            table,
            sa.Column("id", sa.Text, primary_key=True),
            sa.Column("live", sa.Boolean, nullable=False),
            sa.Column("updated_at", sa.Double, nullable=False),
            sa.Column("data", sa.Text, nullable=False),
            *columns,
        )
        op.create_index(f"ix_{table}_age", table, ["live", "updated_at"])
