"""`hostler why`: prints the running hostler's explanation of a job, lease, machine or pool."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import click
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from hostler.cli.support.api_client import Api, api_options
from hostler.cli.support.operations import complete
from hostler.cli.support.options import json_option
from hostler.explain.answer import MAX_SUBJECT
from hostler.explain.words import duration, listed, room_spent
from hostler.util.text import printable

MAX_CONSOLE = 200  # lines; a virtual machine prints a thousand as it boots

_PARTS = {
    "noticing": "noticing",
    "room": "waiting for room",
    "booting": "booting",
    "runner_start": "runner start",
}


@click.command("why")
@click.argument("subject", shell_complete=complete("pools", "machines"))
@api_options
@json_option
def command(subject: str, api: Api, as_json: bool) -> None:
    """Explain a job, lease, machine or pool.

    SUBJECT is the URL of a job or a run, a job's id, a lease's key or id, the name of a machine
    or a runner, or a pool.
    """
    if not 0 < len(subject.strip()) <= MAX_SUBJECT:
        raise click.BadParameter(f"give 1 to {MAX_SUBJECT} characters", param_hint="SUBJECT")
    answer = api.ask("GET", "/api/v1/why", subject=subject)
    if as_json:
        click.echo(json.dumps(answer, indent=2))
        return
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 2000  # a line for each entry, for grep
    with console.capture() as shown:
        for part in _render(answer):
            console.print(part, "", sep="\n")
    click.echo(re.sub(r"(?m) +$", "", shown.get()).rstrip("\n"), color=True)


def _render(answer: dict[str, Any]) -> Iterator[RenderableType]:
    name = f" ({answer['name']})" if answer["name"] else ""
    state = answer.get("outcome") or answer["state"]
    heading = f"{answer['kind']} {answer['id']}".strip() + f"{name}: {state}"
    lines = [_text(heading, "dim"), _text(answer["summary"], "bold"), _text(answer["advice"])]
    yield Text("\n").join(filter(None, lines))
    if wait := answer["wait"]:
        names = _PARTS | {"room": room_spent(answer.get("room_cause", ""))}
        parts = [
            f"{duration(wait[key])} {part}" for key, part in names.items() if wait[key] is not None
        ]
        yield _text(f"Wait: {duration(wait['total'])} = {' + '.join(parts)}")
    if holders := answer.get("held_by"):
        yield Text("\n").join([_text("At the cap:"), *map(_holder, holders)])
    if used := answer.get("usage"):
        yield _text(f"Used: {used['summary']}")
    if answer["console"]:
        lines = [_text(f"  {line.expandtabs()}", "dim") for line in answer["console"]]
        if (earlier := len(lines) - MAX_CONSOLE) > 0:
            lines[:earlier] = [
                _text(f"  ({earlier} earlier lines are in `hostler logs` and --json)")
            ]
        yield Text("\n").join([_text(f"Last console lines of {answer['console_of']}:"), *lines])
    if answer["timeline"]:
        yield Padding.indent(_timeline(answer["timeline"]), 2)
    if answer["others"]:
        yield _text(f"Other jobs of that run or id: {listed(answer['others'])}", "dim")


def _holder(holder: dict[str, Any]) -> Text:
    who = f"lease {holder['lease']}" if holder["lease"] else f"job {holder['job']}".strip()
    name = f" ({holder['name']})" if holder["name"] else ""
    return _text(f"  {who}{name} on {holder['machine']}")


def _timeline(entries: list[dict[str, Any]]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True, style="dim")
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    moments = [datetime.fromtimestamp(entry["at"], UTC).astimezone() for entry in entries]
    form = "%H:%M:%S" if moments[0].date() == datetime.now().astimezone().date() else "%F %H:%M:%S"
    for moment, entry in zip(moments, entries, strict=True):
        cells = moment.strftime(form), entry["kind"], entry["message"]
        table.add_row(*map(_text, cells), style="yellow" if entry["warning"] else None)
    return table


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
