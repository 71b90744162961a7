"""`hostler reload`: has the running hostler read its config again, and exits with the verdict."""

import json

import click

from hostler.cli.support.api_client import Api, api_options
from hostler.cli.support.options import json_option
from hostler.util.text import printable

TIMEOUT = 80.0  # providers are asked for their sites first


@click.command("reload")
@api_options
@json_option
def command(api: Api, as_json: bool) -> None:
    """Have the running hostler read its config again.

    Exits 0 once the new config is in force, and 2 if hostler refuses it and keeps the old one.
    """
    api.timeout = TIMEOUT
    verdict = api.ask("POST", "/api/v1/reload")
    if as_json:
        click.echo(json.dumps({"ok": not verdict["errors"], **verdict}, indent=2))
    else:
        for line in (*verdict["errors"], *(f"warning: {each}" for each in verdict["warnings"])):
            click.echo(printable(line), err=True)
        if verdict["errors"]:
            click.echo("The old config stays in force.", err=True)
        else:
            names = ", ".join(verdict["variables"])
            unread = names and f" Only a restart reads these variables again: {names}."
            click.echo(printable(f"Reloaded {verdict['source']}.{unread}"))
    raise SystemExit(2 if verdict["errors"] else 0)
