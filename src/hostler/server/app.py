"""Puts the routes together, and serves them for as long as the runtime runs."""

import errno
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from hostler.config import Config
from hostler.errors import HostlerError
from hostler.runtime.desk import LeaseDesk
from hostler.runtime.service import Runtime
from hostler.server import api, dashboard, guests, hooks, leases, logs, metrics, operations
from hostler.server.access import origin

BACKLOG = 4096  # after a restart every guest calls at once


@dataclass(frozen=True, slots=True)
class Server:
    runtime: Runtime
    desk: LeaseDesk
    url: str  # as seen from this host, with the port that was really bound
    app: web.Application


def build(runtime: Runtime, desk: LeaseDesk) -> web.Application:
    async def healthz(request: web.Request) -> web.Response:
        if runtime.stalled:
            return web.Response(status=503, text="the state cannot be written\n")
        return web.Response(text="ok\n")

    app = web.Application(middlewares=[api.guard(runtime)])
    app.router.add_get("/healthz", healthz)
    for routes in (metrics, hooks, api, operations, logs, dashboard):
        routes.add_routes(app, runtime)
    leases.add_routes(app, desk)
    guests.add_routes(app, runtime.hub)
    return app


@asynccontextmanager
async def serve(config: Config) -> AsyncIterator[Server]:
    """All of hostler. It takes the lock, then the port, and acts only once it has both."""
    host, port = config.server.host, config.server.port
    async with Runtime.open(config) as runtime:
        desk = LeaseDesk(runtime)
        runner = web.AppRunner(
            build(runtime, desk),
            access_log=None,
            auto_decompress=False,  # so a limit on a body bounds the work too
            logger=logging.getLogger("hostler.http"),
            handler_cancellation=True,
            shutdown_timeout=0.25,
        )
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, host, port, backlog=BACKLOG).start()
            except OSError as error:
                raise _cannot_listen(host, port, error) from None
            with desk.open():
                async with runtime.running():
                    yield Server(runtime, desk, origin(host, runner.addresses[0][1]), runner.app)
        finally:
            await runner.cleanup()


def _cannot_listen(host: str, port: int, error: OSError) -> HostlerError:
    if error.errno == errno.EADDRINUSE:
        cause = "the port is in use; stop what holds it, or choose another"
    else:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
    return HostlerError(f"server.listen: cannot listen on {host}:{port}: {cause}")
