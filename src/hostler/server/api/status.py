"""GET /api/v1/status: pools, forges, machines, runners and problems. Times are Unix seconds."""

from dataclasses import asdict
from typing import Any

from aiohttp import web

from hostler.core.model.records import Machine, Problem, Runner
from hostler.core.queries import PoolOverview
from hostler.explain import pools
from hostler.explain.view import View
from hostler.runtime.service import Runtime
from hostler.server.api import openapi
from hostler.server.api.routing import PREFIX

_MACHINE = ("id", "pool", "shape", "provider", "state", "reason")
_RUNNER = ("id", "pool", "shape", "forge", "machine", "job", "state", "reason")


def status(runtime: Runtime) -> dict[str, Any]:
    queries, offset = runtime.core.queries, runtime.clock.offset
    summary, view = queries.overview(), View(runtime)

    # Fields are named one by one: a record also holds credentials.
    def show(record: Machine | Runner | Problem, *fields: str) -> dict[str, Any]:
        return {name: getattr(record, name) for name in fields} | {"since": record.since + offset}

    def show_pool(pool: PoolOverview) -> dict[str, Any]:
        if not pool.unserved:
            return asdict(pool) | {"cause": ""}
        finding = pools.why_waiting(view, queries.pool(pool.name))
        obstacle = view.redact(pool.obstacle or finding.summary)
        return asdict(pool) | {"obstacle": obstacle, "cause": finding.cause}

    problems = [show(problem, "id", "message") for problem in summary.problems]
    problems += map(asdict, runtime.problems.current())
    return {
        "installation": runtime.installation.prefix,
        "now": runtime.clock.now() + offset,
        "stalled": runtime.stalled,
        "problems": [p | {"message": runtime.logger.redact(p["message"])} for p in problems],
        "pools": [
            show_pool(pool) | {"configured": pool.name in queries.spec.pools}
            for pool in summary.pools
        ],
        "forges": [asdict(forge) for forge in summary.forges],
        "machines": [
            show(machine, *_MACHINE)
            | {"step": runtime.hub.step(machine.id), "price": machine.price}
            | ({"state": "kept"} if queries.is_kept(machine) else {})
            | {"size": machine.size and machine.size._asdict()}
            for machine in queries.machines.values()
        ],
        "runners": [show(runner, *_RUNNER) for runner in queries.runners.values()],
    }


def add_routes(app: web.Application, runtime: Runtime) -> None:
    async def get_status(request: web.Request) -> web.Response:
        return web.json_response(status(runtime))

    summary = "Pools, machines, runners and problems."
    openapi.route(app, "GET", f"{PREFIX}/status", get_status, summary, reply={"type": "object"})
