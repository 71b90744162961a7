"""`hostler drain`: empties a pool or a machine once its jobs have finished."""

from pathlib import Path

import click

from hostler.cli.support.operations import act, complete, force_option, wait_option
from hostler.cli.support.options import config_option, json_option

KINDS = ("pools", "machines")


@click.command("drain")
@click.argument("target", metavar="POOL|MACHINE", shell_complete=complete(*KINDS))
@force_option
@wait_option
@config_option
@json_option
def command(target: str, force: bool, wait: bool, config_path: Path, as_json: bool) -> None:
    """Empty a pool or a machine, and let its jobs finish.

    A drained pool starts nothing until `hostler resume`, even across restarts.
    """
    act(config_path, "drain", target, KINDS, as_json=as_json, force=force, wait=wait)
