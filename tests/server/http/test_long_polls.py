import asyncio
import socket
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

import pytest
from aiohttp import web

from hostler.config.certificates import trusting_only
from hostler.config.server import ServerConfig
from hostler.server.http.listeners import bind, serving
from hostler.server.http.long_polls import LONG_POLLS
from tests.server.ports import OWN, get
from tests.support import until


def poll(body=b"report", version=b"1.1"):
    head = b"POST /guest/v1/poll HTTP/%b\r\nHost: h\r\nContent-Length: %d\r\n\r\n"
    return head % (version, len(body)) + body


class Site:
    """Each poll waits for the future that it adds to `replies`."""

    def __init__(self, tls):
        self.tls, self.replies, self.writers = tls, [], []
        self.app = web.Application()
        self.app.router.add_post("/guest/v1/poll", self._poll)
        self.app.router.add_get("/", self._hello)

    async def _hello(self, request):
        return web.Response(text=f"hello {request.remote} {request.scheme}.")

    async def _poll(self, request):
        await request.read()
        self.replies.append(reply := asyncio.get_running_loop().create_future())

        async def later():
            return HTTPStatus.OK, await reply

        request.app[LONG_POLLS].hold(request, later())

    async def connect(self, sent):
        trust = trusting_only(OWN.pem) if self.tls else None
        reader, writer = await asyncio.open_connection("127.0.0.1", self.ports.port, ssl=trust)
        self.writers.append(writer)
        writer.write(sent)
        return reader, writer

    async def held(self, number=1):
        await until(lambda: len(self.replies) == number, every=0.001)
        await asyncio.sleep(0)
        return self.replies[-1]

    def is_empty(self):
        return until(lambda: not len(self.ports.tracker), every=0.001)

    @asynccontextmanager
    async def serving(self):
        with bind(ServerConfig(listen="127.0.0.1:0")) as self.ports:
            async with serving(self.ports, self.app, OWN):
                yield self


@pytest.fixture(params=["plain", "tls"])
async def unserved(request):
    site = Site(request.param == "tls")
    yield site
    for writer in site.writers:
        writer.transport.abort()


@pytest.fixture
async def site(unserved):
    async with unserved.serving():
        yield unserved


async def body_from(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200 OK\r\n")
    return await reader.readexactly(int(head.split(b"Content-Length: ")[1].split()[0]))


async def rest_of(reader):
    with suppress(ConnectionError):
        return await reader.read()
    return b""


async def test_one_connection_carries_polls_of_any_size_and_other_requests(site):
    reader, writer = await site.connect(b"")
    for number, size in enumerate((0, 200_000, 5), 1):
        writer.write(poll(b"r" * size))
        reply = await site.held(number)
        assert len(site.ports.tracker) == len(site.app[LONG_POLLS]) == 1
        reply.set_result(orders := bytes(range(256)) * (size // 8))
        assert await body_from(reader) == orders
    writer.write(get("/"))
    assert await body_from(reader) == b"hello 127.0.0.1 %b." % (b"https" if site.tls else b"http")
    writer.close()
    await site.is_empty()


async def test_a_caller_that_asks_for_it_is_hung_up_on_after_its_whole_reply(site):
    reader, _ = await site.connect(poll(version=b"1.0"))
    (await site.held()).set_result(orders := b"o" * 6_000_000)
    assert await body_from(reader) == orders
    assert await reader.read() == b""
    await site.is_empty()


@pytest.mark.parametrize("deed", ["closes", "vanishes", "sends more"])
async def test_the_wait_is_cancelled_if_the_caller_does_not_wait(site, deed):
    _, writer = await site.connect(poll())
    reply = await site.held()
    {
        "closes": writer.close,
        "vanishes": writer.transport.abort,
        "sends more": lambda: writer.write(poll()),
    }[deed]()
    await site.is_empty()
    assert reply.cancelled() and len(site.replies) == 1


@pytest.mark.parametrize("unserved", ["plain"], indirect=True)
async def test_the_wait_learns_of_a_hang_up_that_comes_with_the_poll(site):
    """Otherwise a guest that dies just then would be missed only much later."""
    with socket.create_connection(("127.0.0.1", site.ports.port)) as guest:
        guest.sendall(poll())
    await until(lambda: all(reply.cancelled() for reply in site.replies) and site.replies)


async def test_replies_do_not_pile_up_for_a_caller_that_never_reads(site):
    _, writer = await site.connect(poll())
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    writer.transport.pause_reading()
    (await site.held()).set_result(b"o" * 20_000_000)
    await until(lambda: not site.app[LONG_POLLS], every=0.001)
    writer.write(poll())
    await site.is_empty()


async def test_at_the_end_a_reply_that_is_ready_is_sent_and_every_poll_is_closed(unserved):
    async def release(_):
        unserved.replies[0].set_result(b"bye")

    unserved.app.on_shutdown.append(release)
    async with unserved.serving() as site:
        answered, _ = await site.connect(poll())
        await site.held()
        unanswered, _ = await site.connect(poll())
        await site.held(2)
    assert await body_from(answered) == b"bye"
    assert await rest_of(answered) == await rest_of(unanswered) == b""
    await site.is_empty()


@pytest.mark.parametrize("unserved", ["plain"], indirect=True)
async def test_a_webhook_passes_the_guests_that_wait_to_be_served(unserved, monkeypatch):
    monkeypatch.setattr("hostler.server.http.acceptor.MAX_FROM_QUEUE", 4)  # however slow a turn is
    async with unserved.serving() as site:
        address = "127.0.0.1", site.ports.port
        guests = [socket.create_connection(address) for _ in range(100)]
        for guest in guests:
            guest.sendall(poll())
        with socket.create_connection(address) as forge:
            forge.sendall(get("/"))
            forge.setblocking(False)
            assert b"200 OK" in await asyncio.get_running_loop().sock_recv(forge, 1000)
            assert len(site.replies) < 100
        await site.held(100)
        for guest in guests:
            guest.close()
