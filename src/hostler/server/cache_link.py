"""The routes that cache services call. Each service has its cache's key, and no API token."""

from dataclasses import asdict

from aiohttp import web
from pydantic import TypeAdapter, ValidationError

from hostler.caching.protocol import PATH, Report
from hostler.errors import Refused
from hostler.runtime.caches import CacheHub
from hostler.server.api.routing import bearer, refusal, unauthorized
from hostler.server.http.bodies import Body, read_body, read_up_to

MAX_REPORT = 16 * 2**20
_REPORT = TypeAdapter(Report)


class _Asked(Body):
    runner: str


def add_routes(app: web.Application, hub: CacheHub) -> None:
    async def call(request: web.Request) -> web.Response:
        name = request.match_info["name"]
        if not hub.admits(name, bearer(request)):
            return unauthorized()
        try:
            if request.match_info["call"] == "grant":
                grant = await hub.grant(name, (await read_body(request, _Asked)).runner)
                return web.json_response(grant and asdict(grant))
            report = _REPORT.validate_json(await read_up_to(request, MAX_REPORT) or b"")
            return web.json_response(asdict(await hub.sync(name, report)))
        except (Refused, ValidationError, TimeoutError):
            return refusal(400, "bad_request", "run the same release as hostler")

    app.router.add_post(PATH + "/{name}/{call:grant|sync}", call)
