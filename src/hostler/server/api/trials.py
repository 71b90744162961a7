"""The routes by which a trial machine of `hostler check --live` proves it can reach hostler."""

from dataclasses import asdict, dataclass

from aiohttp import web
from cachetools import FIFOCache
from pydantic import Field

from hostler.errors import MachineNotFound, Refused
from hostler.guest import protocol
from hostler.server.api import openapi, routing
from hostler.server.http.bodies import Body, parse_body, read_up_to

CALL_PATH = f"{protocol.PREFIX}/trial"  # beside the guests' routes, so a proxy passes both
API_PATH = f"{routing.PREFIX}/trials"
MAX_TRIALS = 64
MAX_REPORT = 16 * 1024
MAX_SCRIPT = 2 * 1024 * 1024


@dataclass(slots=True)
class Trial:
    id: str  # a secret of that one machine
    report: str | None = None  # None until it has called
    address: str = ""  # ours, at which its call arrived


class Opening(Body):
    id: str = Field(pattern="^[0-9a-f]{32}$")
    script: str = ""  # for a machine whose boot data cannot hold it


class Trials:
    """The most recent trials, kept only in memory."""

    def __init__(self) -> None:
        self._trials: FIFOCache[str, Trial] = FIFOCache(MAX_TRIALS)
        self._scripts: FIFOCache[str, str] = FIFOCache(MAX_TRIALS)

    def open(self, trial_id: str, script: str) -> Trial:
        """Expect a call from the trial machine with this id, and serve it `script` if it asks."""
        self._trials[trial_id], self._scripts[trial_id] = Trial(trial_id), script
        return self._trials[trial_id]

    def find(self, trial_id: str) -> Trial:
        if trial_id not in self._trials:
            raise MachineNotFound("no such trial; hostler may have restarted")
        return self._trials[trial_id]

    def serve_calls(self, app: web.Application) -> None:
        """Add the routes that trial machines call. The trial's id is their only credential."""

        async def fetch(request: web.Request) -> web.Response:
            trial_id = request.match_info["trial"]
            if trial_id not in self._trials or not (script := self._scripts.get(trial_id)):
                raise web.HTTPNotFound
            return web.Response(text=script)

        async def called(request: web.Request) -> web.Response:
            if (trial := self._trials.get(request.match_info["trial"])) is None:
                raise web.HTTPNotFound
            self._scripts.pop(trial.id, None)  # it holds the pool's secrets
            trial.report = (await read_up_to(request, MAX_REPORT) or b"").decode(errors="replace")
            trial.address = request.get_extra_info("sockname", ("",))[0]
            return web.Response(text="ok\n")

        app.router.add_get(f"{CALL_PATH}/{{trial}}", fetch)
        app.router.add_post(f"{CALL_PATH}/{{trial}}", called)


def add_routes(app: web.Application) -> None:
    trials = Trials()

    async def open_trial(request: web.Request) -> web.Response:
        if (body := await read_up_to(request, MAX_SCRIPT)) is None:
            raise Refused(f"the body is limited to {MAX_SCRIPT} bytes")
        opening = parse_body(body, Opening)
        return web.json_response(asdict(trials.open(opening.id, opening.script)))

    async def get_trial(request: web.Request) -> web.Response:
        return web.json_response(asdict(trials.find(request.match_info["trial"])))

    trials.serve_calls(app)
    summary = "Expect a call from a trial machine."
    openapi.route(app, "POST", API_PATH, open_trial, summary, body=Opening, reply=Trial)
    summary = "What a trial machine has said."
    openapi.route(app, "GET", f"{API_PATH}/{{trial}}", get_trial, summary, reply=Trial)
