"""The body of GET /api/v1/status. Times are Unix seconds."""

from dataclasses import asdict
from typing import Any

from hostler.core.model import Machine, Problem, Runner
from hostler.core.overview import overview
from hostler.runtime.service import Runtime

_MACHINE = ("id", "pool", "provider", "state", "reason")
_RUNNER = ("id", "pool", "forge", "machine", "job", "state", "reason")


def status(runtime: Runtime) -> dict[str, Any]:
    state, offset = runtime.core.state, runtime.clock.offset
    summary = overview(state)

    # Fields are named one by one: a record also holds credentials.
    def show(record: Machine | Runner | Problem, *fields: str) -> dict[str, Any]:
        return {name: getattr(record, name) for name in fields} | {"since": record.since + offset}

    problems = [show(problem, "id", "message") for problem in summary.problems]
    return {
        "installation": runtime.installation.prefix,
        "now": runtime.clock.now() + offset,
        "stalled": runtime.stalled,
        "problems": [p | {"message": runtime.journal.scrub(p["message"])} for p in problems],
        "pools": [asdict(pool) for pool in summary.pools],
        "forges": [asdict(forge) for forge in summary.forges],
        "machines": [show(machine, *_MACHINE) for machine in state.machines.values()],
        "runners": [show(runner, *_RUNNER) for runner in state.runners.values()],
    }
