"""`hostler resume`: undoes a pause or a drain."""

import click

from hostler.cli.support.api_client import Api, api_options
from hostler.cli.support.operations import act, all_option, complete
from hostler.cli.support.options import json_option


@click.command("resume")
@click.argument("pool", required=False, shell_complete=complete("pools"))
@all_option
@api_options
@json_option
def command(pool: str | None, every_pool: bool, api: Api, as_json: bool) -> None:
    """Let a paused or drained pool work again."""
    act(api, "resume", pool, ("pools",), every_pool=every_pool, as_json=as_json)
