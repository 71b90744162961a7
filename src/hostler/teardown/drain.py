"""Runs hostler with no room for a new machine, until those that the state has are gone."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from hostler.config import Config
from hostler.core.events import RemoveMachine
from hostler.core.model.records import RunnerState
from hostler.core.queries import Queries
from hostler.errors import MachineNotFound
from hostler.explain.words import count
from hostler.server.app import serve

LOOK_INTERVAL = 0.2


async def drain(config: Config, force: bool, say: Callable[[str], None]) -> None:
    """Return once the state has no machine and no runner. Jobs finish, unless `force` is set."""
    closed = {"max_machines": 0, "bake": False}
    pools = {name: pool.model_copy(update=closed) for name, pool in config.pools.items()}
    async with serve(replace(config, pools=pools, notify={}, warnings=())) as server:
        runtime, asked, said = server.runtime, set[str](), ""
        queries = runtime.core.queries
        while (queries.machines or queries.runners) and not runtime.broken.is_set():
            for machine in queries.machines.keys() - asked:
                asked.add(machine)
                with suppress(MachineNotFound):
                    await runtime.submit(RemoveMachine(machine, force))
            await asyncio.sleep(LOOK_INTERVAL)
            if (waiting := _waiting_for(queries)) not in ("", said):
                say(said := waiting)


def _waiting_for(queries: Queries) -> str:
    states = [runner.state for runner in queries.runners.values()]
    of_runners = {runner.lease for runner in queries.runners.values()}
    callers = sum(
        bool(each.machine) for each in queries.leases.values() if each.id not in of_runners
    )
    parts = {
        "running job": states.count(RunnerState.WORKING),
        "lease": callers,
        "idle runner": states.count(RunnerState.LISTENING) + states.count(RunnerState.RETIRING),
    }
    found = ", ".join(count(number, noun) for noun, number in parts.items() if number)
    return found and f"waiting for {found}; --force would not"
