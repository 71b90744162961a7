"""The short way for guests' polls."""

import asyncio
import socket
from http import HTTPStatus

import pytest

from hostler.server.polls import Polls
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
    assert Polls(answer).take(pair[0])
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
    assert not Polls(None).take(pair[0])
    assert pair[0].recv(9000) == sent


@pytest.mark.parametrize("hangs_up", [True, False])
async def test_a_held_poll_is_cancelled_by_a_hang_up_or_by_closing(pair, hangs_up):
    held = asyncio.get_running_loop().create_future()
    polls = Polls(lambda _: held)
    pair[1].sendall(CURL)
    assert polls.take(pair[0])
    await asyncio.sleep(0)
    pair[1].close() if hangs_up else await polls.close()
    await until(lambda: not len(polls), every=0.001)
    assert held.cancelled() and pair[0].fileno() == -1
