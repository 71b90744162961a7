"""How much is queued, busy and idle at this moment. All but `queued` count slots."""

from dataclasses import astuple, dataclass

from hostler.core import capacity
from hostler.core.model import RunnerState
from hostler.core.reports import JobState
from hostler.core.state import State

ALL = ""  # in place of a pool's name


@dataclass(slots=True)
class Levels:
    queued: int = 0  # jobs, and callers that wait for a slot
    busy: int = 0
    idle: int = 0  # free on a ready machine, or held by a runner that listens
    starting: int = 0
    warm: int = 0


def levels(state: State) -> dict[str, Levels]:
    """By pool. In `ALL` a job counts once, whether it fits several pools or none."""
    found = {}
    for name, pool in state.pools.items():
        ready = capacity.ready(pool)
        callers = len(pool.knocking) + sum(not lease.forge for lease in pool.waiting)
        found[name] = Levels(callers, pool.in_use, ready, pool.supply - ready, pool.level.create)
    queued = sum(level.queued for level in found.values())
    for runner in state.pins.values():
        found[runner.pool].queued += 1
    for forge in state.forges.values():
        queued += sum(j.state is JobState.QUEUED and not j.counted for j in forge.jobs.values())
        for queue in forge.queues.values():
            for pool in queue.fits:
                found[pool.spec.name].queued += len(queue.jobs)
        for name, cover in forge.covers.items():
            for runner in (*cover.wanted.values(), *cover.spare.values()):
                if runner.state is RunnerState.LISTENING:
                    found[name].idle += 1
                else:
                    found[name].starting += 1
    _, *slots = map(sum, zip(*map(astuple, [Levels(), *found.values()]), strict=True))
    return found | {ALL: Levels(queued, *slots)}
