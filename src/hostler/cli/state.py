"""`hostler state`"""

import json
from pathlib import Path

import click

from hostler.cli.asking import running_config
from hostler.cli.options import config_option, json_option
from hostler.errors import ConfigError
from hostler.store import copying, locations
from hostler.store.files import StateFiles

FILE = click.Path(dir_okay=False, path_type=Path)


@click.group("state")
def command() -> None:
    """Back the state up, or move it to PostgreSQL."""


@command.command()
@click.argument("file", type=FILE)
@config_option
@json_option
def backup(file: Path, config_path: Path, as_json: bool) -> None:
    """Copy the state to FILE, and its key to FILE-key. hostler may be running.

    FILE is a state in SQLite, whichever database it came from.
    """
    server = running_config(config_path).server
    rows = copying.back_up(server.state, server.key, file)
    _report(rows, f"to {file}, and the key to {file}-key", as_json)


@command.command()
@click.argument("file", type=FILE)
@config_option
@json_option
def move(file: Path, config_path: Path, as_json: bool) -> None:
    """Move the state in FILE to the empty PostgreSQL database that server.state names.

    Stop hostler first. Jobs go on, and its next start picks them up.
    """
    server = running_config(config_path).server
    if not locations.is_postgres(server.state):
        raise ConfigError(f"{config_path}: server.state: set it to the new postgresql:// URL first")
    own = StateFiles.at(file).data_dir
    if own != server.data_dir.resolve() and any(own.glob("*")):
        raise ConfigError(f'{config_path}: server.data_dir: set it to "{own}", which is in use')
    rows = copying.move(file, server.state, server.key)
    _report(rows, f"to {locations.shown(server.state)}; now start hostler", as_json)


def _report(rows: dict[str, int], where: str, as_json: bool) -> None:
    sentence = f"Copied {sum(rows.values()):,} rows {where}."
    click.echo(json.dumps({"rows": rows}, indent=2) if as_json else sentence)
