"""A fake for GitHub and its runner. To a client it is an Enterprise Server.

It follows GitHub's OpenAPI schemas and the source of actions/scaleset and actions/runner, and the
real runner can take its jobs.

    async with FakeGitHub() as github:
        job = github.world.queue(["linux"], "make test")
        github.switches.busy_lag = 60
"""

import asyncio
import time
from collections.abc import Callable
from typing import Self

from aiohttp import web

from hostler.testing.fakes.github.broker import Broker
from hostler.testing.fakes.github.gateway import Gateway
from hostler.testing.fakes.github.identity import TokenService
from hostler.testing.fakes.github.packing import VERSION, install_runner, runner_archive
from hostler.testing.fakes.github.rest import Rest
from hostler.testing.fakes.github.scale_sets import ScaleSets
from hostler.testing.fakes.github.service import Service
from hostler.testing.fakes.github.shapes import Shapes
from hostler.testing.fakes.github.storage import Storage
from hostler.testing.fakes.github.switches import Switches
from hostler.testing.fakes.github.webhooks import Webhooks, signed
from hostler.testing.fakes.github.world import World

__all__ = ["FakeGitHub", "Switches", "install_runner", "signed"]


class FakeGitHub:
    def __init__(self, clock: Callable[[], float] = time.time, host: str = "127.0.0.1") -> None:
        self._host = host
        self.switches = Switches()
        self.world = World(clock, self.switches)
        self.gateway = Gateway(self.world)
        self.shapes = Shapes(self.world)
        self.rest = Rest(self.gateway, self.shapes)
        self.webhooks = Webhooks(self.rest)
        self.scale_sets = ScaleSets(self.world)
        self.service = Service(self.rest, self.scale_sets)
        self.storage = Storage(self.world)
        self.world.add_repo("acme/app")

    @property
    def url(self) -> str:
        return self.shapes.web

    @property
    def token(self) -> str:
        return self.gateway.token

    def release_runner(self, version: str = VERSION) -> bytes:
        """Publish a version of the runner for download, as the current one."""
        self.rest.releases[version] = runner_archive(version)
        return self.rest.releases[version]

    async def __aenter__(self) -> Self:
        app = web.Application(middlewares=[self.gateway.middleware])
        for_runners = TokenService(self.world), Broker(self.shapes)
        for part in (self.rest, self.webhooks, self.service, *for_runners):
            app.add_routes(part.routes())
        self.storage.add_routes(app)
        self._server = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        await self._server.setup()
        self.shapes.web = self.shapes.actions = await self.listen(self._host)
        self._ticking = asyncio.create_task(self._tick())
        return self

    async def listen(self, host: str) -> str:
        """Answer at one more address, and return its URL."""
        await web.TCPSite(self._server, host, 0).start()
        return f"http://{host}:{self._server.addresses[-1][1]}"

    async def __aexit__(self, *_: object) -> None:
        self._ticking.cancel()
        await self.webhooks.drain()
        await self._server.cleanup()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(0.1)
            self.world.tick()
