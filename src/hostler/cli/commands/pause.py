"""`hostler pause`: stops a pool from taking new work."""

from pathlib import Path

import click

from hostler.cli.support.operations import act, complete
from hostler.cli.support.options import config_option, json_option


@click.command("pause")
@click.argument("pool", shell_complete=complete("pools"))
@config_option
@json_option
def command(pool: str, config_path: Path, as_json: bool) -> None:
    """Stop a pool from taking new work.

    Running jobs go on, and its queued jobs wait or go to other pools. The pause outlives restarts.
    """
    act(config_path, "pause", pool, ("pools",), as_json=as_json)
