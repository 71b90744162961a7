"""Options that several commands share."""

import os
import time
from datetime import UTC, datetime
from pathlib import Path

import click

DEFAULT_CONFIG = Path("hostler.toml")


def _config_path(ctx: click.Context, _: click.Parameter, path: str | None) -> Path:
    return Path(path or ctx.meta.get("config") or DEFAULT_CONFIG)


def _since(ctx: click.Context, _: click.Parameter, text: str) -> float:
    from hostler.settings import parse_duration  # pydantic would slow every command's start

    try:
        return time.time() - parse_duration(text)
    except ValueError:
        try:
            moment = datetime.fromisoformat(text.strip())
        except ValueError:
            raise click.BadParameter('give an age, such as "30d", or a date: 2026-01-31') from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


config_option = click.option(
    "-c",
    "--config",
    "config_path",
    metavar="FILE",
    callback=_config_path,
    help="The config file. Default: hostler.toml.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
since_option = click.option(
    "--since", default="30d", callback=_since, help="An age or a date. Default: 30d."
)
workers_option = click.option(
    "-j",
    "--workers",
    type=click.IntRange(1, 1024),
    default=_cores,
    metavar="COUNT",
    help="Processes to use. Default: one for each core.",
)
plain_http_option = click.option(
    "--plain-http",
    is_flag=True,
    help="Allow an http:// address beyond loopback, to which the token travels in clear.",
)
