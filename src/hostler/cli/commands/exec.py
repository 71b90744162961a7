"""`hostler exec`: runs one command on a leased machine."""

import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

import click

from hostler.cli.support import pool_access, terminal
from hostler.cli.support.api_client import Api, running_config, trust_hint
from hostler.cli.support.options import (
    config_option,
    is_config_named,
    server_note,
    url_option,
)
from hostler.config import load
from hostler.errors import ConfigError, HostlerError, PoolNotFound, Refused
from hostler.leasing import ssh
from hostler.leasing.pool import Pool
from hostler.leasing.values import DEFAULT_TTL, Command, checked_seconds
from hostler.settings import parse_duration

RECONNECT_TIMEOUT = 10.0  # for a hostler that is restarting; Ctrl-C may have to wait this long
FAILED = 125  # as with env and docker run: it was not the command that failed


def _environment(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    env = {}
    for name, given, value in (pair.partition("=") for pair in pairs):
        if not (name.isascii() and name.isidentifier()):
            raise click.BadParameter(f"{name!r} cannot be the name of a variable")
        if not given and name not in os.environ:
            raise click.BadParameter(f"{name} is not set here")
        env[name] = value if given else os.environ[name]
    return env


def _timeout(text: str) -> float:
    try:
        return checked_seconds("timeout", parse_duration(text))
    except Refused as error:
        raise ValueError(str(error)) from None


async def _no_input() -> AsyncIterator[bytes]:
    for piece in list[bytes]():
        yield piece


@click.command("exec", context_settings={"allow_interspersed_args": False})
@config_option
@url_option
@pool_access.pool_option
@pool_access.shape_option
@click.option(
    "-e",
    "--env",
    multiple=True,
    metavar="NAME[=VALUE]",
    callback=_environment,
    help="Set a variable, or pass one of ours on.",
)
@click.option(
    "--timeout",
    type=_timeout,
    metavar="DURATION",
    help="How long to wait for a machine. Default: the pool's acquire_timeout.",
)
@click.option("-n", "--no-stdin", is_flag=True, help="Leave standard input alone, as in a loop.")
@click.option("--ssh", "by_ssh", is_flag=True, help="Dial the machine, instead of using its guest.")
@click.option("--local", is_flag=True, help="Run it on this host, as you, with no isolation.")
@click.argument("words", metavar="-- COMMAND [ARGUMENT]...", nargs=-1, required=True)
def command(
    config_path: Path,
    url: str | None,
    pool: str | None,
    shape: str,
    env: dict[str, str],
    timeout: float | None,
    no_stdin: bool,
    by_ssh: bool,
    local: bool,
    words: tuple[str, ...],
) -> None:
    """Run a command on a leased machine, and exit with its code; 125 if hostler failed."""
    if local and (pool or shape or url or is_config_named(click.get_current_context())):
        raise click.UsageError("--local cannot go with --pool, --shape, -c, --url or HOSTLER_URL")

    async def work() -> int:
        stdin = _no_input() if no_stdin else terminal.standard_input()
        stdout, stderr = terminal.writer(1), terminal.writer(2)
        source = _this_host() if local else _pool(config_path, url, pool)
        async with source as found, found.lease(timeout=timeout, shape=shape) as slot:
            if by_ssh:
                info = await found.connect_info(slot.key)
                return await ssh.run(info, Command(words, env, stdin, stdout, stderr))
            return await found.run(
                slot.key, words, env=env, stdin=stdin, stdout=stdout, stderr=stderr
            )

    try:
        raise SystemExit(terminal.until_signalled(work()))
    except ConfigError:
        raise
    except HostlerError as error:
        click.echo(f"hostler: {error}{trust_hint(error, bool(url))}", err=True)
        raise SystemExit(2 if isinstance(error, PoolNotFound) else FAILED) from None


@asynccontextmanager
async def _pool(config_path: Path, url: str | None, name: str | None) -> AsyncIterator[Pool]:
    """Reach the pool at `url`, or through a running hostler, or else by starting a private one."""
    if not (url or config_path.exists() or server_note().exists()):
        raise ConfigError(
            f"{config_path}: no such file; name a config with -c or a hostler with --url,"
            " or give --local to run the command on this host"
        )
    if url or Api(running_config(config_path)).is_listening():
        client, name = pool_access.reach(config_path, url, name, DEFAULT_TTL, RECONNECT_TIMEOUT)
        async with client:
            yield client.pool(name)
        return
    config = load(config_path)
    name = pool_access.pool_name(config.pools, name, config.source)
    from hostler.cli.support import embedded  # the whole runtime, which a client does without

    async with embedded.own_pool(config, name) as pool:
        yield pool


def _this_host() -> AbstractAsyncContextManager[Pool]:
    from hostler.cli.support import embedded

    return embedded.own_pool(embedded.local_config(), embedded.LOCAL)
