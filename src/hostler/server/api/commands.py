"""Runs a caller's command in its slot, over a WebSocket. `leasing/streams.py` has the protocol."""

import asyncio
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

from aiohttp import WSMsgType, web
from aiohttp.typedefs import Handler
from pydantic import Field

from hostler.errors import HostlerError, Refused
from hostler.guest.hub import Execution, Progress
from hostler.leasing import streams
from hostler.leasing.refusals import refusal_of
from hostler.runtime.lease_service import LeaseService
from hostler.server.api.routing import mutating
from hostler.server.http.bodies import BODY_TIMEOUT, Body, parse_body

B = TypeVar("B", bound=Body)

KEEPALIVE = 20.0  # so that a proxy leaves a quiet command alone, and a dead caller shows
_MARKS = {"stdout": streams.STDOUT, "stderr": streams.STDERR}


class Start(Body):
    command: str | list[str]
    env: dict[str, str] = Field(default_factory=dict)


def handler(lease_service: LeaseService) -> Handler:
    @mutating
    async def run(request: web.Request) -> web.StreamResponse:
        socket = web.WebSocketResponse(max_msg_size=streams.MAX_MESSAGE, compress=False)
        if not socket.can_prepare(request):
            raise Refused("this route takes a WebSocket")
        resuming = _resuming(request.query)
        await socket.prepare(request)
        lease = request.match_info["pool"], request.match_info["key"]
        with suppress(ConnectionError):  # the caller has gone
            try:
                start = await first_message(socket, Start)
                async with lease_service.start(
                    lease, start.command, start.env, resuming
                ) as execution:
                    await Attachment(socket, execution).serve()
            except HostlerError as error:
                await socket.send_json({"error": refusal_of(error)[1], "message": str(error)})
        await socket.close()
        return socket

    return run


def _resuming(query: Mapping[str, str]) -> tuple[str, Progress] | None:
    """Parse the command's id and stream positions, by which a caller can reconnect to it."""
    if (name := query.get("id")) is None:
        return None
    counts = [query.get(stream, "0") for stream in ("stdin", "stdout", "stderr")]
    if not re.fullmatch(r"[A-Za-z0-9]{1,64}", name):
        raise Refused("id must be 1 to 64 letters and digits")
    if not all(re.fullmatch(r"[0-9]{1,15}", count) for count in counts):
        raise Refused("stdin, stdout and stderr must be counts of pieces")
    return name, Progress(*map(int, counts))


async def first_message(socket: web.WebSocketResponse, model: type[B]) -> B:
    try:
        return parse_body(await socket.receive_str(timeout=BODY_TIMEOUT), model)
    except (TypeError, TimeoutError):
        raise Refused("the first message must be the command, as JSON text") from None


class Attachment:
    """Relays one WebSocket connection to a running command.

    `obeys` is offered each text that the protocol does not know, and says whether it knows it.
    """

    def __init__(
        self,
        socket: web.WebSocketResponse,
        execution: Execution,
        obeys: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self._obeys = obeys
        self._socket = socket
        self._execution = execution
        self._input: asyncio.Queue[bytes] = asyncio.Queue(1)
        self._confirmed = asyncio.Event()
        self._has_ended = False  # and its caller has been told

    async def serve(self) -> int:
        return await streams.feeding(self._listen(), streams.feeding(self._feed(), self._drain()))

    async def _listen(self) -> None:
        while True:
            try:
                message = await self._socket.receive(KEEPALIVE)
            except TimeoutError:
                await self._socket.ping()
                continue
            if message.data == streams.CONFIRMED:
                self._confirmed.set()
                if self._has_ended:
                    self._execution.abandon()  # the guest may now forget it
            elif message.type is WSMsgType.TEXT and self._obeys(message.data):
                continue
            elif message.type is not WSMsgType.BINARY:
                if message.data == streams.CANCEL:
                    self._execution.abandon()
                raise ConnectionResetError
            elif self._input.full():
                raise Refused("input came before it was asked for")
            elif self._execution.progress and len(message.data) > streams.PIECE:
                raise Refused(f"with an id, a piece of input is limited to {streams.PIECE} bytes")
            else:
                self._input.put_nowait(message.data)

    async def _feed(self) -> None:
        execution = self._execution
        while not execution.ended:
            await self._socket.send_bytes(streams.MORE_INPUT)
            if not (piece := await self._input.get()):
                break
            await execution.write(piece)
            await execution.flush()  # asking for the next piece confirms this one
        execution.close_input()

    async def _drain(self) -> int:
        socket, execution = self._socket, self._execution
        async for stream, data in execution.output():
            await socket.send_bytes(_MARKS[stream] + data)
            if execution.progress:
                self._confirmed.clear()
                await socket.send_bytes(streams.CONFIRM)
                await self._confirmed.wait()
        code = await execution.wait()
        self._has_ended = True
        self._confirmed.clear()
        await socket.send_json({"exit_code": code})
        if execution.progress:
            await self._confirmed.wait()
        return code
