"""`hostler import`: converts another autoscaler's settings, and lists what was left out."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import click

from hostler.cli.support.options import json_option
from hostler.cli.support.output_files import check_free, save
from hostler.onboarding.importers.formats import translate
from hostler.onboarding.importers.result import Result
from hostler.settings import split_commas
from hostler.util.text import printable


@click.command("import")
@click.argument("files", nargs=-1, required=True, type=click.Path(allow_dash=True))
@click.option("-o", "--output", type=Path, metavar="FILE", help="Default: standard output.")
@click.option("--force", is_flag=True, help="Replace an output file that is there.")
@click.option("--scope", metavar="SCOPE", help="Whose jobs to serve, where the files do not say.")
@click.option("--labels", multiple=True, metavar="A,B", help="Labels, where the files have none.")
@json_option
def command(
    files: tuple[str, ...],
    output: Path | None,
    force: bool,
    scope: str | None,
    labels: tuple[str, ...],
    as_json: bool,
) -> None:
    """Turn another autoscaler's settings into a config, and list what was not carried over.

    \b
    Each of FILES, or - for standard input, is one of:
      ARC's Helm values, alone or in Flux, Argo CD or a wrapper chart
      ARC's RunnerDeployments, with their autoscalers
      GARM's pools as JSON, its config.toml, or garm-operator's resources
      gitlab-runner's config.toml, or its Helm values
      terraform-aws-github-runner's .tf, .tfvars or runner configs

    No secret is copied: the config names an environment variable for each.
    """
    if output:
        check_free(output, force)
    result = translate(files, scope, split_commas(labels))
    warnings = result.finish()
    result.builder.heading = ["Made by `hostler import`. `hostler check --live` tries it."]
    result.builder.heading += [f"Needs {name}: {what}" for name, what in result.variables.items()]
    result.builder.heading += result.gaps
    text = result.builder.text()
    if output:
        save(output, text)
    if as_json:
        notes = {"to_do": result.to_do, "changed": result.changed, "not_carried": result.left}
        report = {"config": text, "environment": result.variables, "warnings": warnings} | {
            name: [asdict(note) for note in dict.fromkeys(each)] for name, each in notes.items()
        }
        click.echo(json.dumps(report, indent=2))
        return
    click.echo(f"Wrote {output}.\n" if output else text, nl=False)
    for line in _account(result, warnings):
        click.echo(printable(line), err=True)


def _account(result: Result, warnings: tuple[str, ...]) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for note in dict.fromkeys(result.left):
        by_reason.setdefault(note.text, []).append(note.place)
    left = [
        line
        for reason, places in by_reason.items()
        for line in (reason, *(f"  {p}" for p in places))
    ]
    for heading, lines in (
        ("Set in the environment:", [f"{n}: {what}" for n, what in result.variables.items()]),
        ("Left for you to do:", [f"{note.place}: {note.text}" for note in result.to_do]),
        ("Works differently:", [f"{note.place}: {note.text}" for note in result.changed]),
        ("Not carried over, since:", left),
        ("Warnings:", warnings),
    ):
        if lines:
            yield from ("", heading, *(f"  {line}" for line in lines))
