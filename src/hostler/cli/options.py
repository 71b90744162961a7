"""Options that several commands share."""

from pathlib import Path

import click

DEFAULT_CONFIG = Path("hostler.toml")


def _config_path(ctx: click.Context, _: click.Parameter, path: str | None) -> Path:
    return Path(path or ctx.meta.get("config") or DEFAULT_CONFIG)


config_option = click.option(
    "-c",
    "--config",
    "config_path",
    metavar="FILE",
    callback=_config_path,
    help="The config file. Default: hostler.toml.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
