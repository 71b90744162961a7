"""Remember how much memory a job needs, once it has run out of it under `grow_on_oom`.

A job is known by its repository, workflow, name and labels, so a new label starts afresh. What a
pull request needed holds for its own run alone, since its author may be anyone.
"""

from math import ceil

from hostler.core.accounting import subpools
from hostler.core.model.records import Job
from hostler.core.model.state import PoolState, State
from hostler.core.reports import Origin
from hostler.core.spec import Labels

MEMO = "grown"
MAX_KEPT = 2000  # for each of the two kinds, so that pull requests cannot push out the rest
FACTORS = (2.0, 1.5, 1.25)  # the later ones where no provider can make twice as much
STEP = 0.25  # GB


def _keys(job: Job) -> dict[str, str]:
    key = "\n".join((job.forge, job.repo, job.workflow, job.name, *sorted(job.labels)))
    return {"jobs": key, "runs": f"{job.run or job.id}\n{key}"}


def of(state: State, job: Job) -> float:
    """Return the GB that the job is known to need, or 0."""
    memo = state.memos.get(MEMO)
    if memo is None or not job.name:
        return 0.0
    return float(max(memo.value[kind].get(key, 0.0) for kind, key in _keys(job).items()))


def record(state: State, job: Job, ram: float) -> None:
    """Note that the job needs this many GB."""
    memo = state.memo(MEMO, {"jobs": {}, "runs": {}})
    kind = "jobs" if job.origin is Origin.REPOSITORY else "runs"
    floors, key = memo.value[kind], _keys(job)[kind]
    floors[key] = max(floors.pop(key, 0.0), ram)
    if len(floors) > MAX_KEPT:
        del floors[next(iter(floors))]
    state.save(memo)


def more_than(state: State, pool: PoolState, labels: Labels, had: float) -> float:
    """Return twice the memory that a job had, as far as the pool allows. 0 if it allows no more."""
    for factor in FACTORS:
        if (ram := allowed(state, pool, labels, ceil(had * factor / STEP) * STEP)) > had:
            return ram
    return 0.0


def allowed(state: State, pool: PoolState, labels: Labels, ram: float) -> float:
    """Return the memory that the pool gives a job which needs `ram`, or 0 if that is no change."""
    rules = pool.spec.shapes
    if not (ram and pool.spec.grow_on_oom and rules and rules.ram):
        return 0.0
    shape, ram = subpools.shape_in(pool, labels), rules.ram.at_least(ram)
    plain = min((sizes[0].ram for sizes in pool.sizes.values()), default=0.0)
    larger = ram > (shape.ram or plain)
    return ram if larger and subpools.sizes_of(state, pool, shape._replace(ram=ram)) else 0.0
