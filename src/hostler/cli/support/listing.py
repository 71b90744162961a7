"""The options and the output that `hostler jobs` and `hostler leases` share."""

import json
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from hostler.cli.support.api_client import Api
from hostler.cli.support.options import json_option
from hostler.cli.support.tables import print_table, rough_duration
from hostler.settings import parse_duration

F = TypeVar("F", bound=Callable[..., Any])
Row = dict[str, Any]

MAX_LIMIT = 1000


def list_options(command: F) -> F:
    options = (
        click.option("--state", multiple=True, metavar="A,B", help="Only those in these states."),
        click.option("--pool", metavar="NAME", help="Only this pool's."),
        click.option("--forge", metavar="NAME", help="Only this forge's."),
        click.option(
            "--since",
            type=parse_duration,
            metavar="AGE",
            help="Only those that got their state within this time, such as 2h.",
        ),
        click.option(
            "--older-than",
            type=parse_duration,
            metavar="AGE",
            help="Only those that have been in their state for longer.",
        ),
        click.option(
            "--limit",
            type=click.IntRange(1, MAX_LIMIT),
            default=100,
            metavar="N",
            help="The most rows. Default: 100.",
        ),
        json_option,
    )
    for option in reversed(options):
        command = option(command)
    return command


def show(
    api: Api,
    noun: str,
    options: dict[str, Any],
    headings: Iterable[str],
    cells: Callable[[Row], Iterable[object]],
) -> None:
    """Ask for /api/v1/NOUN with the options as its query, and print the rows with their ages."""
    as_json, ages = options.pop("as_json"), (options["since"], options.pop("older_than"))
    options["since"], options["until"] = (
        None if age is None else time.time() - age for age in ages
    )
    query = {name: _text(value) for name, value in options.items() if value}
    found = api.ask("GET", f"/api/v1/{noun}", **query)
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    if rows := found[noun]:
        times = (rough_duration(found["now"] - row["since"]) for row in rows)
        lines = ((*(c or "-" for c in cells(r)), age) for r, age in zip(rows, times, strict=True))
        print_table((*headings, "age"), lines, whole=True)
    else:
        click.echo(f"no {noun}" + " match" * (len(query) > 1), err=True)
    if found["more"]:
        advice = "raise --limit, or go further back with --older-than"
        click.echo(f"there may be more; {advice}", err=True)


def _text(value: object) -> str:
    return ",".join(value) if isinstance(value, tuple) else "true" if value is True else str(value)
