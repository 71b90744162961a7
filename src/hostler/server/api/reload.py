"""POST /api/v1/reload: the replica that gets the request reads its own config again."""

from collections.abc import Callable
from dataclasses import asdict

from aiohttp import web
from aiohttp.typedefs import Handler

from hostler.runtime.reloading import Reloader, Verdict
from hostler.server.api import openapi
from hostler.server.api.routing import PREFIX, bearer, refusal, unauthorized
from hostler.server.auth.access import Grant

PATH = f"{PREFIX}/reload"


def handler(reloader: Reloader | None, grant_of: Callable[[str], Grant | None]) -> Handler:
    """Return the route's handler. It checks the token itself, since a follower has no guard."""

    async def reload(request: web.Request) -> web.Response:
        if (granted := grant_of(bearer(request))) is None:
            return unauthorized()
        if granted.read_only or granted.pools is not None:
            return refusal(403, "forbidden", f"token {granted.name} may not reload the config")
        if reloader is None:
            return refusal(400, "bad_request", "this hostler runs inside another program")
        return web.json_response(asdict(await reloader.reload()))

    return reload


def add_routes(
    app: web.Application, reloader: Reloader | None, grant_of: Callable[[str], Grant | None]
) -> None:
    summary = "Read the config again. If `errors` has any, the old one stays in force."
    refusals = {400: "`bad_request`: hostler runs inside another program"}
    reload = handler(reloader, grant_of)
    openapi.route(app, "POST", PATH, reload, summary, reply=Verdict, refusals=refusals)
