"""`hostler sizes`: lists what each job has and uses, and the label that would suit it better."""

import asyncio
import json
import os
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import click
from rich.console import Console

from hostler.cli.support.api_client import running_config
from hostler.cli.support.options import config_option, json_option, since_option
from hostler.cli.support.tables import table
from hostler.config import load
from hostler.core.sizes import GB, spell_bytes
from hostler.errors import ConfigError
from hostler.explain.words import count, duration
from hostler.sizing import pools, runs
from hostler.sizing.report import Advice, Machine, Report, Saving, Uses, Verdict, report
from hostler.util.text import printable


@click.command("sizes")
@config_option
@json_option
@since_option
@click.option("--repo", metavar="OWNER/NAME", help="List only this repository's jobs.")
def command(config_path: Path, as_json: bool, since: float, repo: str | None) -> None:
    """List what each job has and uses, and the label that would suit it better.

    It reads the history, whether or not hostler is running. It never learns from a pull request.
    """
    past = runs.read(running_config(config_path).server.state, since, repo)
    advice = report(past, _pools(config_path, past))
    if as_json:
        click.echo(json.dumps(asdict(advice), indent=2))
        return
    if advice.jobs:
        _print_jobs(advice.jobs)
    click.echo("\n".join(_closing_lines(advice)))


def _pools(config_path: Path, past: runs.Past) -> pools.Pools:
    """Read the config, if there is one. Whoever may read the history may lack its secrets."""
    if not (past.runs and os.access(config_path, os.F_OK)):
        return pools.Pools()
    used = {(each[-1].pool, each[-1].provider) for each in past.runs.values()}
    try:
        return asyncio.run(pools.read(load(config_path), used))
    except ConfigError as error:
        note = f"the labels are not checked against the pools' shapes: {error.problems[0]}"
        return pools.Pools(notes=[note])


def _print_jobs(jobs: list[Advice]) -> None:
    """Print a table for each workflow, in the order of its most pressing job."""
    workflows: dict[tuple[str, str, str], list[Advice]] = {}
    for job in jobs:
        workflows.setdefault((job.forge, job.repo, job.workflow), []).append(job)
    console = Console(highlight=False, width=2000)  # a label must never be cut or folded
    for place, some in workflows.items():
        click.secho(printable(" / ".join(filter(None, place))), bold=True)
        with console.capture() as shown:
            console.print(table(("job", "runs", "has", "uses", "write"), map(_row, some)))
        heading, *rows = re.sub(r"(?m) +$", "", shown.get()).splitlines()
        click.echo(f"  {heading}")
        for job, row in zip(some, rows, strict=True):
            click.echo(f"  {row}")
            if job.verdict in (Verdict.CHANGE, Verdict.NO_LABEL):
                click.secho(f"    {printable(_explanation(job))}", dim=True)
        click.echo()


def _row(job: Advice) -> tuple[object, ...]:
    instead = {Verdict.FITS: "(it fits)", Verdict.TOO_FEW_RUNS: "(too few runs to tell)"}
    name = " ".join(job.name.split())[:60]
    return (
        name,
        job.runs,
        _has(job.has),
        _uses(job.uses),
        job.label or instead.get(job.verdict, "-"),
    )


def _has(machine: Machine) -> str:
    cpus = f"{machine.cpu:g} CPU, " if machine.cpu else ""
    return f"{cpus}{spell_bytes(machine.ram * GB)}"


def _uses(uses: Uses) -> str:
    parts = [] if uses.cpu is None else [f"{uses.cpu:.1f} CPU"]
    parts += [] if uses.ram is None else [spell_bytes(uses.ram * GB)]
    parts += [f"{duration(uses.seconds)}"] * bool(uses.seconds)
    return ", ".join(parts + [f"{uses.out_of_memory} killed"] * bool(uses.out_of_memory))


def _explanation(job: Advice) -> str:
    reasons = "; ".join(job.reasons)
    gets = [f"Gets {job.gets.name}"] if job.gets and job.gets.name else []
    effects = _effects(job.saving) if job.saving else ()
    return ". ".join((reasons[:1].upper() + reasons[1:], *gets, *effects)) + "."


def _effects(saving: Saving) -> Iterator[str]:
    if saving.money is not None:
        scaled = " (the price is scaled from the present one)" if saving.scaled else ""
        amount = f"{abs(saving.money):,.{2 if abs(saving.money) >= 0.1 else 4}f}"
        change = f"Saves {amount}" if saving.money >= 0 else f"Costs {amount} more"
        yield f"{change} over these runs{scaled}"
    else:
        for hours, unit in ((saving.cpu_hours, "CPU"), (saving.gb_hours, "GB")):
            if abs(hours) >= 0.05:
                yield f"{'Frees' if hours > 0 else 'Takes'} {abs(hours):,.1f} {unit}-hours"
    if abs(seconds := saving.seconds_a_run) >= 1:
        yield f"A run is at most {duration(abs(seconds))} {'shorter' if seconds > 0 else 'longer'}"


def _closing_lines(advice: Report) -> Iterator[str]:
    for pool, lines in advice.config.items():
        yield f"To allow those labels in pool {printable(pool)}, add to the config:\n\n{lines}\n"
    counted = sum(job.runs for job in advice.jobs)
    yield f"Learned from {count(counted, 'run')} of {count(len(advice.jobs), 'job')}."
    for reason, number in advice.left_out.items():
        yield f"Left out {count(number, 'run')}: {reason}."
    yield from (f"Note: {printable(note)}" for note in advice.notes)
