"""A webhook's receiver, for hostler's notices."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support import until


class Inbox:
    def __init__(self):
        self.url, self.received, self.status = "", [], 200
        self.may_answer = asyncio.Event()
        self.may_answer.set()

    @property
    def titles(self):
        return [each["title"].partition(": ")[2] for each in self.received]

    async def has(self, count):
        return await until(lambda: len(self.received) >= count and self.received, "the notices")

    async def handle(self, request):
        if self.status == 200:
            self.received.append(await request.json())
        await self.may_answer.wait()
        return web.Response(status=self.status, text=request.path)


@pytest.fixture
async def inbox():
    app, made = web.Application(), Inbox()
    app.router.add_post("/{path:.*}", made.handle)
    async with TestServer(app) as server:
        made.url = f"json://127.0.0.1:{server.port}/the-secret-part"
        yield made
