"""`hostler teardown`: shows, and then removes, all that this installation has made."""

import json
from dataclasses import asdict, astuple, replace
from pathlib import Path

import click

from hostler.cli.support.api_client import Api
from hostler.cli.support.options import as_the_service, config_option, json_option
from hostler.cli.support.start_flags import say
from hostler.cli.support.tables import print_table
from hostler.cli.support.terminal import run_to_completion
from hostler.config import Config, load
from hostler.errors import Refused
from hostler.teardown import removal
from hostler.teardown.removal import Row
from hostler.util.redaction import Redactor


@click.command("teardown")
@click.option("--yes", "-y", is_flag=True, help="Ask nothing.")
@click.option("--dry-run", is_flag=True, help="Only show what would be removed.")
@click.option("--force", is_flag=True, help="End running jobs and leases, and wait for none.")
@config_option
@json_option
def command(yes: bool, dry_run: bool, force: bool, config_path: Path, as_json: bool) -> None:
    """Show, and then remove, all that this installation has made.

    That is its machines, runners, scale sets, webhooks, images and caches. Stop hostler first.
    Running jobs finish. The config and the state stay. Exits 1 if anything could not be removed.
    """
    as_the_service(config_path)
    config = load(config_path)
    planned = run_to_completion(removal.plan(config))
    rows = removal.shown(planned)
    if not as_json or not yes or dry_run:
        _print(config, rows, as_json)
    if not dry_run:
        if Api(config).is_listening():
            raise Refused("hostler is running, and would make it all again; stop it first")
        has_work = any(row.fate == "remove" for row in rows)
        if yes or (has_work and click.confirm("Remove these?", abort=True, err=True)):
            rows = run_to_completion(removal.remove(config, planned, force, say))
            _print_outcome(config, rows, as_json)
    raise SystemExit(1 if any(row.fate == "failed" for row in rows) else 0)


def _print(config: Config, rows: list[Row], as_json: bool) -> None:
    redact = Redactor(config.secrets())
    rows = [replace(row, note=redact(row.note)) for row in rows]
    if as_json:
        click.echo(json.dumps({"items": list(map(asdict, rows))}, indent=2))
    elif rows:
        print_table(("", "kind", "where", "name", "note"), map(astuple, rows))
    else:
        click.echo("This installation has nothing at its forges and providers.")


def _print_outcome(config: Config, rows: list[Row], as_json: bool) -> None:
    if as_json:
        _print(config, rows, as_json)
        return
    left = [row for row in rows if row.fate != "removed"]
    click.echo(f"Removed {len(rows) - len(left)} of {len(rows)}. The config and the state stay.")
    if left:
        _print(config, left, as_json)
