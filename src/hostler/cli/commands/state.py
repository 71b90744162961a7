"""`hostler state`: backs up or restores the state, or moves it to PostgreSQL."""

import json
from pathlib import Path

import click

from hostler.cli.support.api_client import running_config
from hostler.cli.support.options import config_option, json_option
from hostler.errors import ConfigError
from hostler.store import copying, locations, restoring
from hostler.store.files import StateFiles
from hostler.store.keys import Key

FILE = click.Path(dir_okay=False, path_type=Path)


@click.group("state")
def command() -> None:
    """Back up or restore the state, or move it to PostgreSQL."""


@command.command()
@click.argument("file", type=FILE)
@click.option("--with-key", is_flag=True, help="Also copy the key, to FILE-key.")
@config_option
@json_option
def backup(file: Path, with_key: bool, config_path: Path, as_json: bool) -> None:
    """Copy the state to FILE. hostler may be running.

    FILE is a state in SQLite, whichever database it came from. A restore needs the state's key
    too, which `hostler state key` writes out.
    """
    server = running_config(config_path).server
    rows = copying.back_up(server.state, server.key, file, with_key)
    without = "without the key; keep that elsewhere, with `hostler state key FILE`"
    _report(rows, f"to {file}, {f'and the key to {file}-key' if with_key else without}", as_json)


@command.command()
@click.argument("file", type=FILE)
@config_option
@json_option
def key(file: Path, config_path: Path, as_json: bool) -> None:
    """Write the state's key to FILE, to keep it apart from the database and its backups."""
    server = running_config(config_path).server
    copying.copy_key(server.state, server.key, file)
    said = f"Wrote the key to {file}."
    if not server.state_key:
        line = f"state_key = {json.dumps(f'file:{file.absolute()}', ensure_ascii=False)}"
        if locations.is_postgres(server.state):
            said += f" Add {line} to [server]; the next start erases it from the database."
        else:
            beside = StateFiles.at(server.state).key
            said += f" To keep it only there, add {line} to [server], and delete {beside}."
    click.echo(json.dumps({"file": str(file)}, indent=2) if as_json else said)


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
    if server.key is None:
        line = f'state_key = "file:{StateFiles.at(file).key}"'
        raise ConfigError(f"{config_path}: server.state_key: is needed; add {line} to [server]")
    own = StateFiles.at(file).data_dir
    if own != server.data_dir.resolve() and any(own.glob("*")):
        raise ConfigError(f'{config_path}: server.data_dir: set it to "{own}", which is in use')
    rows = copying.move(file, server.state, server.key)
    _report(rows, f"to {locations.shown(server.state)}; now start hostler", as_json)


@command.command()
@click.argument("file", type=FILE)
@click.option(
    "--key",
    "key_file",
    type=FILE,
    help="The backup's key. Default: FILE-key, or the present state's.",
)
@click.option("--force", is_flag=True, help="Even if that could end a running job.")
@config_option
@json_option
def restore(
    file: Path, key_file: Path | None, force: bool, config_path: Path, as_json: bool
) -> None:
    """Put the backup in FILE in the place of the state. Stop hostler first.

    An SQLite state is kept under another name. A PostgreSQL database must be empty.
    """
    server = running_config(config_path).server
    if key_file and server.key:
        raise ConfigError(f"--key: {config_path} has a server.state_key, which is the one to set")
    named = Key.from_file(key_file) if key_file else None
    if key_file and not named:
        raise ConfigError(f"--key: {key_file}: no such file")
    rows, old = restoring.restore(file, server.state, server.key, named, force)
    kept = f", and kept the old state as {old}" if old else ""
    _report(
        rows, f"from {file} to {locations.named(server.state)}{kept}; now start hostler", as_json
    )


def _report(rows: dict[str, int], where: str, as_json: bool) -> None:
    sentence = f"Copied {sum(rows.values()):,} rows {where}."
    click.echo(json.dumps({"rows": rows}, indent=2) if as_json else sentence)
