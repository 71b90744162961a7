"""`hostler drain`: empties a pool or a machine once its jobs have finished."""

import click

from hostler.cli.support.api_client import Api, api_options
from hostler.cli.support.operations import act, all_option, complete, force_option, wait_option
from hostler.cli.support.options import json_option

KINDS = ("pools", "machines")


@click.command("drain")
@click.argument("target", required=False, metavar="[POOL|MACHINE]", shell_complete=complete(*KINDS))
@all_option
@force_option
@wait_option
@api_options
@json_option
def command(
    target: str | None, every_pool: bool, force: bool, wait: bool, api: Api, as_json: bool
) -> None:
    """Empty a pool or a machine, and let its jobs finish.

    A drained pool starts nothing until `hostler resume`, even across restarts.
    """
    act(api, "drain", target, KINDS, every_pool=every_pool, as_json=as_json, force=force, wait=wait)
