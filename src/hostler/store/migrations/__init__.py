"""Upgrades an older state's tables. Only this package imports Alembic.

Each file in `versions/` is one migration. `store/versions.py` decides when to run them.
"""

from collections.abc import Sequence
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection

HERE = Path(__file__).parent


def upgrade(
    connection: Connection, to: str = "head", versions: Sequence[Path] = (HERE / "versions",)
) -> None:
    """Migrate within the caller's transaction, so a migration that fails changes nothing."""
    config = Config(attributes={"connection": connection})
    for option, value in {
        "script_location": str(HERE),
        "version_locations": ":".join(map(str, versions)),
        "path_separator": ":",
    }.items():
        config.set_main_option(option, value.replace("%", "%%"))
    command.upgrade(config, to)
