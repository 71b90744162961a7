"""A caller's command over a WebSocket; `leasing/streams.py` has the messages."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from aiohttp import WSMsgType, web
from aiohttp.typedefs import Handler
from pydantic import Field

from hostler.errors import HostlerError, Refused
from hostler.leasing import streams
from hostler.leasing.port import Desk
from hostler.leasing.refusals import refusal_of
from hostler.leasing.values import Command
from hostler.server.api import acts
from hostler.server.bodies import BODY_TIMEOUT, Body, parse_body

KEEPALIVE = 20.0  # so that a proxy leaves a quiet command alone, and a dead caller shows


class Start(Body):
    command: str | list[str]
    env: dict[str, str] = Field(default_factory=dict)


def handler(desk: Desk) -> Handler:
    @acts
    async def run(request: web.Request) -> web.StreamResponse:
        socket = web.WebSocketResponse(max_msg_size=streams.LARGEST_MESSAGE, compress=False)
        if not socket.can_prepare(request):
            raise Refused("this route takes a WebSocket")
        await socket.prepare(request)
        pool, key = request.match_info["pool"], request.match_info["key"]
        with suppress(ConnectionError):  # the caller has gone, which has ended its command
            try:
                code = await _serve(socket, desk, pool, key)
                await socket.send_json({"exit_code": code})
            except HostlerError as error:
                await socket.send_json({"error": refusal_of(error)[1], "message": str(error)})
        await socket.close()
        return socket

    return run


async def _serve(socket: web.WebSocketResponse, desk: Desk, pool: str, key: str) -> int:
    try:
        start = parse_body(await socket.receive_str(timeout=BODY_TIMEOUT), Start)
    except (TypeError, TimeoutError):
        raise Refused("the first message must be the command, as JSON text") from None
    pieces: asyncio.Queue[bytes] = asyncio.Queue(1)

    async def listen() -> None:
        while True:
            try:
                message = await socket.receive(KEEPALIVE)
            except TimeoutError:
                await socket.ping()
                continue
            if message.type is not WSMsgType.BINARY:
                raise ConnectionResetError
            if pieces.full():
                raise Refused("input came before it was asked for")
            pieces.put_nowait(message.data)

    async def stdin() -> AsyncIterator[bytes]:
        while True:
            await socket.send_bytes(streams.MORE_INPUT)
            if not (piece := await pieces.get()):
                return
            yield piece

    command = Command(
        start.command,
        start.env,
        stdin(),
        lambda data: socket.send_bytes(streams.STDOUT + data),
        lambda data: socket.send_bytes(streams.STDERR + data),
    )
    return await streams.feeding(listen(), desk.run(pool, key, command))
