"""`hostler remove`: deletes one machine."""

import click

from hostler.cli.support.api_client import Api, api_options
from hostler.cli.support.operations import act, complete, force_option, wait_option
from hostler.cli.support.options import json_option


@click.command("remove")
@click.argument("machine", shell_complete=complete("machines"))
@force_option
@wait_option
@api_options
@json_option
def command(machine: str, force: bool, wait: bool, api: Api, as_json: bool) -> None:
    """Delete a machine that has no job.

    MACHINE is its id, or the end of it. A pool that still needs the machine makes another.
    """
    act(api, "remove", machine, ("machines",), as_json=as_json, force=force, wait=wait)
