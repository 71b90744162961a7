"""The paths of hostler's TLS that a guest's poll does not take."""

import asyncio
import logging
import random
import socket
import struct
from contextlib import suppress

import aiohttp
import pytest
from aiohttp import web

from hostler.config.certificates import trusting_only
from hostler.config.server import ServerConfig
from hostler.server.http.listeners import bind, serving
from hostler.server.http.tls_transport import HIGH_WATER
from tests.server.ports import OWN, get
from tests.support import until

TRUST = trusting_only(OWN.pem)
PIECE, PIECES = random.Random(0).randbytes(50_000), 60


class Site:
    def __init__(self):
        self.unsent, self.writers = [], []
        self.app = web.Application()
        self.app.router.add_get("/echo", self._echo)
        self.app.router.add_get("/large", self._large)

    async def _echo(self, request):
        await (stream := web.WebSocketResponse(compress=False)).prepare(request)
        async for message in stream:
            await stream.send_bytes(message.data)
        return stream

    async def _large(self, request):
        request.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
        self.connection, response = request.protocol, web.StreamResponse()
        response.content_length = PIECES * len(PIECE)
        await response.prepare(request)
        with suppress(ConnectionError):
            for _ in range(PIECES):
                self.unsent.append(request.transport.get_write_buffer_size())
                await response.write(PIECE)
        return response

    async def stalled(self):
        """Ask for the large answer, and read none of it until the handler has to wait."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.ports.port, ssl=TRUST)
        self.writers.append(writer)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        writer.transport.pause_reading()
        writer.write(get("/large"))
        await until(lambda: self.unsent and self.connection.writing_paused, every=0.001)
        return reader, writer


@pytest.fixture
async def site(caplog):
    """Each test must leave no connection, and no complaint in the log."""
    site = Site()
    with bind(ServerConfig(listen="127.0.0.1:0")) as site.ports:
        async with serving(site.ports, site.app, OWN):
            yield site
            for writer in site.writers:
                writer.transport.abort()
            await until(lambda: not len(site.ports.tracker), every=0.001)
    assert not [each for each in caplog.get_records("call") if each.levelno >= logging.ERROR]


async def test_a_websocket_carries_messages_of_any_size_and_closes_cleanly(site):
    url = f"https://127.0.0.1:{site.ports.port}/echo"
    async with aiohttp.ClientSession() as http, http.ws_connect(url, ssl=TRUST) as stream:
        for message in (b"", b"x", PIECE * 20):
            await stream.send_bytes(message)
            assert await stream.receive_bytes() == message
    assert stream.close_code == aiohttp.WSCloseCode.OK


async def test_a_large_answer_waits_for_a_slow_reader_and_arrives_whole(site):
    reader, writer = await site.stalled()
    assert len(site.unsent) < PIECES
    writer.transport.resume_reading()
    await reader.readuntil(b"\r\n\r\n")
    assert await reader.readexactly(PIECES * len(PIECE)) == PIECE * PIECES
    assert max(site.unsent) <= HIGH_WATER + len(PIECE)


async def test_a_reset_ends_an_answer_that_waits(site):
    _, writer = await site.stalled()
    at_once = struct.pack("ii", 1, 0)
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, at_once)
    writer.transport.abort()
    await until(lambda: not len(site.ports.tracker), every=0.001)
    assert len(site.unsent) < PIECES


@pytest.mark.parametrize("deed", ["half-closes", "speaks plain text"])
async def test_a_caller_that_leaves_tls_gets_no_answer_in_plain_text(site, deed):
    def call():
        plain = socket.create_connection(("127.0.0.1", site.ports.port))
        with (
            TRUST.wrap_socket(plain) as secure,
            socket.socket(fileno=socket.dup(secure.fileno())) as raw,
        ):
            if deed == "half-closes":
                raw.shutdown(socket.SHUT_WR)
            else:
                raw.sendall(get("/large"))
            heard = b""
            with suppress(ConnectionError):
                while piece := raw.recv(65536):
                    heard += piece
            return heard

    assert b"HTTP/1." not in await asyncio.to_thread(call)
    assert not site.unsent
