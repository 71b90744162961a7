"""GET /api/v1/why: explains a job, lease, machine or pool, with `hostler.explain`."""

from dataclasses import asdict

from aiohttp import web

from hostler.explain.answer import Answer
from hostler.explain.view import View
from hostler.explain.why import NotFound, why
from hostler.runtime.service import Runtime
from hostler.server.api import openapi
from hostler.server.api.routing import PREFIX, open_to_sessions, refusal


def add_routes(app: web.Application, runtime: Runtime) -> None:
    @open_to_sessions
    async def get_why(request: web.Request) -> web.Response:
        try:
            answer = await why(View(runtime), request.query.get("subject", ""))
        except NotFound as error:
            return refusal(404, "not_found", runtime.logger.redact(str(error)))
        return web.json_response(asdict(answer))

    openapi.route(
        app,
        "GET",
        f"{PREFIX}/why",
        get_why,
        "Why a job or a lease waits, why a machine is kept or was removed, or how a pool is doing.",
        query={"subject": "A job's URL or id, a lease, a machine, a runner or a pool."},
        reply=Answer,
        refusals={400: "`bad_request`", 404: "`not_found`"},
    )
