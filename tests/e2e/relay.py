"""Stands between a forge and hostler, to time webhooks and to lose, double and reorder them."""

import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web


@dataclass
class Delivery:
    at: float  # `time.monotonic()`, which all processes of a host share
    headers: dict
    body: bytes


class Relay:
    """Keeps every delivery, and passes each on `copies` times as it comes."""

    def __init__(self, target, copies, session):
        self.target = target
        self.copies = copies
        self.deliveries = []
        self.answers = []
        self.url = ""
        self._session = session

    async def send(self, delivery):
        with suppress(aiohttp.ClientError):  # as for a forge, hostler may be down
            post = self._session.post(self.target, data=delivery.body, headers=delivery.headers)
            async with post as reply:
                self.answers.append(reply.status)

    async def receive(self, request):
        headers = {k: v for k, v in request.headers.items() if k.lower().startswith("x-")}
        headers["Content-Type"] = request.content_type
        body = await request.read()
        self.deliveries.append(delivery := Delivery(time.monotonic(), headers, body))
        for _ in range(self.copies):
            await self.send(delivery)
        return web.Response()


@asynccontextmanager
async def relay(target, copies=1):
    async with aiohttp.ClientSession() as session:
        between = Relay(target, copies, session)
        app = web.Application()
        app.router.add_post("/", between.receive)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            between.url = f"http://127.0.0.1:{runner.addresses[0][1]}/"
            yield between
        finally:
            await runner.cleanup()
