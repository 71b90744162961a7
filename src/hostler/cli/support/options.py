"""Options that several commands share."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import click

from hostler.cli.support import service
from hostler.onboarding.state_directory import DATA, state_directory

DEFAULT_CONFIG = Path("hostler.toml")
CONFIG_HELP = f"The config file. Default: HOSTLER_CONFIG, {DEFAULT_CONFIG} or {service.CONFIG}."


def server_note() -> Path:
    """Return where `hostler run --forge`, which has no config, saves its [server] table."""
    return state_directory(Path.cwd()) / DATA / "server.toml"


def is_config_named(ctx: click.Context) -> bool:
    """Whether `-c` was given, before the command or after it."""
    return "config" in ctx.meta


def _new_config_path(ctx: click.Context, _: click.Parameter, path: str | None) -> Path:
    if path:
        ctx.meta["config"] = path
    return Path(ctx.meta.get("config") or DEFAULT_CONFIG)


def _config_path(ctx: click.Context, parameter: click.Parameter, path: str | None) -> Path:
    named = _new_config_path(ctx, parameter, path)
    if (found := named if is_config_named(ctx) else default_config()) == service.CONFIG:
        service.read_secrets()
    return found


def as_the_service(config_path: Path) -> None:
    """Go on as the service's user, if the installed config was found and not named.

    A command that makes machines or files calls this first.
    """
    if config_path == service.CONFIG and not is_config_named(click.get_current_context()):
        service.become_its_user()


def default_config() -> Path:
    if given := os.environ.get("HOSTLER_CONFIG"):
        return Path(given)
    # The directory is tested, so that a user who may not read it is told so.
    if os.access(DEFAULT_CONFIG, os.F_OK) or not os.access(service.CONFIG.parent, os.F_OK):
        return DEFAULT_CONFIG
    return DEFAULT_CONFIG if _is_note_current() else service.CONFIG


@contextmanager
def holding_note() -> Iterator[None]:
    """Show other commands that the hostler which has saved `server_note` is running."""
    with server_note().open() as note:
        fcntl.flock(note, fcntl.LOCK_EX)
        yield


def _is_note_current() -> bool:
    """Whether `hostler run --forge` runs here, or has done so since the install."""
    try:
        with server_note().open() as note:
            fcntl.flock(note, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return server_note().stat().st_mtime >= service.CONFIG.stat().st_mtime
    except OSError:  # it is held, or one of the two cannot be read
        return os.access(server_note(), os.F_OK)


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


_config = partial(click.option, "-c", "--config", "config_path", metavar="FILE")
config_option = _config(callback=_config_path, help=CONFIG_HELP)
new_config_option = _config(
    callback=_new_config_path, help=f"The config file to write. Default: {DEFAULT_CONFIG}."
)
url_option = click.option(
    "--url",
    envvar="HOSTLER_URL",
    metavar="URL",
    help="A running hostler, in place of a config. Its token is read from HOSTLER_TOKEN, "
    "and the path of its own certificate from HOSTLER_CERT.",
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
