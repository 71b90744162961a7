"""Facts about a pool's config that several checkers need, worked out apart from the core."""

from hostler.core.spec import Labels, PoolSpec, WarmSpec
from hostler.sim.model.shape_facts import NO_SHAPE, image_for, shape_in, subpool
from hostler.sim.model.truth import TrueMachine


def room(machine: TrueMachine, uses: int) -> int:
    """How many leases it could hold at once, after so many uses."""
    pool = machine.pool
    return min(pool.slots, pool.max_uses - uses) if pool.max_uses else pool.slots


def keeps_runners_warm(pool: PoolSpec) -> bool:
    return pool.warm.listening or not pool.calls_home


def asks_for_spares(warm: WarmSpec) -> bool:
    by_rule = warm.timetable or warm.rule.min_idle or warm.rule.scale_factor
    return bool(by_rule or warm.wait_cost or warm.next_stage)


def could_take(shape: str, labels: Labels) -> bool:
    """Whether a runner with this `shape` could take a job that its pool fits."""
    return labels <= subpool(shape).labels if shape else shape_in(labels) == NO_SHAPE


def is_current(machine: TrueMachine, pool: PoolSpec) -> bool:
    return machine.image == image_for(pool, machine.shape) and any(
        (s.provider, s.template) == (machine.provider, machine.template) for s in pool.sources
    )
