"""Receives a trial machine's call on a temporary listener, while hostler is not running."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from hostler.config.own_certificate import OwnCertificate
from hostler.config.server import ServerConfig
from hostler.server.api.trials import serve_calls
from hostler.server.http.listeners import bind, serving
from hostler.trials.reports import Callback, Trials


@asynccontextmanager
async def own_callback(server: ServerConfig) -> AsyncIterator[Callback]:
    """Listen on hostler's ports for trial calls. Raises `PortInUse` or another `HostlerError`."""

    async def not_yet(request: web.Request) -> web.Response:
        """For the guests of an earlier run, which try again."""
        return web.Response(status=503, text="hostler is not running\n")

    certificate = OwnCertificate(secrets.token_bytes(32))  # there may be no state yet
    app, trials = web.Application(), Trials(certificate.pin)
    serve_calls(app, trials)
    app.router.add_route("*", "/{path:.*}", not_yet)
    with bind(server) as ports:
        async with serving(ports, app, certificate):
            yield trials
