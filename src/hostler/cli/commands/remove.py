"""`hostler remove`: deletes one machine."""

from pathlib import Path

import click

from hostler.cli.support.operations import act, complete, force_option, wait_option
from hostler.cli.support.options import config_option, json_option


@click.command("remove")
@click.argument("machine", shell_complete=complete("machines"))
@force_option
@wait_option
@config_option
@json_option
def command(machine: str, force: bool, wait: bool, config_path: Path, as_json: bool) -> None:
    """Delete a machine that has no job.

    MACHINE is its id, or the end of it. A pool that still needs the machine makes another.
    """
    act(config_path, "remove", machine, ("machines",), as_json=as_json, force=force, wait=wait)
