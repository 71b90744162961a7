"""GET /api/v1/logs: the failure reports of machines."""

from dataclasses import asdict

from aiohttp import web

from hostler.runtime.failures.failure_store import FailureReport, no_report_message
from hostler.runtime.service import Runtime
from hostler.server.api import openapi
from hostler.server.api.routing import PREFIX, refusal


def add_routes(app: web.Application, runtime: Runtime) -> None:
    async def list_logs(request: web.Request) -> web.Response:
        reports = await runtime.failures.reports()
        return web.json_response({"machines": [report.summary() for report in reports]})

    async def get_logs(request: web.Request) -> web.Response:
        name = request.match_info["name"]
        if report := await runtime.failures.find(name):
            return web.json_response(asdict(report))
        return refusal(404, "no_logs", no_report_message(name))

    summary = "The machines that ended badly, the newest first."
    openapi.route(app, "GET", f"{PREFIX}/logs", list_logs, summary, reply={"type": "object"})
    summary = "The output and console of a machine, named by itself, a runner or a job."
    refusals = {404: "`no_logs`"}
    path = f"{PREFIX}/logs/{{name:.+}}"
    openapi.route(app, "GET", path, get_logs, summary, reply=FailureReport, refusals=refusals)
