"""Which runner or lease a queued job can expect, or else where it stands in line.

No runner belongs to a job until the forge says so. Here the oldest jobs are taken to get the
runners that are furthest along, which is the order in which forges hand jobs out.
"""

from dataclasses import dataclass

from hostler.core.accounting import claims, indexes
from hostler.core.model.records import Job, Lease, Runner, RunnerState
from hostler.core.model.state import ForgeState, PoolState, Queue, State, Target
from hostler.core.reports import JobState
from hostler.core.scaling import blockers
from hostler.core.scaling.bipartite import Matching

Supply = Runner | Lease | None  # None: a runner that has taken a job which is still listed


@dataclass(frozen=True, slots=True)
class Progress:
    """A queued job has something on the way in one pool, or a position in line for several."""

    pools: tuple[str, ...]
    supply: Supply = None
    position: int = 0  # from 1, among its queue's jobs with nothing on the way; else 0
    has_rivals: bool = False  # jobs of other queues, or of other pools, may be ahead of it
    refused: blockers.Blocker | None = None  # its repository refuses runners


def of(state: State, forge: ForgeState, job: Job, now: float) -> Progress | None:
    queue = forge.queues.get(indexes.queue_key(state, forge, job))
    if queue is None or not queue.fits or forge.stale_until > now:
        return None
    position = _position(forge, queue, job)
    supplies = _supplies(state, forge, queue, position)
    if position < len(supplies):
        pool, supply = supplies[position]
        return Progress((pool.spec.name,), supply)
    return Progress(
        tuple(pool.spec.name for pool in queue.fits),
        position=position - len(supplies) + 1,
        has_rivals=any(_has_rivals(state, pool, queue) for pool in queue.fits),
        refused=blockers.of_repo(state, forge, queue.repo),
    )


def _has_rivals(state: State, pool: PoolState, queue: Queue) -> bool:
    others = (other for name in pool.backlog for other in state.forges[name].queues.values())
    return pool.shares_a_cap or any(other is not queue and pool in other.fits for other in others)


def _position(forge: ForgeState, queue: Queue, job: Job) -> int:
    """Return the job's position in its queue, from 0."""
    if not job.counted:
        return queue.jobs.position(job)
    ahead = sum(
        other.counted and other.state is JobState.QUEUED and other.labels == job.labels
        for other in forge.jobs.values()
        if other.sequence < job.sequence
    )
    return min(ahead, len(queue.jobs) - 1)


def _supplies(
    state: State, forge: ForgeState, queue: Queue, position: int
) -> list[tuple[PoolState, Supply]]:
    """Return what the queue's jobs can expect, the furthest along first, up to this position."""
    claimed = claims.by_target(state, forge)
    taken: dict[Target, list[Supply]] = {target: [None] * n for target, n in claimed.items()}
    runners: dict[Target, list[Supply]] = {}
    leases: dict[Target, list[Supply]] = {}
    for target, supply in forge.runner_supply.items():
        ours = [*supply.wanted.values(), *supply.spare.values()]
        ours.sort(key=lambda runner: (runner.state is not RunnerState.LISTENING, runner.since))
        runners[target], leases[target] = list(ours), list(supply.waiting)
    matching = Matching(forge, {}, {each: each.takers for each in forge.queues.values()})
    limits: dict[Target, int] = {}
    found: list[tuple[PoolState, Supply]] = []
    earlier: list[tuple[PoolState, Supply]] = []
    for stage in (taken, runners, leases):
        for target, some in stage.items():
            limits[target] = limits.get(target, 0) + len(some)
        matching.fill(limits)
        gained = len(queue.jobs) - matching.unmatched.get(queue, 0) - len(found)
        likely = sorted(queue.takers, key=lambda each: queue not in matching.flow.get(each, ()))
        # It may have gained by another queue's moving on, and then has a cover that that had.
        own = [(each[0], supply) for each in likely for supply in stage.get(each, ())]
        found += [*own, *reversed(earlier)][:gained]
        earlier += own
        if len(found) > position:
            break
    return found
