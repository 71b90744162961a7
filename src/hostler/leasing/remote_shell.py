"""The caller's end of an operator's shell. `streams.py` has the protocol."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from ssl import SSLContext
from urllib.parse import quote

import aiohttp
from yarl import URL

from hostler.errors import Forbidden, Unauthorized, Unavailable
from hostler.leasing.refusals import error_of
from hostler.leasing.remote import SILENCE, TIMEOUT
from hostler.leasing.remote_command import Socket


@asynccontextmanager
async def connected(
    url: str, token: str, ssl: SSLContext | None, machine: str
) -> AsyncIterator[Socket]:
    """Open the WebSocket of a shell on this machine. Closing it ends the shell."""
    path = f"/api/v1/machines/{quote(machine, safe='', errors='replace')}/shell"
    headers = {"Authorization": f"Bearer {token}"}
    try:
        async with (
            aiohttp.ClientSession(headers=headers, timeout=TIMEOUT) as http,
            http.ws_connect(
                URL(url + path, encoded=True), ssl=ssl or True, timeout=SILENCE
            ) as socket,
        ):
            yield socket
    except aiohttp.WSServerHandshakeError as error:
        if error.status == 401:
            raise Unauthorized(f"{url} refused the token") from None
        if error.status == 403:
            raise Forbidden("a token that is read-only or limited to pools gets no shell") from None
        raise Unavailable(f"{url} answered {error.status}; a proxy must pass WebSockets") from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Unavailable(f"no answer from {url}: {error}") from None


async def start(socket: Socket, words: Sequence[str], window: Mapping[str, object] | None) -> bool:
    """Start the command, or else a shell. Return whether it has a terminal for the window."""
    await socket.send_json({"command": list(words), "window": window})
    message = await socket.receive()
    if message.type is not aiohttp.WSMsgType.TEXT:
        raise Unavailable("hostler closed the connection")
    answer = message.json()
    if "error" in answer:
        raise error_of(answer["error"], answer["message"])
    return bool(answer["terminal"])
