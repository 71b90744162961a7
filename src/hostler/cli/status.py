"""`hostler status`: asks the running hostler, and shows what it says."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from hostler.cli.asking import ask
from hostler.cli.options import config_option, json_option
from hostler.config import Config, load
from hostler.errors import HostlerError
from hostler.text import printable

MOST_MACHINES = 40  # in the table; --json has them all


@click.command("status")
@config_option
@json_option
def command(config_path: Path, as_json: bool) -> None:
    """Show pools, machines and problems."""
    report = fetch(load(config_path))
    if as_json:
        click.echo(json.dumps(report, indent=2))
        return
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # a line for each row, for grep
    for number, part in enumerate(render(report)):
        if number:
            console.print()
        console.print(part)


def fetch(config: Config) -> dict[str, Any]:
    report = ask(config, "GET", "/api/v1/status")
    if "installation" not in report:
        raise HostlerError("hostler is not running: something else answers on its port")
    return report


def render(report: dict[str, Any]) -> Iterator[RenderableType]:
    def age(record: dict[str, Any]) -> str:
        return duration(report["now"] - record["since"])

    problems = [f"problem for {age(p)}: {p['message']}" for p in report["problems"]]
    if report["stalled"]:
        problems.insert(0, f"starting nothing until the state can be written: {report['stalled']}")
    if problems:
        yield Text("\n".join(map(printable, problems)), "yellow")
    yield table(
        ("pool", "machines", "queued", "busy", "spare", "warm target", "note"),
        (
            (
                *(p["name"], f"{p['existing']} of {p['max_machines']}", p["queued"], p["busy"]),
                *(p["supply"], p["warm_target"], p["obstacle"]),
            )
            for p in report["pools"]
        ),
    )
    if report["forges"]:
        yield table(
            ("forge", "queued", "no pool fits", "running", "runners"),
            (
                (f["name"], f["queued"], f["unfit"], f["running"], f["runners"])
                for f in report["forges"]
            ),
        )
    if machines := report["machines"]:
        runners: dict[str, list[str]] = {}
        for runner in report["runners"]:
            doing = f"job {runner['job']}" if runner["job"] else f"runner {runner['state']}"
            runners.setdefault(runner["machine"], []).append(doing)
        yield table(
            ("machine", "pool", "state", "for", "note"),
            (
                (
                    m["id"],
                    m["pool"],
                    m["state"],
                    age(m),
                    ", ".join(runners.get(m["id"], [m["reason"]])),
                )
                for m in machines[:MOST_MACHINES]
            ),
        )
        if len(machines) > MOST_MACHINES:
            yield Text(f"and {len(machines) - MOST_MACHINES} more; --json lists them all", "dim")


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    """Cells stay text: neither markup nor escapes in them have any effect."""
    made = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        made.add_column(heading, no_wrap=heading != "note", overflow="fold")
    for row in rows:
        made.add_row(*(Text(printable(str(cell))) for cell in row))
    return made


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"
