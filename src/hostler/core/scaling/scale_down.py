"""When an idle machine is deleted. This ends the third pass, after `scale_up.py`.

A ready machine with no lease is deleted once all of these hold:

- It has been idle for the pool's `idle_time`.
- Without it, the pool still has enough free slots for its waiting leases, its reservations and its
  warm target.
- Its provider does not bill by the period, or the period that is paid for is about to end.

It is suspended instead if the pool has fewer suspended machines than `min_suspended`. It goes at
once if its pool or provider is over its cap, or another pool waits for its room (`yielding.py`). A
warm machine with a listening runner is not idle until that runner is retired
(`lifecycle/runner_retirement.py`). A machine that is used up, failed, drifted or expired is drained
by `lifecycle/machines.py`. One that was rebuilt and has not been used needs no idle time.
"""

from itertools import islice

from hostler.core.accounting import backlog, backoff, billing, capacity, mutations, removal
from hostler.core.lifecycle import draining, drift, unused_subpools
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.reasons import Message, Reason
from hostler.core.model.records import CALLERS, Machine, MachineState
from hostler.core.model.state import PoolState, State
from hostler.core.model.structures import Wake
from hostler.core.model.transitions import Trigger
from hostler.core.scaling.dedication import DedicatedCapacity
from hostler.core.warm import warm_target


def scale_down(state: State, pool: PoolState, to_suspend: int) -> None:
    """Delete or suspend what the pool does not need. `to_suspend` is what `scale_up` returned."""
    gives_way = pool.shape and pool.idle and pool.root.deferred
    if gives_way and unused_subpools.frees_a_place(state, pool.root):
        return  # that place may be enough
    warm_as_machines = warm_target.keeps_bare_machines(pool.spec)
    if pool.fallbacks:
        drift.make_room(state, pool)
    if pool.kept and not pool.paused:
        _make_room(state, pool)
    if pool.dedicated:
        _remove_idle_dedicated(state, pool)
    if pool.idle or pool.parked or pool.rebuilt:
        _remove_surplus(state, pool, pool.level.keep if warm_as_machines else 0, to_suspend)


def _make_room(state: State, pool: PoolState) -> None:
    """Delete failed machines that are kept for inspection, if anyone waits for their capacity."""
    slots = backlog.total(pool) + len(pool.pending_admission) + capacity.shortfall(state, pool, 0)
    wanted = capacity.machines_for(pool, slots) - capacity.own_room(pool) - pool.leaving
    for machine in list(islice(pool.kept.values(), max(0, wanted))):
        _delete(state, machine, Reason.CAPACITY_NEEDED(capacity.numbers(pool)))


def _remove_surplus(state: State, pool: PoolState, keep: int, to_suspend: int) -> None:
    """Delete the idle machines beyond the `keep` warm slots, and suspend up to `to_suspend`."""
    if capacity.existing(pool) - pool.leaving > pool.spec.max_machines:
        for machine in list(islice(_unneeded(pool), removal.staying_over_cap(pool))):
            _delete(state, machine, Reason.OVER_CAP(capacity.numbers(pool)))
    for cap in pool.capped:
        for machine in _unneeded(pool) if removal.is_over(state, cap) else ():
            if cap.provider in ("", machine.provider) and removal.is_over(state, cap):
                _delete(state, machine, Reason.OVER_CAP(capacity.numbers(pool)))
    for machine in list(islice(pool.parked.values(), max(0, -to_suspend))):
        if machine.state is MachineState.SUSPENDED:
            _delete(state, machine, Reason.SUSPENDED_SURPLUS())
    surplus = min(capacity.spare(pool), pool.supply - capacity.needed(pool) - keep)
    surplus -= _about_to_be_needed(state, pool) if pool.backlog else 0
    if surplus <= 0:
        return
    if to_suspend > 0:
        coming = pool.supply - capacity.ready(pool)
        parked = _suspend(state, pool, to_suspend, capacity.ready(pool) - keep, surplus)
        # What still boots for the tier is no surplus either.
        surplus -= max(parked, min(to_suspend * pool.spec.slots_per_machine, parked + coming))
    surplus -= _remove_rebuilt(state, pool, surplus)
    expired = sorted(removal.removable(state, pool), key=lambda machine: machine.created_at)
    for machine in reversed(expired) if pool.level.newest_first else expired:
        if 0 < machine.contribution.supply <= surplus and not _paid_for(state, pool, machine):
            surplus -= machine.contribution.supply
            counts = f"{capacity.numbers(pool)}, warm target {keep}"
            _delete(state, machine, Reason.IDLE(counts, seconds=state.now - machine.idle_since))


def _remove_rebuilt(state: State, pool: PoolState, surplus: int) -> int:
    """Remove up to `surplus` slots on unused rebuilt machines, and return how many have gone.

    Only their paid period keeps them, so `idle_time` does not, and nor does a boot that is slow.
    After a shutdown, nothing would delete them in time.
    """
    removed = 0
    for machine in list(pool.rebuilt.values()):
        slots = machine.contribution.supply
        if slots <= surplus - removed and (state.stopping or not _paid_for(state, pool, machine)):
            removed += slots
            reason = Reason.SHUTDOWN() if state.stopping else Reason.PERIOD_ENDS()
            draining.drain(state, machine, reason)
    return removed


def _about_to_be_needed(state: State, pool: PoolState) -> int:
    """Count the jobs whose registrations have only just begun to fail.

    Their machines are kept, since they would be created again as soon as the forge recovers.
    """
    jobs = 0
    for forge in pool.backlog:
        problem = state.problems.get(ProblemKind.REGISTER(forge))
        if problem and state.wait_until(
            problem.since + backoff.MAX_DELAY, Wake.POOL, pool.spec.name
        ):
            jobs += backlog.at(pool, forge)
    return jobs


def _remove_idle_dedicated(state: State, pool: PoolState) -> None:
    """Delete dedicated machines that are past their idle time.

    They are not warm capacity, since the next job may be another repository's.
    """
    if CALLERS in pool.asking:  # unlike a runner's lease, a caller's waits on a full pool
        DedicatedCapacity(state).make_room(pool, CALLERS, capacity.shortfall(state, pool, 0))
    unneeded = set(removal.unneeded_dedicated(pool))
    for machine in [m for m in removal.removable(state, pool) if m in unneeded]:
        if not _paid_for(state, pool, machine):
            _delete(state, machine, Reason.IDLE_DEDICATED(seconds=state.now - machine.idle_since))


def _suspend(state: State, pool: PoolState, wanted: int, awake_to_spare: int, surplus: int) -> int:
    """Suspend up to `wanted` idle machines, and return how many slots they have.

    Enough ready machines stay for the warm target. Those that still boot do not count towards it.
    """
    parked = 0
    for machine in list(pool.idle.values()):
        slots, fresh = machine.contribution.supply, not machine.uses or not machine.max_uses
        can_suspend = state.providers[machine.provider].spec.can_suspend
        if wanted and 0 < slots <= min(awake_to_spare, surplus) - parked and fresh and can_suspend:
            wanted, parked = wanted - 1, parked + slots
            mutations.move_machine(state, machine, Trigger.SUSPEND, Reason.SUSPENDED_TIER())
    return parked


def _unneeded(pool: PoolState) -> list[Machine]:
    asleep = [m for m in pool.parked.values() if m.state is MachineState.SUSPENDED]
    return asleep + ([] if pool.reserved else list(pool.idle.values()))


def _paid_for(state: State, pool: PoolState, machine: Machine) -> bool:
    """Whether deleting the machine now would save nothing. If so, set a timer for when it would."""
    if not state.providers[machine.provider].spec.billing_period:
        return False
    if pool.shape and pool.root.deferred:  # another shape waits for its place
        return False
    return state.wait_until(billing.delete_by(state, machine), Wake.POOL, pool.spec.name)


def _delete(state: State, machine: Machine, reason: Message) -> None:
    mutations.move_machine(state, machine, Trigger.SCALE_DOWN, reason)
