"""`hostler logs`: shows failure reports, and a live machine's output if hostler is running."""

import json
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any
from urllib.parse import quote

import click
from rich.console import Console

from hostler.cli.support.api_client import Api, api_options
from hostler.cli.support.options import json_option
from hostler.cli.support.tables import rough_duration, table
from hostler.errors import HostlerError
from hostler.runtime.failures.failure_store import FailureStore, no_report_message
from hostler.util.text import printable

PATH = "/api/v1/logs"
MAX_ROWS = 40  # in the table; --json has them all


@click.command("logs")
@click.argument("name", metavar="[MACHINE | RUNNER | JOB]", required=False)
@click.option("--pool", metavar="NAME", help="List only this pool's machines.")
@click.option("--last", is_flag=True, help="Show the newest failure instead of the list.")
@api_options
@json_option
def command(name: str | None, pool: str | None, last: bool, api: Api, as_json: bool) -> None:
    """List the machines that ended badly, or show one's output and console."""
    if name is not None and (pool or last):
        raise click.UsageError("give a name, or --pool and --last, but not both")
    try:
        if name is None:
            rows = [row for row in _summaries(api) if pool in (None, row["pool"])]
            none = printable(f"no machine {f'of pool {pool} ' if pool else ''}has ended badly")
            if not last:
                _list(rows, as_json, none)
                return
            if not rows:
                raise HostlerError(none)
            name = str(rows[0]["machine"])
        report = _find(api, name.strip())
    except OSError as error:
        raise HostlerError(f"cannot read {error.filename}: {error.strerror}") from None
    click.echo(
        json.dumps(report, indent=2) if as_json else "\n".join(map(printable, _lines(report)))
    )


def _summaries(api: Api) -> list[dict[str, Any]]:
    if api.config:
        return [report.summary() for report in FailureStore(api.config.server.data_dir).all()]
    return list(api.ask("GET", PATH)["machines"])


def _find(api: Api, name: str) -> dict[str, Any]:
    config = api.config
    if name.strip(".") and (not config or api.is_listening()):
        return api.ask("GET", f"{PATH}/{quote(name, safe='', errors='replace')}")
    if config and (report := FailureStore(config.server.data_dir).find(name)):
        return asdict(report)
    raise HostlerError(printable(no_report_message(name)))


def _list(rows: list[dict[str, Any]], as_json: bool, none: str) -> None:
    if as_json:
        click.echo(json.dumps({"machines": rows}, indent=2))
        return
    if not rows:
        click.echo(none)
        return
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # a line for each row, for grep
    cells = (
        (
            row["machine"],
            row["pool"],
            rough_duration(time.time() - row["at"]),
            row["cause"],
            row["reason"],
        )
        for row in rows[:MAX_ROWS]
    )
    console.print(table(("machine", "pool", "ago", "cause", "note"), cells))
    if len(rows) > MAX_ROWS:
        console.print(f"and {len(rows) - MAX_ROWS} more; --json lists them all", style="dim")


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield f"machine {report['machine']} of pool {report['pool']} on {report['provider']}"
    if report["reason"]:
        when = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(report["at"]))
        yield f"{when}: {report['reason']}"
    if report["cause"]:
        yield f"cause: {report['cause']}"
    for output in report["outputs"]:
        title = f"runner {output['runner']}" if output["runner"] else "preparation"
        if output["job"]:
            title += f", job {output['job']}"
        if output["exit_code"] is not None:
            title += f", exit code {output['exit_code']}"
        yield from _section(title, output["text"] or "(no output was received)")
    unread = report["console_problem"] and f"(it could not be read: {report['console_problem']})"
    yield from _section("console", report["console"] or unread or "(it is empty)")


def _section(title: str, text: str) -> Iterator[str]:
    yield ""
    yield f"{title}:"
    # Indented, so that no line of a job's can pass for one of ours.
    yield from (f"  {line.expandtabs()}" for line in text.split("\n"))
