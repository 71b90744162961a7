"""`hostler run`: the process around the runtime, with its signals and its log."""

import asyncio
import gc
import logging
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from hostler.cli.answers import answer_options, answers_of
from hostler.cli.asking import SERVER_NOTE
from hostler.cli.options import DEFAULT_CONFIG, config_option, json_option
from hostler.cli.terminal import to_its_end
from hostler.config import Config, load
from hostler.errors import ConfigError, HostlerError
from hostler.runtime.journal import Journal, describe
from hostler.runtime.output import log_to
from hostler.runtime.scrub import Scrubber
from hostler.runtime.service import Runtime
from hostler.server.app import serve
from hostler.server.dashboard import sign_in_link
from hostler.starting.draft import Draft
from hostler.starting.survey import Answers, find_forge, first_draft, prove
from hostler.store.files import write_private

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
FLAGS = "the flags"  # as messages name the config that they stand for
WARNING = "warning: "


@click.command("run")
@config_option
@json_option
@answer_options
@click.pass_context
def command(ctx: click.Context, /, config_path: Path, as_json: bool, **flags: Any) -> None:
    """Watch the forges and scale the pools.

    With --forge and --token it needs no config: it finds out which forge that is, and gives each
    job a Docker or Podman container.

    SIGTERM or Ctrl-C stops hostler and leaves jobs running; the next start picks them up.
    SIGHUP reloads the config.
    """
    scrub = Scrubber(())
    colour = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    log_to(sys.stderr, scrub, as_json=as_json, colour=colour)
    read = partial(load, config_path)
    if any(flags.values()):
        _check_usage(ctx, config_path, flags)
        draft = _without_file(answers_of(flags), Journal(scrub))
        read = partial(draft.config, Path.cwd(), FLAGS)
    config = read()
    scrub.learn(config.secrets())
    _allow_many_connections()
    asyncio.run(_run(config, read, scrub, sys.stderr.isatty() and not as_json))


def _check_usage(ctx: click.Context, config_path: Path, flags: dict[str, Any]) -> None:
    if not (flags["forge"] and flags["token"]):
        raise click.UsageError("to run with no config, give both --forge and --token")
    if ctx.get_parameter_source("config_path") is ParameterSource.COMMANDLINE or (
        config_path != DEFAULT_CONFIG
    ):
        raise click.UsageError("--forge takes the place of a config, so it cannot go with -c")
    if os.access(config_path, os.F_OK):
        raise click.UsageError(
            f"{config_path} is here, and --forge would use its state without its pools; "
            "leave out the flags, or run this in another directory"
        )


def _without_file(answers: Answers, journal: Journal) -> Draft:
    def say(message: str) -> None:
        level = logging.WARNING if message.startswith(WARNING) else logging.INFO
        journal.say("starting", message.removeprefix(WARNING), level)

    async def survey() -> Draft:
        site, scopes = await find_forge(answers, Path.cwd())
        served = f"{', '.join(scopes)} for {', '.join(answers.labels)}"
        say(f"{site.url} is {site.kind}; serving {served}")
        if answers.provider == "local":
            say(f"{WARNING}local machines have no isolation: jobs run as this user")
        return await prove(first_draft(answers, site, scopes), Path.cwd(), FLAGS, say)

    return to_its_end(survey())


async def _run(config: Config, read: Callable[[], Config], scrub: Scrubber, watched: bool) -> None:
    stop, hangup = asyncio.Event(), asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGHUP, hangup.set)
    for number in STOP_SIGNALS:
        loop.add_signal_handler(number, stop.set)
    async with serve(config) as server:
        runtime, state = server.runtime, server.runtime.core.state
        gc.freeze()  # the imports are most of the heap, and a full collection is a pause
        gc.set_threshold(3000, 10, 100)  # short pauses, and seldom a full one
        if config.source == FLAGS:
            _leave_note(config)
        runtime.journal.say(
            "started",
            f"{runtime.installation.prefix} is listening on {server.url}, "
            f"with {len(state.machines)} machines from before",
            url=server.url,
        )
        if watched:  # not through the log, since the link signs a browser in
            click.echo(f"Dashboard: {sign_in_link(server.app, server.url)}", err=True)
        duties = stop.wait(), runtime.broken.wait(), _reload(runtime, read, hangup, scrub)
        tasks = [asyncio.create_task(duty) for duty in duties]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
    runtime.journal.say("stopped", f"stopped; {len(state.machines)} machines are left as they are")


async def _reload(
    runtime: Runtime, read: Callable[[], Config], hangup: asyncio.Event, scrub: Scrubber
) -> None:
    while True:
        await hangup.wait()
        hangup.clear()
        try:
            config = await asyncio.to_thread(read)
            scrub.learn(config.secrets())
            await runtime.reload(config)
        except Exception as error:  # even a plugin's bug may not end a running hostler
            cause = str(error) if isinstance(error, HostlerError) else describe(error)
            for problem in error.problems if isinstance(error, ConfigError) else (cause,):
                runtime.journal.warn("config.refused", f"the old config stays in force: {problem}")
        else:
            runtime.journal.say("config.reloaded", f"reloaded {config.source}")


def _leave_note(config: Config) -> None:
    """So that `hostler status` and the others find this process, from the same directory."""
    note, server = Draft(), config.server
    token = server.token and server.token.get_secret_value()
    note.update(("server",), listen=server.listen, state=server.state, token=token)
    SERVER_NOTE.parent.mkdir(mode=0o700, exist_ok=True)
    write_private(SERVER_NOTE, note.text().encode())


def _allow_many_connections() -> None:
    """Each guest holds one open, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
