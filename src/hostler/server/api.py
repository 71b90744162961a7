"""/api/v1: every route under it needs the token."""

import hmac

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from hostler.runtime.service import Runtime
from hostler.server.access import api_token
from hostler.server.status import status

PREFIX = "/api/v1"


def refusal(status: int, error: str, message: str) -> web.Response:
    """`error` is a stable word for programs; `message` is for people."""
    return web.json_response({"error": error, "message": message}, status=status)


def guard(runtime: Runtime) -> Middleware:
    @web.middleware
    async def check_token(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not request.path.startswith(f"{PREFIX}/"):
            return await handler(request)
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        token = api_token(runtime.setup.config, lambda: runtime.store.secret)
        offered = given.strip().encode(errors="surrogateescape")
        if scheme.lower() == "bearer" and hmac.compare_digest(offered, token.encode()):
            return await handler(request)
        response = refusal(401, "unauthorized", "send the server's token as Authorization: Bearer")
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    return check_token


def add_routes(app: web.Application, runtime: Runtime) -> None:
    async def get_status(request: web.Request) -> web.Response:
        return web.json_response(status(runtime))

    app.router.add_get(f"{PREFIX}/status", get_status)
