"""`hostler run`: the process around the runtime, with its signals and its log."""

import asyncio
import gc
import os
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path

import click

from hostler.cli.options import config_option, json_option
from hostler.config import Config, load
from hostler.errors import ConfigError, HostlerError
from hostler.runtime.journal import describe
from hostler.runtime.output import log_to
from hostler.runtime.scrub import Scrubber
from hostler.runtime.service import Runtime
from hostler.server.app import serve

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@click.command("run")
@config_option
@json_option
def command(config_path: Path, as_json: bool) -> None:
    """Watch the forges and scale the pools.

    SIGTERM or Ctrl-C stops hostler and leaves jobs running; the next start picks them up.
    SIGHUP reloads the config.
    """
    config = load(config_path)
    scrub = Scrubber(config.secrets())
    colour = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    log_to(sys.stderr, scrub, as_json=as_json, colour=colour)
    _allow_many_connections()
    asyncio.run(_run(config, config_path, scrub))


async def _run(config: Config, path: Path, scrub: Scrubber) -> None:
    stop, hangup = asyncio.Event(), asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGHUP, hangup.set)
    for number in STOP_SIGNALS:
        loop.add_signal_handler(number, stop.set)
    async with serve(config) as server:
        runtime, state = server.runtime, server.runtime.core.state
        gc.freeze()  # the imports are most of the heap, and a full collection is a pause
        gc.set_threshold(20_000)  # nearly all that a request makes is freed without it
        runtime.journal.say(
            "started",
            f"{runtime.installation.prefix} is listening on {server.url}, "
            f"with {len(state.machines)} machines from before",
            url=server.url,
        )
        duties = stop.wait(), runtime.broken.wait(), _reload(runtime, path, hangup, scrub)
        tasks = [asyncio.create_task(duty) for duty in duties]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
    runtime.journal.say("stopped", f"stopped; {len(state.machines)} machines are left as they are")


async def _reload(runtime: Runtime, path: Path, hangup: asyncio.Event, scrub: Scrubber) -> None:
    while True:
        await hangup.wait()
        hangup.clear()
        try:
            config = await asyncio.to_thread(load, path)
            scrub.learn(config.secrets())
            await runtime.reload(config)
        except Exception as error:  # even a plugin's bug may not end a running hostler
            cause = str(error) if isinstance(error, HostlerError) else describe(error)
            for problem in error.problems if isinstance(error, ConfigError) else (cause,):
                runtime.journal.warn("config.refused", f"the old config stays in force: {problem}")
        else:
            runtime.journal.say("config.reloaded", f"reloaded {path}")


def _allow_many_connections() -> None:
    """Each guest holds one open, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
