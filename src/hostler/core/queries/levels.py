"""How much is queued, busy and idle at this moment, for the dashboard's charts."""

from dataclasses import dataclass

from hostler.core.accounting import capacity
from hostler.core.model.records import RunnerState
from hostler.core.model.state import State
from hostler.core.queries import counts

ALL = ""  # in place of a pool's name


@dataclass
class Levels:
    """One pool's numbers, or their sum. All but `queued` count slots."""

    queued: int = 0  # jobs, and callers that wait for a slot
    busy: int = 0
    idle: int = 0  # free on a ready machine, or held by a runner that listens
    starting: int = 0
    warm: int = 0


def levels(state: State, queued_jobs: int) -> dict[str, Levels]:
    """Return the levels by pool.

    Under `ALL` a job counts once, whether it fits several pools or none.
    """
    found, in_line, busy = {}, counts.queued(state), counts.busy(state)
    for pool in counts.roots(state):
        name = pool.spec.name
        level = found[name] = Levels(in_line[name], busy[name])
        for part in pool.with_subpools:
            ready = capacity.ready(part)
            level.idle += ready + sum(capacity.dedicated(part, tenant) for tenant in part.dedicated)
            level.starting += part.supply - ready
            level.warm += part.level.create
    queued = queued_jobs + sum(map(counts.callers, state.pools.values()))
    for forge in state.forges.values():
        for supply in forge.runner_supply.values():
            name = supply.pool.root.spec.name
            for runner in (*supply.wanted.values(), *supply.spare.values()):
                if runner.state is RunnerState.LISTENING:
                    found[name].idle += 1
                else:
                    found[name].starting += 1
    rows = (vars(level).values() for level in (Levels(), *found.values()))
    _, *slots = map(sum, zip(*rows, strict=True))
    return found | {ALL: Levels(queued, *slots)}
