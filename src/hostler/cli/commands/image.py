"""`hostler image`: builds, lists and deletes baked images, whether or not hostler is running."""

import json
import time
from pathlib import Path
from typing import Any

import click

from hostler.cli.support import baking
from hostler.cli.support.operations import complete
from hostler.cli.support.options import config_option, json_option
from hostler.cli.support.tables import print_table, rough_duration
from hostler.errors import HostlerError
from hostler.util.text import printable

pool_option = click.option("--pool", required=True, shell_complete=complete("pools"))


@click.group("image")
def command() -> None:
    """Build, list and delete baked images."""


@command.command()
@pool_option
@config_option
@json_option
def build(pool: str, config_path: Path, as_json: bool) -> None:
    """Bake an image for a pool, on each of its providers.

    It boots one machine, prepares it, puts the runner on it, removes its identity and secrets, and
    saves it. Once a trial machine from the image has passed, the pool's new machines start from it,
    until the pool's settings change. A running hostler does the work, with the config that it has.
    """
    rows = [row for row in baking.build(config_path, pool) if row["pool"] == pool]
    _show(rows, as_json)
    if failed := [row["provider"] for row in rows if row["error"]]:
        raise HostlerError(f"no new image for {pool} on {', '.join(failed)}")


@command.command("list")
@config_option
@json_option
def list_images(config_path: Path, as_json: bool) -> None:
    """Show each pool's baked image, and the builds that are under way or have failed."""
    _show(baking.status(config_path), as_json)


@command.command()
@pool_option
@config_option
@json_option
def delete(pool: str, config_path: Path, as_json: bool) -> None:
    """Delete a pool's baked images. With `bake = true`, a running hostler then bakes new ones."""
    _show(baking.delete(config_path, pool), as_json)


def _show(rows: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps({"images": rows}, indent=2))
    elif not rows:
        click.echo("No pool has a baked image.")
    else:
        print_table(("pool", "provider", "age", "note", "image"), map(_cells, rows))


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    age = rough_duration(time.time() - row["built_at"]) if row["image"] else ""
    use = "in use" if row["in_use"] else "not in use: it has gone, or its settings have changed"
    notes = (row["image"] and use, row["step"], row["error"] and f"failed: {row['error']}")
    return (
        row["pool"],
        row["provider"],
        age,
        printable("; ".join(filter(None, notes))),
        row["image"],
    )
