"""Answers guests' long polls on the raw socket, bypassing aiohttp.

Every machine keeps one poll open, and one that aiohttp holds costs several times the memory and
time. So a poll that arrives whole and exactly as curl sends it is answered here, and its connection
is then closed. The request is only peeked at, so anything else reaches aiohttp untouched.

TLS allows no peeking. There the first data is read, and handed on to aiohttp if it is not a poll.
"""

import asyncio
import re
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus

from aiohttp import web

from hostler.guest.protocol import PREFIX

MAX_REQUEST = 8192
SEND_TIMEOUT = 30.0

_OTHERS = rb"(?:(?:Host|User-Agent|Accept|Content-Type|Connection): [ -~]{0,255}\r\n){0,5}"
_HEAD = re.compile(
    rb"POST %b/poll HTTP/1\.1\r\n%bContent-Length: ([0-9]{1,4})\r\n%b\r\n"
    % (PREFIX.encode(), _OTHERS, _OTHERS)
)
_ANSWER = b"HTTP/1.1 %d %b\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%b"


def _body_of(data: bytes) -> bytes | None:
    """Return the body if `data` is exactly one whole poll, else None."""
    head = _HEAD.match(data)
    return data[head.end() :] if head and len(data) == head.end() + int(head[1]) else None


class OverTls(asyncio.Protocol):
    """A TLS connection's first protocol. It keeps a poll, and hands any other request on."""

    __slots__ = ("_hold", "_task", "_usual", "handed_on", "transport")

    def __init__(
        self,
        hold: Callable[[asyncio.Transport, bytes], asyncio.Task[None]],
        usual: asyncio.Protocol,
    ) -> None:
        self._hold = hold
        self._usual: asyncio.Protocol | None = usual
        self._task: asyncio.Task[None] | None = None
        self.handed_on: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        usual, self._usual = self._usual, None
        if usual is None:
            return self.connection_lost(None)
        if (body := _body_of(data)) is None:
            self.transport.set_protocol(usual)
            usual.connection_made(self.transport)
            usual.data_received(data)
        else:
            self._task = self._hold(self.transport, body)
        self.handed_on.set_result(body is None)
        return None

    def connection_lost(self, exc: Exception | None) -> None:
        task, self._task = self._task, None
        if task:
            task.cancel()
        if not self.handed_on.done():
            self.handed_on.set_result(False)


class PollFastPath:
    """Holds the open polls, each as one task and one socket."""

    def __init__(self, answer: Callable[[bytes], Awaitable[tuple[HTTPStatus, bytes]]]) -> None:
        self._answer = answer
        self._loop = asyncio.get_running_loop()
        self._held: dict[asyncio.Task[None], socket.socket | asyncio.Transport] = {}

    def __len__(self) -> int:
        return len(self._held)

    def take(self, caller: socket.socket) -> bool:
        """Take over a new plain connection if it holds a poll. Return whether it did."""
        try:
            data = caller.recv(MAX_REQUEST, socket.MSG_PEEK)
            if (body := _body_of(data)) is None:
                return False
            caller.recv(len(data))
        except OSError:
            return False
        task = self._loop.create_task(self._serve(caller, body))
        self._held[task] = caller
        self._loop.add_reader(caller.fileno(), task.cancel)  # all that can come is its hanging up
        task.add_done_callback(self._drop)
        return True

    def over_tls(self, usual: asyncio.Protocol) -> OverTls:
        """Return the protocol for a new TLS connection, which gives all but a poll to `usual`."""
        return OverTls(self._hold, usual)

    def _hold(self, caller: asyncio.Transport, body: bytes) -> asyncio.Task[None]:
        task = self._loop.create_task(self._serve_over_tls(caller, body))
        self._held[task] = caller
        task.add_done_callback(self._drop)
        return task

    async def close(self) -> None:
        for task in self._held:
            task.cancel()
        if self._held:
            await asyncio.wait(self._held)

    async def _reply(self, body: bytes) -> bytes:
        status, reply = await self._answer(body)
        return _ANSWER % (status, status.phrase.encode(), len(reply), reply)

    async def _serve_over_tls(self, caller: asyncio.Transport, body: bytes) -> None:
        caller.write(await self._reply(body))
        await asyncio.sleep(
            SEND_TIMEOUT
        )  # the guest hangs up when it has it all, which cancels this

    async def _serve(self, caller: socket.socket, body: bytes) -> None:
        data = await self._reply(body)
        with suppress(OSError):
            if unsent := data[caller.send(data) :]:
                async with asyncio.timeout(SEND_TIMEOUT):
                    await self._loop.sock_sendall(caller, unsent)

    def _drop(self, task: asyncio.Task[None]) -> None:
        caller = self._held.pop(task)
        if isinstance(caller, socket.socket):
            with caller:
                self._loop.remove_reader(caller.fileno())
        elif not caller.is_closing():
            caller.abort()


POLL_FAST_PATH = web.AppKey("poll fast path", PollFastPath)
