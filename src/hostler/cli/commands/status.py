"""`hostler status`: prints the running hostler's pools, machines and problems."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import click
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from hostler.cli.support.api_client import Api, api_options
from hostler.cli.support.options import json_option
from hostler.cli.support.tables import rough_duration, table
from hostler.core.shapes import subpool_name
from hostler.errors import HostlerError
from hostler.guest.protocol import STEPS
from hostler.util.text import printable

MAX_MACHINES = 40  # in the table; --json has them all
WATCH_INTERVAL = 1.0


@click.command("status")
@click.option("--watch", "-w", is_flag=True, help="Keep it up to date, until Ctrl-C.")
@api_options
@json_option
def command(watch: bool, api: Api, as_json: bool) -> None:
    """Show pools, machines and problems.

    With --watch and --json, it prints one line for each change.
    """
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # a line for each row, for grep
    if watch:
        with suppress(KeyboardInterrupt):
            _watch(api, console, as_json)
    elif as_json:
        click.echo(json.dumps(api.status(), indent=2))
    else:
        console.print(_page(api.status()))


def _page(report: dict[str, Any]) -> RenderableType:
    if "error" in report:
        return Text(printable(report["error"]), "red")
    parts = [part for each in render(report) for part in (Text(), each)]
    return Group(*parts[1:])


def _reports(api: Api) -> Iterator[dict[str, Any]]:
    """Yield the status again and again, or an error while hostler does not answer."""
    while True:
        began = time.monotonic()
        try:
            yield api.status()
        except HostlerError as error:
            yield {"error": str(error)}
        # A very large fleet is slow to report, and watching may not become hostler's main work.
        time.sleep(max(WATCH_INTERVAL, 10 * min(time.monotonic() - began, 1.0)))


def _watch(api: Api, console: Console, as_json: bool) -> None:
    if console.is_terminal and not console.is_dumb_terminal and not as_json:
        with Live(console=console, screen=True, auto_refresh=False) as screen:
            for report in _reports(api):
                heading = Text(f"{time.strftime('%H:%M:%S')}  Ctrl-C to leave\n", "dim")
                screen.update(Group(heading, _page(report)), refresh=True)
    shown = None
    for report in _reports(api):
        if (timeless := report | {"now": 0}) == shown:
            continue
        shown = timeless
        if as_json:
            click.echo(json.dumps(report))
        else:
            console.print(Group(Text(time.strftime("%H:%M:%S")), _page(report), Text()))


def render(report: dict[str, Any]) -> Iterator[RenderableType]:
    def age(record: dict[str, Any]) -> str:
        return rough_duration(report["now"] - record["since"])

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
                *(p["spare"], p["warm_target"], _note(p)),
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
    if any(forge["unfit"] for forge in report["forges"]):
        yield Text("`hostler jobs --state no_pool` lists the jobs that no pool fits")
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
                    subpool_name(m["pool"], m.get("shape", "")),
                    m["state"],
                    age(m),
                    ", ".join(runners.get(m["id"], [STEPS.get(m.get("step", ""), m["reason"])])),
                )
                for m in machines[:MAX_MACHINES]
            ),
        )
        if len(machines) > MAX_MACHINES:
            yield Text(f"and {len(machines) - MAX_MACHINES} more; --json lists them all", "dim")


def _note(pool: dict[str, Any]) -> str:
    return str(pool["obstacle"] or ("" if pool["mode"] == "active" else pool["mode"]))
