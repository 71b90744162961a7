"""The routes that guests call. They carry their own keys, so they take no API token."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web

from hostler.errors import BadPayload, HostlerError, Throttled, Unavailable
from hostler.guest import scripts
from hostler.guest.execution import Stream
from hostler.guest.hub import GuestHub
from hostler.guest.protocol import AGAIN, MAX_BODY, OK, PREFIX, render_orders

BODY_TIME = 30.0  # seconds in which a call's body must arrive
HARMLESS = (AGAIN, OK, render_orders("", ()))


def add_routes(app: web.Application, hub: GuestHub, in_doubt: Callable[[], bool] = bool) -> None:
    """`in_doubt` says whether another replica may have taken over."""

    async def script(_: web.Request) -> web.Response:
        return web.Response(text=scripts.guest(calls_home=True))

    async def poll(request: web.Request) -> web.Response:
        return await _answer(
            request, partial(hub.poll, connected=lambda: request.transport is not None), in_doubt
        )

    def stream(name: Stream | None) -> Callable[[web.Request], Awaitable[web.Response]]:
        return partial(_answer, call=partial(hub.stream, name), in_doubt=in_doubt)

    async def release_held_calls(_: web.Application) -> None:
        hub.close()

    app.router.add_get(f"{PREFIX}/guest.sh", script)
    app.router.add_post(f"{PREFIX}/poll", poll)
    app.router.add_post(f"{PREFIX}/stdin", stream(None))
    app.router.add_post(f"{PREFIX}/stdout", stream("stdout"))
    app.router.add_post(f"{PREFIX}/stderr", stream("stderr"))
    app.on_shutdown.append(release_held_calls)


async def _answer(
    request: web.Request, call: Callable[[bytes], Awaitable[bytes]], in_doubt: Callable[[], bool]
) -> web.Response:
    try:
        reply = await call(await _body(request))
        # Reports are still heard, or a lost database would make every machine look dead. But a
        # leader that is behind would call its successor's machines unknown, and they would halt.
        if reply not in HARMLESS and in_doubt():
            raise Unavailable("another replica may lead")
    except BadPayload as error:
        return web.Response(status=400, text=f"{error}\n")
    except Throttled as error:
        return web.Response(status=429, text=f"{error}\n", headers={"Retry-After": "1"})
    except HostlerError:  # its message is for the operator, not for a machine
        return web.Response(status=503, text="hostler cannot take the call now\n")
    return web.Response(body=reply)


async def _body(request: web.Request) -> bytes:
    length = request.content_length
    if length is None:
        raise web.HTTPLengthRequired
    if length > MAX_BODY:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY, length)
    if "Content-Encoding" in request.headers:
        raise BadPayload("a guest's call is never compressed")
    if request.content.is_eof():  # the usual case, which needs no timer
        return request.content.read_nowait()
    try:
        async with asyncio.timeout(BODY_TIME):
            return await request.content.readexactly(length)
    except TimeoutError:
        raise web.HTTPRequestTimeout from None
    except (asyncio.IncompleteReadError, ConnectionError):
        raise BadPayload("the call was cut short") from None
