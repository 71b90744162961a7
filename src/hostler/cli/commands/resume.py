"""`hostler resume`: undoes a pause or a drain."""

from pathlib import Path

import click

from hostler.cli.support.operations import act, complete
from hostler.cli.support.options import config_option, json_option


@click.command("resume")
@click.argument("pool", shell_complete=complete("pools"))
@config_option
@json_option
def command(pool: str, config_path: Path, as_json: bool) -> None:
    """Let a paused or drained pool work again."""
    act(config_path, "resume", pool, ("pools",), as_json=as_json)
