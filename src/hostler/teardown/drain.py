"""Runs hostler with no room for a new machine, until those that the state has are gone."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from hostler.config import Config
from hostler.core.events import RemoveMachine
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.records import RunnerState
from hostler.core.queries import Queries
from hostler.errors import MachineNotFound
from hostler.explain.words import count
from hostler.server.app import serve

LOOK_INTERVAL = 0.2
PATIENCE = 30.0  # with a forge or provider that fails, while nothing goes
IDLE = "idle runner"
_IN_THE_WAY = (
    ProblemKind.READ_JOBS, ProblemKind.LIST_RUNNERS, ProblemKind.LIST_MACHINES,
    ProblemKind.DELETE, ProblemKind.DEREGISTER,
)  # fmt: skip


async def drain(config: Config, force: bool, say: Callable[[str], None]) -> bool:
    """Return True once the state has no machine and no runner, or False if failures prevent that.

    Jobs finish, unless `force` is set.
    """
    closed = {"max_machines": 0, "bake": False}
    pools = {name: pool.model_copy(update=closed) for name, pool in config.pools.items()}
    async with serve(replace(config, pools=pools, notify={}, warnings=())) as server:
        runtime, asked, said = server.runtime, set[str](), ""
        queries, before, well_at = runtime.core.queries, 0, time.monotonic()
        while (
            left := len(queries.machines) + len(queries.runners)
        ) and not runtime.broken.is_set():
            for machine in queries.machines.keys() - asked:
                asked.add(machine)
                with suppress(MachineNotFound):
                    await runtime.submit(RemoveMachine(machine, force))
            await asyncio.sleep(LOOK_INTERVAL)
            held = {} if force else _holders(queries)
            waiting = ", ".join(count(number, noun) for noun, number in held.items())
            if waiting not in ("", said):
                say(f"waiting for {(said := waiting)}; --force would not")
            failures = [p.message for p in queries.problems.values() if p.id.kind in _IN_THE_WAY]
            if left != before or not failures or held.keys() - {IDLE}:
                before, well_at = left, time.monotonic()
            elif time.monotonic() >= well_at + PATIENCE:
                say(runtime.logger.redact(f"waiting no longer: {failures[0]}"))
                return False
    return True


def _holders(queries: Queries) -> dict[str, int]:
    """Count what keeps machines from going, by noun."""
    states = [runner.state for runner in queries.runners.values()]
    of_runners = {runner.lease for runner in queries.runners.values()}
    callers = sum(
        bool(each.machine) for each in queries.leases.values() if each.id not in of_runners
    )
    parts = {
        "running job": states.count(RunnerState.WORKING),
        "lease": callers,
        IDLE: states.count(RunnerState.LISTENING) + states.count(RunnerState.RETIRING),
    }
    return {noun: number for noun, number in parts.items() if number}
