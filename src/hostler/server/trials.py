"""Where a trial machine of `hostler check --live` calls, to prove that it has a way home."""

import secrets
from dataclasses import asdict, dataclass

from aiohttp import web

from hostler.errors import MachineNotFound
from hostler.guest import protocol
from hostler.server import api, openapi

CALL_PATH = f"{protocol.PREFIX}/trial"  # beside the guests' routes, so a proxy passes both
API_PATH = f"{api.PREFIX}/trials"
MOST_TRIALS = 256
LONGEST_REPORT = 1000


@dataclass(slots=True)
class Trial:
    id: str  # a secret of that one machine
    report: str | None = None  # None until it has called
    address: str = ""  # ours, at which its call arrived


class Trials:
    """Only in memory, and only the latest."""

    def __init__(self) -> None:
        self._trials: dict[str, Trial] = {}

    def open(self) -> Trial:
        if len(self._trials) >= MOST_TRIALS:
            del self._trials[next(iter(self._trials))]
        trial = Trial(secrets.token_hex(16))
        self._trials[trial.id] = trial
        return trial

    def find(self, trial_id: str) -> Trial:
        if trial_id not in self._trials:
            raise MachineNotFound("no such trial; hostler may have restarted")
        return self._trials[trial_id]

    def serve_calls(self, app: web.Application) -> None:
        async def called(request: web.Request) -> web.Response:
            if (trial := self._trials.get(request.match_info["trial"])) is None:
                raise web.HTTPNotFound
            trial.report = request.query.get("report", "")[:LONGEST_REPORT]
            trial.address = request.get_extra_info("sockname", ("",))[0]
            return web.Response(text="ok\n")

        app.router.add_get(f"{CALL_PATH}/{{trial}}", called)


def add_routes(app: web.Application) -> None:
    trials = Trials()

    async def open_trial(request: web.Request) -> web.Response:
        return web.json_response(asdict(trials.open()))

    async def get_trial(request: web.Request) -> web.Response:
        return web.json_response(asdict(trials.find(request.match_info["trial"])))

    trials.serve_calls(app)
    for method, path, handler, summary in (
        ("POST", API_PATH, open_trial, "Expect a call from a trial machine."),
        ("GET", f"{API_PATH}/{{trial}}", get_trial, "What a trial machine has said."),
    ):
        openapi.route(app, method, path, handler, summary, reply=Trial)
