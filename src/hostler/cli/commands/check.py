"""`hostler check`: validates the config and, with --live, tries its forges and providers."""

import json
from pathlib import Path

import click

from hostler.cli.support.options import as_the_service, config_option, json_option
from hostler.cli.support.terminal import run_to_completion
from hostler.config import Config, parse
from hostler.config.checks import unconfirmed_guesses
from hostler.config.reading import parse_toml, read_text
from hostler.errors import ConfigError
from hostler.onboarding.trial.adapter_check import Finding


@click.command("check")
@config_option
@click.option(
    "--live",
    is_flag=True,
    help="Also try each forge and provider, and a machine of each pool where that is free.",
)
@click.option("--boot", is_flag=True, help="Like --live, but also try machines that cost money.")
@json_option
@click.pass_context
def command(ctx: click.Context, config_path: Path, live: bool, boot: bool, as_json: bool) -> None:
    """Report every problem in the config.

    Exits 2 if the config is wrong, and 1 if --live finds something that cannot be used.
    """
    as_the_service(config_path)
    try:
        config = _load(config_path)
    except ConfigError as error:
        if not as_json:
            raise
        _print_json(error.problems, (), [])
        ctx.exit(2)
    if not as_json:
        for warning in config.warnings:
            click.echo(f"warning: {warning}", err=True)
        click.echo(f"{config.source} is valid: {_summary(config)}")
    findings = []
    if live or boot:
        from hostler.cli.support.live_check import (
            check_everything,  # it brings the server, which is slow to load
        )

        findings = run_to_completion(check_everything(config, boot))
    if as_json:
        _print_json((), config.warnings, findings)
    else:
        for finding in findings:
            if finding.tried:
                click.echo(f"{finding.place}: {finding.problem or 'ok'}", err=bool(finding.problem))
            for advice in finding.advice:
                click.echo(f"warning: {finding.place}: {advice}", err=True)
    ctx.exit(1 if any(finding.problem for finding in findings) else 0)


def _load(path: Path) -> Config:
    """Load the config as `run` does, but also refuse the guesses that only a comment marks."""
    text = read_text(path)
    marks = [f"{path}: {problem}" for problem in unconfirmed_guesses(text)]
    try:
        config = parse(parse_toml(text, str(path)), path.absolute().parent, str(path))
    except ConfigError as error:
        raise ConfigError(*error.problems, *marks) from None
    if marks:
        raise ConfigError(*marks)
    return config


def _summary(config: Config) -> str:
    counts = {"forge": config.forges, "provider": config.providers, "pool": config.pools}
    return ", ".join(f"{len(v)} {noun}{'' if len(v) == 1 else 's'}" for noun, v in counts.items())


def _print_json(errors: tuple[str, ...], warnings: tuple[str, ...], live: list[Finding]) -> None:
    report = {
        "ok": not errors and not any(finding.problem for finding in live),
        "errors": errors,
        "warnings": [*warnings, *(f"{f.place}: {advice}" for f in live for advice in f.advice)],
        "live": {finding.place: finding.problem for finding in live if finding.tried},
    }
    click.echo(json.dumps(report, indent=2))
