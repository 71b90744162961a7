"""`hostler resume`: undoes a pause or a drain."""

import click

from hostler.cli.support.api_client import Api, api_options
from hostler.cli.support.operations import act, complete
from hostler.cli.support.options import json_option


@click.command("resume")
@click.argument("pool", shell_complete=complete("pools"))
@api_options
@json_option
def command(pool: str, api: Api, as_json: bool) -> None:
    """Let a paused or drained pool work again."""
    act(api, "resume", pool, ("pools",), as_json=as_json)
