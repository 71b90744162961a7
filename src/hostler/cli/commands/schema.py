"""`hostler schema`: prints the config's JSON Schema."""

import json

import click

from hostler.config.schema import config_schema


@click.command("schema")
@click.option("--json", is_flag=True, expose_value=False, hidden=True)
def command() -> None:
    """Print the config's JSON Schema, with the keys of every installed forge and provider.

    Save it as hostler.schema.json, and begin the config with `#:schema hostler.schema.json`.
    """
    click.echo(json.dumps(config_schema(), indent=2))
