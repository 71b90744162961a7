"""Authenticates, authorises and rate-limits every request under /api/v1.

- A read-only token may only GET, and not from a handler marked `mutating`.
- A token that is limited to pools may use only a path whose `{pool}` is one of them.
- A dashboard session may use only a handler marked `open_to_sessions`, under the same rules.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from hostler.errors import Forbidden, HostlerError, StateError, Throttled
from hostler.leasing.refusals import refusal_of
from hostler.runtime.service import Runtime
from hostler.server.auth.access import ADMIN, Grant, grant_for
from hostler.server.auth.sessions import SESSIONS
from hostler.util.rate_limits import RateLimiter

PREFIX = "/api/v1"
CALLS_PER_SECOND = 5000  # for the admin token; each other token gets a tenth of that

GRANT = web.RequestKey("grant", Grant)  # of a request that was let in

H = TypeVar("H", bound=Callable[..., object])  # a handler, or a method that will be one


def refusal(status: int, error: str, message: str) -> web.Response:
    """Return an error response. `error` is a stable word for programs; `message` is for people."""
    return web.json_response({"error": error, "message": message}, status=status)


def mutating(handler: H) -> H:
    """Mark a GET handler that changes something, or gives the means to."""
    vars(handler)["mutating"] = True
    return handler


def open_to_sessions(handler: H) -> H:
    """Mark a handler that a dashboard session may use."""
    vars(handler)["open_to_sessions"] = True
    return handler


def filters_by_pool(handler: H) -> H:
    """Mark a handler that shows a token only its own pools, so that a limited one may use it."""
    vars(handler)["filters_by_pool"] = True
    return handler


def bearer(request: web.Request) -> str:
    """Return the request's bearer token, or ""."""
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return given.strip() if scheme.lower() == "bearer" else ""


def grant_of(runtime: Runtime, token: str) -> Grant | None:
    return grant_for(token, runtime.setup.config.server, lambda: runtime.store.secret)


def unauthorized() -> web.Response:
    response = refusal(401, "unauthorized", "send an API token as Authorization: Bearer")
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def throttled(error: Throttled) -> web.Response:
    response = refusal(429, "throttled", str(error))
    response.headers["Retry-After"] = "1"
    return response


def guard(runtime: Runtime) -> Middleware:
    """Return the middleware that protects the API, and turns errors into JSON responses."""
    limiters: dict[str, RateLimiter] = defaultdict(RateLimiter)

    @web.middleware
    async def check_token(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not request.path.startswith(f"{PREFIX}/"):
            return await handler(request)
        given = bearer(request)
        granted = grant_of(runtime, given)
        takes_session = hasattr(request.match_info.handler, "open_to_sessions")
        if granted is None and takes_session:
            granted = request.app[SESSIONS].grant_of(given)
        if granted is None:
            return unauthorized()
        request[GRANT] = granted
        payer = "the dashboard" if granted.is_session else granted.name
        try:
            limiters[payer].spend(CALLS_PER_SECOND / (1 if payer == ADMIN else 10))
        except Throttled as error:
            return throttled(error)
        if unrouted := request.match_info.http_exception:
            return _unrouted(request, unrouted)
        try:
            _check_rights(request, granted)
            if "pool" in request.match_info and (doubt := runtime.leadership.doubt):
                raise StateError(doubt)  # what we know of leases may be out of date
            return await handler(request)
        except HostlerError as error:
            return refusal(*refusal_of(error), runtime.logger.redact(str(error)))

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
    reads = request.method in ("GET", "HEAD") and not hasattr(route.handler, "mutating")
    if granted.read_only and not reads:
        who = "this session" if granted.is_session else f"token {granted.name}"
        raise Forbidden(f"{who} is read-only")
    if "pool" in route:
        granted.check(route["pool"])
    elif granted.pools is not None and not hasattr(route.handler, "filters_by_pool"):
        raise granted.beyond_its_pools()
