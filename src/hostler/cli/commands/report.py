"""`hostler report`: prints what machines have cost, by repository, workflow, job, pool or team."""

import json
import time
from dataclasses import asdict, replace
from pathlib import Path

import click
from pydantic import TypeAdapter, ValidationError

from hostler.cli.support.api_client import Api, NotRunning, api_options
from hostler.cli.support.options import json_option
from hostler.config import Config
from hostler.config.loading import load_teams
from hostler.costs.question import GROUPS, Question
from hostler.costs.report import Report, Row, Total, as_csv, report
from hostler.errors import HostlerError, Refused
from hostler.explain.words import count
from hostler.util.text import printable

TIMEOUT = 120.0  # just after an upgrade, hostler may have a month of records to add up


@click.command("report")
@api_options
@click.option(
    "--from", "first", metavar="DATE", help="The first day. Default: the first of the month."
)
@click.option("--to", "last", metavar="DATE", help="The last day, included. Default: today.")
@click.option("--month", metavar="YYYY-MM", help="A whole month, in place of --from and --to.")
@click.option(
    "--by", type=click.Choice(GROUPS), default="repo", help="What a row is. Default: repo."
)
@click.option("--pool", metavar="NAME", help="Count only this pool.")
@click.option("--csv", "to_csv", is_flag=True, help="Print CSV.")
@json_option
def command(
    api: Api,
    first: str | None,
    last: str | None,
    month: str | None,
    by: str,
    pool: str | None,
    to_csv: bool,
    as_json: bool,
) -> None:
    """Print what machines have cost, and whose jobs they ran.

    Days are in UTC. If hostler is not running, the report is made from its state.
    """
    if to_csv and as_json:
        raise click.UsageError("--csv cannot go with --json")
    given = {"from": first, "to": last, "month": month, "by": by, "pool": pool}
    words = {key: word for key, word in given.items() if word is not None}
    try:
        question = Question.of(words, time.time(), "--")
    except Refused as error:
        raise click.UsageError(str(error)) from None
    try:
        made = _from_hostler(api, words)
    except NotRunning:
        if api.config is None:
            raise
        made = _from_state(api.config, question)
    if as_json:
        click.echo(json.dumps(asdict(made), indent=2))
        return
    click.echo(as_csv(made) if to_csv else _as_table(made), nl=False)
    for note in made.notes:
        click.echo(printable(note), err=True)


def _from_hostler(api: Api, words: dict[str, str]) -> Report:
    api.timeout = TIMEOUT
    try:
        return TypeAdapter(Report).validate_python(api.ask("GET", "/api/v1/report", **words))
    except ValidationError:
        raise HostlerError(f"hostler is not running: something else answers on {api.url}") from None


def _from_state(config: Config, question: Question) -> Report:
    from hostler.store import History  # SQLAlchemy is slow to load

    period = History.read_only(config.server.state).costs(question, time.time(), is_running=False)
    made = report(
        question, period, load_teams(Path(config.source)) if question.by == "team" else {}
    )
    if not period.live_machines:
        return made
    left = count(period.live_machines, "machine")
    note = (
        f"hostler is not running, and has left {left}. "
        "The time since it stopped counts as idle, until it starts and learns what ran."
    )
    return replace(made, notes=[*made.notes, note])


def _as_table(made: Report) -> str:
    """Return a table with the names last, so that none is cut and the figures stay in line."""

    def figures(row: Row | Total) -> tuple[str, ...]:
        return f"{row.jobs}", f"{row.seconds}", f"{row.cost:.{made.decimals}f}"

    lines = [
        (("jobs", "seconds", "cost"), made.by),
        *((figures(row), printable(row.name)) for row in made.rows),
        (figures(made.total), f"total, {made.first_day} to {made.last_day}"),
    ]
    widths = [max(map(len, column)) for column in zip(*(cells for cells, _ in lines), strict=True)]
    return "".join(
        "  ".join([*map(str.rjust, cells, widths), name]) + "\n" for cells, name in lines
    )
