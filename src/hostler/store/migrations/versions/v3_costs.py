"""Daily sums of cost. No record is counted yet, so they will cover all that the history holds."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"

_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    names = ("part", "pool", "repo", "workflow", "job")
    op.create_table(
        "costs",
        sa.Column("day", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("digest", _TEXT, primary_key=True),
        *(sa.Column(name, _TEXT, nullable=False) for name in names),
        sa.Column("jobs", sa.Integer, nullable=False),
        sa.Column("seconds", sa.Double, nullable=False),
        sa.Column("cost", sa.Double, nullable=False),
    )
    op.add_column("installation", sa.Column("costs_since", sa.Double))
    op.add_column("jobs", sa.Column("runner", _TEXT))
    op.create_index("ix_jobs_runner", "jobs", ["runner"])
    uncounted = sa.text("counted IS NULL")
    for table in ("machines", "runners"):
        op.add_column(table, sa.Column("counted", sa.Boolean))
        op.create_index(
            f"ix_{table}_uncounted",
            table,
            ["live", "updated_at"],
            sqlite_where=uncounted,
            postgresql_where=uncounted,
        )
