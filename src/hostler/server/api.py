"""/api/v1: every route under it needs a token, and the guard checks what that token may do.

A read-only token may only GET, and not from a handler marked `acts`. A token that is limited to
pools may use only a path whose `{pool}` is one of them, so any other route is closed to it.
"""

from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from hostler.errors import Forbidden, HostlerError
from hostler.leasing.refusals import refusal_of
from hostler.runtime.service import Runtime
from hostler.server import openapi
from hostler.server.access import Grant, grant_for
from hostler.server.status import status

PREFIX = "/api/v1"

H = TypeVar("H", bound=Handler)


def refusal(status: int, error: str, message: str) -> web.Response:
    """`error` is a stable word for programs; `message` is for people."""
    return web.json_response({"error": error, "message": message}, status=status)


def acts(handler: H) -> H:
    """Mark a GET that changes something, or gives the means to."""
    vars(handler)["acts"] = True
    return handler


def guard(runtime: Runtime) -> Middleware:
    @web.middleware
    async def check_token(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not request.path.startswith(f"{PREFIX}/"):
            return await handler(request)
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        granted = grant_for(given.strip(), runtime.setup.config, lambda: runtime.store.secret)
        if scheme.lower() != "bearer" or granted is None:
            response = refusal(401, "unauthorized", "send an API token as Authorization: Bearer")
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        if unrouted := request.match_info.http_exception:
            return _unrouted(request, unrouted)
        try:
            _check_rights(request, granted)
            return await handler(request)
        except HostlerError as error:
            return refusal(*refusal_of(error), runtime.journal.scrub(str(error)))

    return check_token


def _unrouted(request: web.Request, error: web.HTTPException) -> web.Response:
    if not isinstance(error, web.HTTPMethodNotAllowed):
        return refusal(404, "no_such_route", "the API has no such route")
    allowed = ", ".join(sorted(error.allowed_methods))
    response = refusal(405, "method_not_allowed", f"this route takes {allowed}")
    response.headers["Allow"] = allowed
    return response


def _check_rights(request: web.Request, granted: Grant) -> None:
    route = request.match_info
    reads = request.method in ("GET", "HEAD") and not hasattr(route.handler, "acts")
    if granted.read_only and not reads:
        raise Forbidden(f"token {granted.name} is read-only")
    if "pool" in route:
        granted.check(route["pool"])
    elif granted.pools is not None:
        raise granted.beyond_its_pools()


def add_routes(app: web.Application, runtime: Runtime) -> None:
    async def get_status(request: web.Request) -> web.Response:
        return web.json_response(status(runtime))

    summary = "Pools, machines, runners and problems."
    openapi.route(app, "GET", f"{PREFIX}/status", get_status, summary, reply={"type": "object"})
    openapi.serve_document(app)
