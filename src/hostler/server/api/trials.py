"""The routes by which a trial machine reports, and by which a command awaits its report."""

from dataclasses import asdict

from aiohttp import web
from pydantic import Field

from hostler.errors import Refused
from hostler.server.api import openapi, routing
from hostler.server.http.bodies import Body, parse_body, read_up_to
from hostler.trials.reports import CALL_PATH, Trial, Trials

API_PATH = f"{routing.PREFIX}/trials"
MAX_REPORT = 16 * 1024
MAX_SCRIPT = 2 * 1024 * 1024


class Opening(Body):
    id: str = Field(pattern="^[0-9a-f]{32}$")
    script: str = ""  # for a machine whose boot data cannot hold it


def serve_calls(app: web.Application, trials: Trials) -> None:
    """Add the routes that trial machines call. The trial's id is their only credential."""

    async def fetch(request: web.Request) -> web.Response:
        trial_id = request.match_info["trial"]
        if trial_id not in trials.expected or not (script := trials.scripts.get(trial_id)):
            raise web.HTTPNotFound
        return web.Response(text=script)

    async def called(request: web.Request) -> web.Response:
        if (trial := trials.expected.get(request.match_info["trial"])) is None:
            raise web.HTTPNotFound
        trials.scripts.pop(trial.id, None)  # it holds the pool's secrets
        trial.report = (await read_up_to(request, MAX_REPORT) or b"").decode(errors="replace")
        trial.address = request.get_extra_info("sockname", ("",))[0]
        return web.Response(text="ok\n")

    app.router.add_get(f"{CALL_PATH}/{{trial}}", fetch)
    app.router.add_post(f"{CALL_PATH}/{{trial}}", called)


def add_routes(app: web.Application, trials: Trials) -> None:
    async def open_trial(request: web.Request) -> web.Response:
        if (body := await read_up_to(request, MAX_SCRIPT)) is None:
            raise Refused(f"the body is limited to {MAX_SCRIPT} bytes")
        opening = parse_body(body, Opening)
        return web.json_response(asdict(await trials.open(opening.id, opening.script)))

    async def get_trial(request: web.Request) -> web.Response:
        return web.json_response(asdict(await trials.read(request.match_info["trial"])))

    serve_calls(app, trials)
    summary = "Expect a call from a trial machine."
    openapi.route(app, "POST", API_PATH, open_trial, summary, body=Opening, reply=Trial)
    summary = "What a trial machine has said."
    openapi.route(app, "GET", f"{API_PATH}/{{trial}}", get_trial, summary, reply=Trial)
