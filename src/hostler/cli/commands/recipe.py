"""`hostler recipe`: prints the install script of a machine's boot, for baking into an image."""

import json
from pathlib import Path

import click

from hostler.cli.support.options import config_option, json_option
from hostler.config import load
from hostler.config.machine_profile import MachineProfileConfig
from hostler.guest.recipe import recipe
from hostler.providers.port import ProviderTraits
from hostler.util.text import printable

# What the keys that a pool leaves out mean for an image: the same as on a cloud.
_CLOUD = ProviderTraits(halt_command="halt", stock_images=True)


@click.command("recipe")
@click.option("--pool", metavar="NAME", help="Follow this pool's user, sudo and docker.")
@config_option
@json_option
def command(pool: str | None, config_path: Path, as_json: bool) -> None:
    """Print the script that installs what jobs need.

    Run it as root in the image that you are baking. It holds no secret, and with no --pool it
    needs no config.
    """
    keys = MachineProfileConfig()
    if pool is not None:
        config = load(config_path)
        if pool not in config.pools:
            known = ", ".join(config.pools)
            raise click.UsageError(printable(f'no pool "{pool}"; there are: {known}'))
        keys = config.pools[pool]
    script = recipe(keys.machine_profile(_CLOUD))
    click.echo(json.dumps({"script": script}, indent=2) + "\n" if as_json else script, nl=False)
