"""`hostler check`: every problem in the config, and with --live in what it points to."""

import asyncio
import json
from pathlib import Path

import click

from hostler.cli.options import config_option, json_option
from hostler.config import Config, load
from hostler.config.live import Finding, check_live
from hostler.errors import ConfigError


@click.command("check")
@config_option
@click.option("--live", is_flag=True, help="Also try each forge and provider. Creates nothing.")
@json_option
@click.pass_context
def command(ctx: click.Context, config_path: Path, live: bool, as_json: bool) -> None:
    """Report every problem in the config.

    Exits 2 if the config is wrong, and 1 if --live finds a forge or provider that cannot be used.
    """
    try:
        config = load(config_path)
    except ConfigError as error:
        if not as_json:
            raise
        _print_json(error.problems, (), [])
        ctx.exit(2)
    if not as_json:
        for warning in config.warnings:
            click.echo(f"warning: {warning}", err=True)
        click.echo(f"{config.source} is valid: {_summary(config)}")
    findings = asyncio.run(check_live(config)) if live else []
    if as_json:
        _print_json((), config.warnings, findings)
    else:
        for finding in findings:
            click.echo(f"{finding.place}: {finding.problem or 'ok'}", err=bool(finding.problem))
    ctx.exit(1 if any(finding.problem for finding in findings) else 0)


def _summary(config: Config) -> str:
    counts = {"forge": config.forges, "provider": config.providers, "pool": config.pools}
    return ", ".join(f"{len(v)} {noun}{'' if len(v) == 1 else 's'}" for noun, v in counts.items())


def _print_json(errors: tuple[str, ...], warnings: tuple[str, ...], live: list[Finding]) -> None:
    report = {
        "ok": not errors and not any(finding.problem for finding in live),
        "errors": errors,
        "warnings": warnings,
        "live": {finding.place: finding.problem for finding in live},
    }
    click.echo(json.dumps(report, indent=2))
