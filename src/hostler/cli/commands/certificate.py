"""`hostler certificate`: prints the certificate that hostler makes for itself."""

import json
from pathlib import Path

import click

from hostler.cli.support.api_client import Api, running_config
from hostler.cli.support.options import config_option, json_option
from hostler.errors import ConfigError


@click.command("certificate")
@config_option
@json_option
def command(config_path: Path, as_json: bool) -> None:
    """Print hostler's own certificate, for clients on other hosts.

    It lasts as long as the state's key. Machines do not need it: its pin is in their boot data.
    """
    config = running_config(config_path)
    if chain := config.server.tls_cert:
        raise ConfigError(f"{config.source}: server.tls_cert: hostler serves {chain}, not its own")
    own = Api(config).ask("GET", "/api/v1/certificate")
    click.echo(json.dumps(own, indent=2) if as_json else own["pem"].strip())
