"""How much is queued, busy and idle at this moment. All but `queued` count slots."""

from dataclasses import dataclass

from hostler.core import capacity
from hostler.core.model import Job, RunnerState
from hostler.core.reports import JobState
from hostler.core.state import State

ALL = ""  # in place of a pool's name


@dataclass
class Levels:
    queued: int = 0  # jobs, and callers that wait for a slot
    busy: int = 0
    idle: int = 0  # free on a ready machine, or held by a runner that listens
    starting: int = 0
    warm: int = 0


def is_queued(job: Job) -> bool:
    """A job that a count or another forge's record stands for is not counted again."""
    return job.state is JobState.QUEUED and not (job.counted or job.duplicate_of)


def levels(state: State, queued_jobs: int) -> dict[str, Levels]:
    """By pool. In `ALL` a job counts once, whether it fits several pools or none."""
    found = {}
    for name, pool in state.pools.items():
        ready = capacity.ready(pool)
        callers = len(pool.knocking) + sum(not lease.forge for lease in pool.waiting)
        idle = ready + sum(capacity.dedicated(pool, tenant) for tenant in pool.dedicated)
        found[name] = Levels(callers, pool.in_use, idle, pool.supply - ready, pool.level.create)
    queued = queued_jobs + sum(level.queued for level in found.values())
    for runner in state.pins.values():
        found[runner.pool].queued += 1
    for forge in state.forges.values():
        for queue in forge.queues.values():
            for pool in queue.fits:
                found[pool.spec.name].queued += len(queue.jobs)
        for cover in forge.covers.values():
            name = cover.pool.spec.name
            for runner in (*cover.wanted.values(), *cover.spare.values()):
                if runner.state is RunnerState.LISTENING:
                    found[name].idle += 1
                else:
                    found[name].starting += 1
    rows = (vars(level).values() for level in (Levels(), *found.values()))
    _, *slots = map(sum, zip(*rows, strict=True))
    return found | {ALL: Levels(queued, *slots)}
