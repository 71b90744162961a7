"""`hostler demo`: runs the real hostler, guests and local machines against a fake Gitea."""

import asyncio
import json
import secrets
import signal
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from hostler.adapters import Installation
from hostler.cli.commands.dashboard import on_a_desktop, open_in_browser
from hostler.cli.demo import traffic
from hostler.cli.demo.view import View
from hostler.cli.support.options import json_option
from hostler.config import Config, assemble, parse
from hostler.core.reports import MachineRef
from hostler.errors import HostlerError
from hostler.server.app import Server, serve
from hostler.server.auth.sessions import SESSIONS
from hostler.server.dashboard import sign_in_link
from hostler.testing.fakes.act_runner import runner_program
from hostler.testing.fakes.gitea import FakeGitea

CAP, WARM, BOOT_SECONDS = 6, 2, 2
JOBS = [f"sleep {seconds}" for seconds in (2, 3, 1, 2, 4, 1, 2, 3, 1, 2, 1, 2)]
DEMO_TIMEOUT = 50.0
UNWATCHED = 120.0  # seconds without a read, after which the dashboard counts as closed
INTERRUPTED = 130


@click.command("demo")
@click.option("--dashboard", "stay", is_flag=True, help="Go on with more jobs, until Ctrl-C.")
@json_option
def command(stay: bool, as_json: bool) -> None:
    """Run a burst of jobs against a built-in forge.

    It needs no account and no config, and leaves nothing behind. It prints a link to the dashboard,
    and goes on with more jobs for as long as that is open.
    """
    if stay and as_json:
        raise click.UsageError("--dashboard is for people and --json for programs: choose one")
    view = View(quiet=as_json)
    try:
        summary = asyncio.run(_demo(view, stay))
    except asyncio.CancelledError:
        click.echo("Stopped. Nothing is left behind.", err=True)
        raise click.exceptions.Exit(INTERRUPTED) from None
    if summary is None:
        click.echo("Stopped. Nothing is left behind.")
        return
    if as_json:
        click.echo(json.dumps(summary, indent=2))
    view.conclude(summary)
    if failed := len(JOBS) - summary["passed"]:
        raise HostlerError(f"{failed} of {len(JOBS)} jobs did not pass")
    if summary["machines_left"] or summary["registrations_left"]:
        raise HostlerError(f"hostler had not cleaned up after {DEMO_TIMEOUT:g} s")


async def _demo(view: View, stay: bool) -> dict[str, Any] | None:
    """Run the demo. Return its summary, or None if that was shown and more jobs followed."""
    # A signal cancels only `_play`, so that a second one cannot cut the clean-up short.
    interrupted = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, interrupted.set)
    with tempfile.TemporaryDirectory(prefix="hostler-demo-") as place:
        directory = Path(place)
        async with FakeGitea() as forge:
            settings = _settings(forge, directory)
            try:
                async with serve(parse(settings, directory, "demo")) as server:
                    await _play(view, server, forge, settings, directory, interrupted)
                    summary = view.summary(forge) | {"machines_left": 0, "registrations_left": 0}
                    passed = summary["passed"] == len(JOBS)
                    clean = not (server.runtime.core.queries.machines or forge.runners)
                    if passed and clean and (stay or _watched(server)):
                        view.conclude(summary)
                        view.announce_more_jobs(stay)
                        traffic.add_pools(settings)
                        await server.runtime.reload(parse(settings, directory, "demo"))
                        await _send_more_jobs(server, forge, stay, interrupted)
                        return None
            finally:
                left = await _delete_machines(parse(settings, directory, "demo"))
    return summary | {"machines_left": left, "registrations_left": len(forge.runners)}


async def _play(
    view: View,
    server: Server,
    forge: FakeGitea,
    settings: dict[str, Any],
    directory: Path,
    interrupted: asyncio.Event,
) -> None:
    """Warm the pool, run the burst of jobs, and wait for the pool to scale down."""

    async def until(condition: Callable[[], object]) -> None:
        while not condition():
            if interrupted.is_set() or runtime.broken.is_set():
                raise asyncio.CancelledError
            view.refresh()
            await asyncio.sleep(0.1)

    runtime, queries = server.runtime, server.runtime.core.queries
    forge.add_webhook(f"{server.url}/hooks/demo", settings["forges"]["demo"]["webhook_secret"])
    view.offer(f"{sign_in_link(server.app, server.url)}&range=5m")
    if not view.quiet and on_a_desktop():
        open_in_browser(f"{sign_in_link(server.app, server.url)}&range=5m")
    with view.watching(runtime, forge), suppress(TimeoutError):
        async with asyncio.timeout(DEMO_TIMEOUT):
            view.announce(
                f"A pool of at most {CAP} machines, {WARM} kept warm."
                f" Each boots in {BOOT_SECONDS} s."
            )
            await until(lambda: view.pool.idle == WARM)
            view.announce(f"{len(JOBS)} jobs arrive at once. Each gets a machine of its own.")
            forge.queue(run=JOBS)
            await until(lambda: all(job.done for job in forge.jobs))
            view.announce("The jobs are done, and the warm target is lowered to 0.")
            settings["pools"]["small"]["warm"]["min_idle"] = 0
            await runtime.reload(parse(settings, directory, "demo"))
            await until(lambda: not (queries.machines or queries.runners))


def _watched(server: Server) -> bool:
    """Whether a browser has read the dashboard recently."""
    used_at = server.app[SESSIONS].used_at
    return used_at is not None and time.monotonic() - used_at < UNWATCHED


async def _send_more_jobs(
    server: Server, forge: FakeGitea, stay: bool, stop: asyncio.Event
) -> None:
    sending = asyncio.create_task(traffic.send(forge))
    try:
        while (stay or _watched(server)) and not (stop.is_set() or server.runtime.broken.is_set()):
            await asyncio.sleep(0.1)
    finally:
        sending.cancel()


def _settings(forge: FakeGitea, directory: Path) -> dict[str, Any]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return {
        "server": {"listen": address, "url": f"http://{address}"},
        "forges": {
            "demo": {
                "kind": "gitea",
                "url": forge.url,
                "scope": "org:acme",
                "token": forge.token,
                "webhook_secret": secrets.token_hex(16),
                "runner": str(runner_program(directory)),
            }
        },
        "providers": {"local": {"kind": "local", "boot_delay": f"{BOOT_SECONDS}s", "price": 0.4}},
        "pools": {
            "small": {
                "labels": ["linux"],
                "forges": ["demo"],
                "providers": ["local"],
                "max_machines": CAP,
                "warm": {"min_idle": WARM, "idle_time": "1s"},
            }
        },
    }


async def _delete_machines(config: Config) -> int:
    """Delete any machines that are left, and return how many. Local ones outlive hostler."""
    installation = Installation(config.server.name, "", config.server.data_dir)
    providers = assemble(config, installation).providers.values()
    left = [(provider, seen) for provider in providers for seen in await provider.list()]
    await asyncio.gather(*(provider.delete(MachineRef(seen.id)) for provider, seen in left))
    return len(left)
