"""Holds the connections of long polls while they wait for their replies.

Every machine keeps a poll open, and a request that waits in aiohttp takes 14 kB. So once aiohttp
has read a poll and its route has accepted it, aiohttp lets go of the connection. It gets the
connection back with the reply, and reads the next request.
"""

import asyncio
from collections.abc import Coroutine
from http import HTTPStatus
from typing import NoReturn

from aiohttp import web

from hostler.server.http.connections import Connection

Reply = tuple[HTTPStatus, bytes]

CLOSE_TIMEOUT = 0.25
_RESPONSE = b"HTTP/1.1 %d %b\r\nContent-Length: %d\r\nConnection: %b\r\n\r\n%b"


class LongPolls:
    """The polls that one app holds."""

    def __init__(self) -> None:
        self.held: set[_LongPoll] = set()
        self.closing = False

    def __len__(self) -> int:
        return len(self.held)

    def hold(self, request: web.Request, reply: Coroutine[None, None, Reply]) -> NoReturn:
        """End the request's handler, and send `reply` once it is there.

        The request must have been read to its end. A hang-up cancels `reply`.
        """
        connection, transport = request.protocol, request.transport
        assert isinstance(connection, Connection)
        if transport is None or transport.get_write_buffer_size():  # it does not read its replies
            reply.close()
            connection.drop()
        else:
            _LongPoll(self, connection, transport, request.keep_alive, reply)
        raise asyncio.CancelledError

    async def close(self) -> None:
        """Send the replies that are on their way, and hang up on the other polls."""
        if self.held:
            await asyncio.wait([poll.task for poll in self.held], timeout=CLOSE_TIMEOUT)
        for poll in list(self.held):
            poll.transport.abort()
            poll.connection_lost(None)


class _LongPoll(asyncio.Protocol):
    __slots__ = ("_attach", "_keep_alive", "_polls", "task", "transport")

    def __init__(
        self,
        polls: LongPolls,
        connection: Connection,
        transport: asyncio.Transport,
        keep_alive: bool,
        reply: Coroutine[None, None, Reply],
    ) -> None:
        self._polls, self.transport, self._keep_alive = polls, transport, keep_alive
        self._attach = connection.detach()
        transport.set_protocol(self)
        polls.held.add(self)
        self.task = asyncio.create_task(reply)
        self.task.add_done_callback(self._send)

    def _send(self, task: asyncio.Task[Reply]) -> None:
        self._polls.held.discard(self)
        if task.cancelled() or self.transport.is_closing():
            return
        connection = self._attach(self.transport)
        status, body = task.result()
        stays = self._keep_alive and not self._polls.closing
        mode = b"keep-alive" if stays else b"close"
        self.transport.write(_RESPONSE % (status, status.phrase.encode(), len(body), mode, body))
        if not stays:
            connection.force_close()

    def data_received(self, data: bytes) -> None:
        self.transport.abort()  # no client sends a request before it has its reply

    def connection_lost(self, exc: Exception | None) -> None:
        # Not at once: a task that has yet to start would never learn of the hang-up.
        self.task.get_loop().call_soon(self.task.cancel)


LONG_POLLS = web.AppKey("long polls", LongPolls)
