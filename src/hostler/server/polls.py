"""A short way for the one request that every machine keeps open.

A poll that aiohttp holds costs several times the memory and time. So one that arrives whole and
plain, as curl sends it, is answered here. The request is only peeked at, and anything else, or in
the least unusual, goes to aiohttp untouched. The connection closes after one answer.
"""

import asyncio
import re
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus

from hostler.guest.protocol import PREFIX

LARGEST = 8192
SEND_TIME = 30.0

_OTHERS = rb"(?:(?:Host|User-Agent|Accept|Content-Type|Connection): [ -~]{0,255}\r\n){0,5}"
_HEAD = re.compile(
    rb"POST %b/poll HTTP/1\.1\r\n%bContent-Length: ([0-9]{1,4})\r\n%b\r\n"
    % (PREFIX.encode(), _OTHERS, _OTHERS)
)
_ANSWER = b"HTTP/1.1 %d %b\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%b"


class Polls:
    def __init__(self, answer: Callable[[bytes], Awaitable[tuple[HTTPStatus, bytes]]]) -> None:
        self._answer = answer
        self._loop = asyncio.get_running_loop()
        self._held: dict[asyncio.Task[None], socket.socket] = {}

    def __len__(self) -> int:
        return len(self._held)

    def take(self, caller: socket.socket) -> bool:
        """Whether this new connection is now ours."""
        try:
            data = caller.recv(LARGEST, socket.MSG_PEEK)
            head = _HEAD.match(data)
            if head is None or len(data) != head.end() + int(head[1]):
                return False
            caller.recv(len(data))
        except OSError:
            return False
        task = self._loop.create_task(self._serve(caller, data[head.end() :]))
        self._held[task] = caller
        self._loop.add_reader(caller.fileno(), task.cancel)  # all that can come is its hanging up
        task.add_done_callback(self._drop)
        return True

    async def close(self) -> None:
        for task in self._held:
            task.cancel()
        if self._held:
            await asyncio.wait(self._held)

    async def _serve(self, caller: socket.socket, body: bytes) -> None:
        status, reply = await self._answer(body)
        data = _ANSWER % (status, status.phrase.encode(), len(reply), reply)
        with suppress(OSError):
            if unsent := data[caller.send(data) :]:
                async with asyncio.timeout(SEND_TIME):
                    await self._loop.sock_sendall(caller, unsent)

    def _drop(self, task: asyncio.Task[None]) -> None:
        with self._held.pop(task) as caller:
            self._loop.remove_reader(caller.fileno())
