"""Receives a trial machine's call: on a temporary listener, or through the running hostler."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

from aiohttp import web

from hostler.config.own_certificate import OwnCertificate
from hostler.config.server import ServerConfig
from hostler.server.api.trials import Trial, Trials
from hostler.server.http.listeners import bind, serving


class Callback(Protocol):
    pin: str  # of its certificate's key

    async def open(self, trial_id: str, script: str) -> None:
        """Expect the trial's report, and serve `script` to its machine if that is not empty."""

    async def read(self, trial_id: str) -> Trial: ...


class _OwnCallback:
    def __init__(self, trials: Trials, pin: str) -> None:
        self._trials = trials
        self.pin = pin

    async def open(self, trial_id: str, script: str) -> None:
        self._trials.open(trial_id, script)

    async def read(self, trial_id: str) -> Trial:
        return self._trials.find(trial_id)


@asynccontextmanager
async def own_callback(server: ServerConfig) -> AsyncIterator[Callback]:
    """Listen on hostler's ports for trial calls. Raises `PortInUse` or another `HostlerError`."""

    async def not_yet(request: web.Request) -> web.Response:
        """For the guests of an earlier run, which try again."""
        return web.Response(status=503, text="hostler is not running\n")

    app, trials = web.Application(), Trials()
    trials.serve_calls(app)
    app.router.add_route("*", "/{path:.*}", not_yet)
    certificate = OwnCertificate(secrets.token_bytes(32))  # there may be no state yet
    with bind(server) as ports:
        async with serving(ports, app, certificate):
            yield _OwnCallback(trials, certificate.pin)
