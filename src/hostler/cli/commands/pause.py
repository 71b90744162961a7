"""`hostler pause`: stops a pool from taking new work."""

import click

from hostler.cli.support.api_client import Api, api_options
from hostler.cli.support.operations import act, complete
from hostler.cli.support.options import json_option


@click.command("pause")
@click.argument("pool", shell_complete=complete("pools"))
@api_options
@json_option
def command(pool: str, api: Api, as_json: bool) -> None:
    """Stop a pool from taking new work.

    Running jobs go on, and its queued jobs wait or go to other pools. The pause outlives restarts.
    """
    act(api, "pause", pool, ("pools",), as_json=as_json)
