"""The routes that guests call. A guest carries its own key, so these take no API token."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus

from aiohttp import web

from hostler.errors import BadPayload, HostlerError, Throttled
from hostler.guest import scripts
from hostler.guest.hub import GuestHub
from hostler.guest.protocol import AGAIN, MAX_BODY, OK, PREFIX, render_orders
from hostler.server.http.poll_fast_path import POLL_FAST_PATH, PollFastPath

Call = Callable[[bytes], Awaitable[bytes]]

BODY_TIMEOUT = 30.0  # seconds in which a call's body must arrive
HARMLESS = (AGAIN, OK, render_orders("", ()))


def add_routes(
    app: web.Application, hub: GuestHub, in_doubt: Callable[[], bool] = lambda: False
) -> None:
    """Add the guests' routes. `in_doubt` tells whether another replica may have taken over."""

    async def script(_: web.Request) -> web.Response:
        return web.Response(text=scripts.guest(calls_home=True))

    async def answer(call: Call, body: bytes) -> tuple[HTTPStatus, bytes]:
        try:
            reply = await call(body)
            # While leadership is in doubt, reports are still accepted, or a database outage would
            # make every machine look dead. But no order is sent: a deposed leader would tell its
            # successor's machines that they are unknown, and they would halt.
            if reply in HARMLESS or not in_doubt():
                return HTTPStatus.OK, reply
        except BadPayload as error:
            return HTTPStatus.BAD_REQUEST, f"{error}\n".encode()
        except Throttled as error:
            return HTTPStatus.TOO_MANY_REQUESTS, f"{error}\n".encode()
        except HostlerError:  # its message is for the operator, not for a machine
            pass
        return HTTPStatus.SERVICE_UNAVAILABLE, b"hostler cannot take the call now\n"

    async def handle(call: Call, request: web.Request) -> web.Response:
        status, reply = await answer(call, await _body(request))
        return web.Response(status=status, body=reply)

    async def release_held_calls(_: web.Application) -> None:
        hub.close()

    calls: dict[str, Call] = {
        "poll": hub.poll,
        "stdin": partial(hub.stream, None),
        "stdout": partial(hub.stream, "stdout"),
        "stderr": partial(hub.stream, "stderr"),
    }
    app.router.add_get(f"{PREFIX}/guest.sh", script)
    for name, call in calls.items():
        app.router.add_post(f"{PREFIX}/{name}", partial(handle, call))
    app[POLL_FAST_PATH] = PollFastPath(partial(answer, hub.poll))
    app.on_shutdown.append(release_held_calls)


async def _body(request: web.Request) -> bytes:
    length = request.content_length
    if length is None:
        raise web.HTTPLengthRequired
    if length > MAX_BODY:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY, length)
    if "Content-Encoding" in request.headers:
        raise web.HTTPBadRequest(text="a guest's call is never compressed\n")
    if request.content.is_eof():  # the usual case, which needs no timer
        return request.content.read_nowait()
    try:
        async with asyncio.timeout(BODY_TIMEOUT):
            return await request.content.readexactly(length)
    except TimeoutError:
        raise web.HTTPRequestTimeout from None
    except (asyncio.IncompleteReadError, ConnectionError):
        raise web.HTTPBadRequest(text="the call was cut short\n") from None
