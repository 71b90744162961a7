"""`hostler run`: the server's process, with its signals, its log and its config reloads."""

import asyncio
import logging
import os
import resource
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from hostler.cli.support.options import (
    DEFAULT_CONFIG,
    as_the_service,
    config_option,
    holding_note,
    is_config_named,
    json_option,
    server_note,
)
from hostler.cli.support.output_files import save
from hostler.cli.support.signal_events import signals_to
from hostler.cli.support.start_flags import options_of, start_options
from hostler.cli.support.terminal import run_to_completion
from hostler.config import Config, load
from hostler.explain.words import count
from hostler.onboarding.config_builder import ConfigBuilder
from hostler.onboarding.options import StartOptions
from hostler.runtime.gc_tuning import short_pauses
from hostler.runtime.logs.formats import drain_log, log_to_stderr
from hostler.runtime.logs.logger import Logger
from hostler.runtime.reloading import Reloader
from hostler.runtime.service import Runtime
from hostler.server.app import Server
from hostler.server.auth.access import api_token
from hostler.server.dashboard import sign_in_link
from hostler.server.ha.replica import run_replica
from hostler.store.locations import is_postgres
from hostler.util import signals, systemd
from hostler.util.redaction import Redactor

STOP_TIMEOUT = 60.0  # more than all the time-outs of an orderly one
FLAGS = "the flags"  # how messages name a config that was built from flags


@click.command("run")
@config_option
@json_option
@start_options
@click.pass_context
def command(ctx: click.Context, /, config_path: Path, as_json: bool, **flags: Any) -> None:
    """Watch the forges and scale the pools.

    With --forge and --token it needs no config: it finds out which forge that is, and gives each
    job a Docker or Podman container.

    SIGTERM or Ctrl-C stops hostler and leaves jobs running; the next start picks them up.
    `hostler reload` or SIGHUP reloads the config.
    """
    redact = Redactor(())
    log_to_stderr(redact, as_json=as_json)
    read = partial(load, config_path)
    if any(flags.values()):
        _check_usage(ctx, flags)
        builder = _without_file(options_of(flags), Logger(redact))
        read = partial(builder.config, Path.cwd(), FLAGS)
    else:
        as_the_service(config_path)
    signals.take_hangup()  # one that has come by now is answered by this read
    config = read()
    redact.learn(config.secrets())
    _allow_many_connections()
    asyncio.run(_Process(config, read, redact, sys.stderr.isatty() and not as_json).run())


def _check_usage(ctx: click.Context, flags: dict[str, Any]) -> None:
    if not (flags["forge"] and flags["token"]):
        raise click.UsageError("to run with no config, give both --forge and --token")
    if is_config_named(ctx):
        raise click.UsageError("--forge takes the place of a config, so it cannot go with -c")
    if os.access(DEFAULT_CONFIG, os.F_OK):
        raise click.UsageError(
            f"{DEFAULT_CONFIG} is here, and --forge would use its state without its pools; "
            "leave out the flags, or run this in another directory"
        )


def _without_file(options: StartOptions, logger: Logger) -> ConfigBuilder:
    """Build a config from the flags, by asking the forge and trying a machine."""
    # It imports several adapters, for which a restart with a config should not wait.
    from hostler.onboarding.discovery import find_forge, place_state, prove

    def say(message: str, *, warning: bool = False) -> None:
        logger.log("starting", message, logging.WARNING if warning else logging.INFO)

    async def discover() -> ConfigBuilder:
        site, scopes = await find_forge(options, Path.cwd())
        say(f"{site.url} is {site.kind}; serving {', '.join(scopes)}")
        if options.provider == "local":
            say("local machines have no isolation: jobs run as this user", warning=True)
        builder = await prove(options, site, scopes, Path.cwd(), FLAGS, say)
        place_state(builder, Path.cwd())
        if not is_postgres(state := builder.config(Path.cwd(), FLAGS).server.state):
            say(f"the state is in {state}")
        return builder

    return run_to_completion(discover(), signals.STOPS)


class _Process:
    """Runs the server until a stop signal, and reloads its config on SIGHUP."""

    def __init__(
        self, config: Config, read: Callable[[], Config], redact: Redactor, watched: bool
    ) -> None:
        self._logger = Logger(redact)
        self._reloader = Reloader(config, read, self._logger)
        self._watched = watched
        self._stop, self._hangup = asyncio.Event(), asyncio.Event()

    async def run(self) -> None:
        reloading = asyncio.create_task(self._reload())
        try:
            with signals_to(self._hangup, self._stop, STOP_TIMEOUT, self._cut_short):
                async with short_pauses():
                    await run_replica(self._reloader, self._lead, self._stop, self._logger)
        finally:
            reloading.cancel()
        self._logger.info("stopped", "stopped; machines are left as they are")

    def _cut_short(self) -> None:
        """Exit at once because the orderly stop hangs. Like a kill, this loses no state."""
        message = f"still not stopped after {STOP_TIMEOUT:g}s, so it exits now"
        self._logger.warn("stop.cut_short", message)
        drain_log()
        os._exit(1)

    async def _lead(self, server: Server) -> None:
        with ExitStack() as stack:
            if self._reloader.config.source == FLAGS:
                _leave_note(server.runtime)
                stack.enter_context(holding_note())
                # The next start may have other flags, or never come.
                server.runtime.leave_forges_at_stop()
            await self._announce_and_wait(server)

    async def _announce_and_wait(self, server: Server) -> None:
        """Announce the start, then wait for a stop signal or for the runtime to break."""
        runtime = server.runtime
        runtime.logger.info(
            "started",
            f"{runtime.installation.prefix} is listening on {server.url}, "
            f"with {count(len(runtime.core.queries.machines), 'machine')} from before",
            url=server.url,
        )
        if self._watched:  # not through the log, since the link signs a browser in
            click.echo(f"Dashboard: {sign_in_link(server.app, server.url)}", err=True)
        ends = [asyncio.create_task(end.wait()) for end in (self._stop, runtime.broken)]
        with self._reloader.leading(runtime) as is_behind:
            if is_behind:
                self._hangup.set()
            systemd.announce_ready()
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        for end in ends:
            end.cancel()

    async def _reload(self) -> None:
        while True:
            await self._hangup.wait()
            self._hangup.clear()
            await self._reloader.reload()


def _leave_note(runtime: Runtime) -> None:
    """Save the [server] table, so that other commands in this directory find this process."""
    note, server = ConfigBuilder(), runtime.setup.config.server
    for key in ("listen", "api_listen", "tls_cert", "tls_key", "state", "data_dir"):
        note.put(("server", key), (value := getattr(server, key)) and str(value))
    if server.token or server.state_key:  # never the key itself, which is to lie elsewhere
        note.put(("server", "token"), api_token(server, lambda: runtime.store.secret))
    save(server_note(), note.text(), private=True)


def _allow_many_connections() -> None:
    """Raise the limit on open files, usually 1,024: each guest holds a connection."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
