"""The client's end of a running command. It survives reconnecting on a new WebSocket."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import aiohttp

from hostler.errors import StateError
from hostler.leasing import streams
from hostler.leasing.refusals import error_of
from hostler.leasing.values import Command

Socket = aiohttp.ClientWebSocketResponse[Any]
_DATA = (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY)


class RemoteCommand:
    """Counts the pieces of each stream, so that none is lost or repeated after reconnecting."""

    def __init__(self, command: Command) -> None:
        self._command = command
        self._id = secrets.token_hex(8)
        self._arrived = {"stdin": 0, "stdout": 0, "stderr": 0}
        self._pieces = self._input()
        self._unconfirmed: asyncio.Future[bytes] | None = None  # the next piece of input
        self.answers = 0  # on all its sockets

    @property
    def query(self) -> str:
        return f"?id={self._id}" + "".join(f"&{name}={n}" for name, n in self._arrived.items())

    async def attach(self, socket: Socket) -> int:
        """Relay the command's streams over this socket, and return its exit code.

        Raises `StateError` if the socket is lost while the command may still be running.
        """
        words, env = self._command.words, dict(self._command.env)
        await socket.send_json(
            {"command": words if isinstance(words, str) else [*words], "env": env}
        )
        return await self.relay(socket)

    async def relay(self, socket: Socket) -> int:
        """Do the same on a socket whose command has been started."""
        asked = asyncio.Semaphore(0)
        try:
            return await streams.feeding(self._feed(socket, asked), self._drain(socket, asked))
        except StateError:
            raise
        except BaseException:
            await tell(socket, streams.CANCEL)
            raise

    async def close(self) -> None:
        if self._unconfirmed is not None:
            self._unconfirmed.cancel()
            await asyncio.gather(self._unconfirmed, return_exceptions=True)

    async def _input(self) -> AsyncIterator[bytes]:
        async for data in self._command.stdin:
            for start in range(0, len(data), streams.PIECE):
                yield data[start : start + streams.PIECE]

    async def _next_piece(self) -> bytes:
        return await anext(self._pieces, b"")

    async def _feed(self, socket: Socket, asked: asyncio.Semaphore) -> None:
        await asked.acquire()
        while True:
            # A task of its own, since a broken socket must not interrupt the caller's iterator.
            self._unconfirmed = self._unconfirmed or asyncio.ensure_future(self._next_piece())
            piece = await asyncio.shield(self._unconfirmed)
            with suppress(aiohttp.ClientError, ConnectionError):  # the output tells how it ended
                await socket.send_bytes(piece)
            if not piece:
                return
            await asked.acquire()
            self._unconfirmed = None
            self._arrived["stdin"] += 1

    async def _drain(self, socket: Socket, asked: asyncio.Semaphore) -> int:
        while (message := await _receive(socket)).type in _DATA:
            if message.type is aiohttp.WSMsgType.TEXT:
                end = message.json()
                if "error" in end:
                    raise error_of(end["error"], end["message"])
                await tell(socket, streams.CONFIRMED)
                return int(end["exit_code"])
            self.answers += 1
            if message.data == streams.MORE_INPUT:
                asked.release()
            elif message.data == streams.CONFIRM:
                await tell(socket, streams.CONFIRMED)
            else:
                name = "stdout" if message.data.startswith(streams.STDOUT) else "stderr"
                await streams.deliver(getattr(self._command, name), message.data[1:])
                self._arrived[name] += 1
        raise StateError("hostler closed the connection")


async def tell(socket: Socket, text: str) -> None:
    with suppress(aiohttp.ClientError, ConnectionError):
        await socket.send_str(text)


async def _receive(socket: Socket) -> aiohttp.WSMessage:
    try:
        return await socket.receive()
    except TimeoutError:
        raise StateError("hostler has fallen silent") from None
