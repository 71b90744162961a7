"""`hostler notify`: sends a test message to the config's targets."""

import json
from pathlib import Path

import click

from hostler.cli.support.options import config_option, json_option
from hostler.config import load
from hostler.config.problems import quoted, suggestion
from hostler.errors import ConfigError, Unavailable
from hostler.runtime.notify import delivery
from hostler.util.text import printable


@click.command("notify")
@click.argument("name", required=False)
@config_option
@json_option
@click.pass_context
def command(ctx: click.Context, name: str | None, config_path: Path, as_json: bool) -> None:
    """Send a test message to each [notify.NAME] of the config, or to the one that is named."""
    config = load(config_path)
    if not config.notify:
        raise ConfigError(f"{config.source}: there is no [notify.NAME] table")
    if name is not None and name not in config.notify:
        raise ConfigError(f"no target {quoted(name)}{suggestion(name, config.notify)}")
    failures: dict[str, str | None] = {}
    for each in [name] if name else config.notify:
        try:
            title = f"{config.server.name}: test"
            delivery.send(config.notify[each], title, f"This is a test of notify.{each}.")
            failures[each] = None
        except Unavailable as error:
            failures[each] = str(error)
    lines = (printable(f"notify.{each}: {cause or 'sent'}") for each, cause in failures.items())
    click.echo(json.dumps({"notify": failures}, indent=2) if as_json else "\n".join(lines))
    ctx.exit(1 if any(failures.values()) else 0)
