"""The routes that guests call. A guest carries its own key, so these take no API token."""

from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus

from aiohttp import web
from aiohttp.http import HttpProcessingError

from hostler.errors import BadPayload, HostlerError, Throttled
from hostler.guest import scripts
from hostler.guest.hub import GuestHub
from hostler.guest.link import LaterReply
from hostler.guest.protocol import AGAIN, MAX_BODY, OK, PREFIX, render_orders
from hostler.server.http.bodies import read_up_to
from hostler.server.http.long_polls import LONG_POLLS, Reply

Call = Callable[[bytes], Awaitable[bytes | LaterReply]]

BODY_TIMEOUT = 30.0  # seconds in which a call's body must arrive
HARMLESS = (AGAIN, OK, render_orders("", ()))
NOT_NOW = HTTPStatus.SERVICE_UNAVAILABLE, b"hostler cannot take the call now\n"


def add_routes(
    app: web.Application, hub: GuestHub, in_doubt: Callable[[], bool] = lambda: False
) -> None:
    """Add the guests' routes. `in_doubt` tells whether another replica may have taken over."""

    async def script(_: web.Request) -> web.Response:
        return web.Response(text=scripts.guest(calls_home=True))

    def vetted(reply: bytes) -> Reply:
        # While leadership is in doubt, reports are still accepted, or a database outage would make
        # every machine look dead. But no order is sent: a deposed leader would tell its successor's
        # machines that they are unknown, and they would halt.
        return (HTTPStatus.OK, reply) if reply in HARMLESS or not in_doubt() else NOT_NOW

    async def vetted_later(wait: LaterReply) -> Reply:
        return vetted(await wait())

    async def answer(call: Call, request: web.Request) -> web.Response:
        try:
            reply = await call(await _body(request))
            if not isinstance(reply, bytes):
                request.app[LONG_POLLS].hold(request, vetted_later(reply))
            status, body = vetted(reply)
        except BadPayload as error:
            status, body = HTTPStatus.BAD_REQUEST, f"{error}\n".encode()
        except Throttled as error:
            status, body = HTTPStatus.TOO_MANY_REQUESTS, f"{error}\n".encode()
        except HostlerError:  # its message is for the operator, not for a machine
            status, body = NOT_NOW
        return web.Response(status=status, body=body)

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
        app.router.add_post(f"{PREFIX}/{name}", partial(answer, call))
    app.on_shutdown.append(release_held_calls)


async def _body(request: web.Request) -> bytes:
    if "Content-Encoding" in request.headers:
        raise web.HTTPBadRequest(text="a guest's call is never compressed\n")
    try:
        body = await read_up_to(request, MAX_BODY, BODY_TIMEOUT)
    except TimeoutError:
        raise web.HTTPRequestTimeout from None
    except (HttpProcessingError, web.RequestPayloadError, ConnectionError):
        raise web.HTTPBadRequest(text="the call was cut short\n") from None
    if body is None:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY)
    return body
