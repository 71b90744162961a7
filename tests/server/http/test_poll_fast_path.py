"""The short way for guests' polls."""

import asyncio
import socket
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

import pytest

from hostler.config.certificates import trusting_only
from hostler.config.server import ServerConfig
from hostler.server.http import poll_fast_path as polls_module
from hostler.server.http.listeners import bind, serving
from hostler.server.http.poll_fast_path import POLL_FAST_PATH, PollFastPath
from tests.server.ports import OWN, app_saying
from tests.support import until

CURL = (
    b"POST /guest/v1/poll HTTP/1.1\r\nHost: h:8470\r\nUser-Agent: curl/7.88.1\r\nAccept: */*\r\n"
    b"Content-Length: 4\r\nContent-Type: application/x-www-form-urlencoded\r\n\r\nbody"
)


@pytest.fixture
def pair():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        yield ours, theirs


@pytest.mark.parametrize("times", [1, 1_000_000])
async def test_a_plain_poll_is_answered_whole_and_closed(pair, times):
    async def answer(body):
        return HTTPStatus.OK, body * times

    pair[1].sendall(CURL)
    assert PollFastPath(answer).take(pair[0])
    with pair[1].makefile("rb") as file:
        head, _, body = (await asyncio.to_thread(file.read)).partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n" % len(body))
    assert body == b"body" * times


@pytest.mark.parametrize(
    "sent",
    [
        CURL[:-1],
        CURL[:40],
        CURL + CURL,
        CURL.replace(b"poll", b"stdin"),
        CURL.replace(b"Accept: */*", b"Transfer-Encoding: chunked"),
        CURL.replace(b"Accept: */*", b"Content-Length: 4"),
        CURL.replace(b"Accept: */*", b"Accept: a\nContent-Length: 0"),
    ],
)
async def test_anything_else_is_left_untouched(pair, sent):
    pair[1].sendall(sent)
    assert not PollFastPath(None).take(pair[0])
    assert pair[0].recv(9000) == sent


@pytest.mark.parametrize("hangs_up", [True, False])
async def test_a_held_poll_is_cancelled_by_a_hang_up_or_by_closing(pair, hangs_up):
    held = asyncio.get_running_loop().create_future()
    polls = PollFastPath(lambda _: held)
    pair[1].sendall(CURL)
    assert polls.take(pair[0])
    await asyncio.sleep(0)
    pair[1].close() if hangs_up else await polls.close()
    await until(lambda: not len(polls), every=0.001)
    assert held.cancelled() and pair[0].fileno() == -1


@asynccontextmanager
async def over_tls(answer):
    """A connection to a port whose app answers "usual", and that port's connection tracker."""
    app = app_saying("usual")
    app[POLL_FAST_PATH] = PollFastPath(answer)
    with bind(ServerConfig(listen="127.0.0.1:0")) as ports:
        async with serving(ports, app, OWN):
            trust = trusting_only(OWN.pem)
            reader, writer = await asyncio.open_connection("127.0.0.1", ports.port, ssl=trust)
            yield reader, writer, ports.tracker
            writer.close()
            await until(lambda: not len(ports.tracker), every=0.001)


@pytest.mark.parametrize(
    ("sent", "end"), [(CURL, b"body" * 50_000), (CURL + CURL, b"usual")], ids=["a poll", "else"]
)
async def test_over_tls_only_a_poll_takes_the_short_way(sent, end):
    async def answer(body):
        return HTTPStatus.OK, body * 50_000

    async with over_tls(answer) as (reader, writer, _):
        writer.write(sent)
        assert b"200 OK" in await reader.readuntil(b"\r\n\r\n")
        assert await reader.readexactly(len(end)) == end


async def test_over_tls_a_held_poll_counts_once_and_is_cancelled_by_a_hang_up():
    held = asyncio.get_running_loop().create_future()
    async with over_tls(lambda _: held) as (_, writer, tracker):
        writer.write(CURL)
        await until(lambda: len(tracker.others) == len(tracker) == 1, every=0.001)
    assert held.cancelled()


async def test_over_tls_a_caller_that_stays_after_its_answer_is_dropped(monkeypatch):
    async def answer(body):
        return HTTPStatus.OK, body

    monkeypatch.setattr(polls_module, "SEND_TIMEOUT", 0.01)
    async with over_tls(answer) as (reader, writer, tracker):
        writer.write(CURL)
        with suppress(ConnectionError):
            await reader.read()
        await until(lambda: not len(tracker), every=0.001)


async def test_over_tls_a_caller_that_says_nothing_leaves_nothing():
    async with over_tls(None) as (_, _, tracker):
        assert len(tracker) == 1
