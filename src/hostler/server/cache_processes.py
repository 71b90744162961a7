"""Runs each cache's service in a process of its own, so that no upload delays a decision."""

import asyncio
import os
import sys
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from tempfile import TemporaryDirectory

from aiohttp import web

from hostler.caching.protocol import Token
from hostler.runtime.service import Runtime
from hostler.server import cache_link
from hostler.util.retries import delays

STOP_TIMEOUT = 4.0


@asynccontextmanager
async def running(runtime: Runtime) -> AsyncIterator[None]:
    """Keep a process for each cache that is not `external`, through reloads and crashes."""
    task = asyncio.create_task(_follow_config(runtime))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def _follow_config(runtime: Runtime) -> None:
    tasks: dict[str, asyncio.Task[None]] = {}
    socket = ""
    async with AsyncExitStack() as stack:
        try:
            while True:
                runtime.caches.reloaded.clear()
                caches = runtime.setup.config.caches
                wanted = {name for name, cache in caches.items() if not cache.external}
                await _stop([tasks.pop(name) for name in tasks.keys() - wanted])
                for name in wanted - tasks.keys():
                    socket = socket or await stack.enter_async_context(_private_socket(runtime))
                    tasks[name] = asyncio.create_task(_keep_running(runtime, name, socket))
                await runtime.caches.reloaded.wait()
        except OSError as error:
            runtime.logger.warn("cache.failed", f"no cache service can be started: {error}")
        finally:
            await _stop(list(tasks.values()))


async def _stop(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@asynccontextmanager
async def _private_socket(runtime: Runtime) -> AsyncIterator[str]:
    """Serve the services' routes where they need no port and no certificate."""
    app = web.Application()
    cache_link.add_routes(app, runtime.caches)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        with TemporaryDirectory(prefix="hostler-") as directory:
            await web.UnixSite(runner, socket := f"{directory}/caches").start()
            yield socket
    finally:
        await runner.cleanup()


async def _keep_running(runtime: Runtime, name: str, socket: str) -> None:
    token = Token(name, runtime.caches.key(name), runtime.certificate.sha256)
    pauses = delays(0.5, 60)
    while True:
        began = time.monotonic()
        try:
            cause = await _run(f"{socket}\n{token}\n", _environment(runtime))
        except OSError as error:
            cause = str(error)
        runtime.logger.warn("cache.failed", f"caches.{name}: its service has ended: {cause}")
        pauses = delays(0.5, 60) if time.monotonic() - began > 60 else pauses
        await asyncio.sleep(next(pauses))


def _environment(runtime: Runtime) -> dict[str, str]:
    """Leave out the config's secrets, since this is the process that jobs talk to."""
    secrets = set(runtime.setup.config.secrets())
    return {name: value for name, value in os.environ.items() if value.strip() not in secrets}


async def _run(orders: str, env: dict[str, str]) -> str:
    """Run the service until it ends, and return its last words."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", "hostler.caching", stdin=pipe, stderr=pipe, env=env
    )
    assert process.stdin and process.stderr
    try:
        process.stdin.write(orders.encode())
        said = b""
        while more := await process.stderr.read(4096):
            said = (said + more)[-4096:]
        last = said.decode(errors="replace").strip().rpartition("\n")[2]
        return f"{last} (exit code {await process.wait()})".strip()
    finally:
        process.stdin.close()
        try:
            await asyncio.wait_for(process.wait(), STOP_TIMEOUT)
        except TimeoutError:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
