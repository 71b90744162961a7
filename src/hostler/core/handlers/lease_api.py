"""Handle requests from the lease API's callers. A request that is refused changes nothing."""

from math import inf

from hostler.core import events as e
from hostler.core import shapes
from hostler.core.accounting import capacity, caps, mutations, removal, subpools
from hostler.core.lifecycle import leases
from hostler.core.model.loads import NO_LOAD, Load
from hostler.core.model.reasons import Reason
from hostler.core.model.records import CALLERS, Decision, Ending, Lease, LeaseState, Machine
from hostler.core.model.state import PoolState, SharedCap, State
from hostler.core.model.transitions import Trigger
from hostler.core.warm import shape_demand
from hostler.core.warm.forecast import learning
from hostler.errors import (
    LeaseConflict,
    LeaseNotFound,
    LeaseSuspended,
    MachineNotFound,
    NoCapacity,
    PoolNotFound,
    Refused,
)

MAX_PENDING_ADMISSION = 100_000


def find_pool(state: State, name: str) -> PoolState:
    pool = state.pools.get(name)
    if pool is None or pool.shape or not (pool.configured or pool.keys):
        known = ", ".join(state.spec.pools)
        raise PoolNotFound(f'no pool "{name}"; there are: {known}')
    return pool


def find_lease(state: State, pool: str, key: str) -> Lease:
    lease = find_pool(state, pool).keys.get(key)
    if lease is None:
        raise LeaseNotFound(f'key "{key}" holds nothing in pool {pool}')
    return lease


def reservable(state: State, pool: PoolState) -> int:
    """Return how many more reservations the pool would accept now."""
    if pool.pending_admission or pool.paused or state.stopping or not pool.spec.calls_home:
        return 0
    free = capacity.headroom_for(state, pool, CALLERS, at_once=False)
    unneeded = removal.unneeded_dedicated(pool)
    others = sum(
        machine.contribution.idle and machine.dedicated_to != CALLERS for machine in unneeded
    )
    free += others * pool.spec.slots_per_machine
    if pool.capped:
        gained = _growth_by_yielding(state, pool) - capacity.growth(state, pool, at_once=False)
        # It is negative if a reservation of this step counts on room that is still free.
        free += (
            gained if any(cap.keeps_holds for cap in pool.capped) else max(0, gained)
        ) * pool.spec.slots_per_machine
    if pool.spec.reservation_throttling:
        # Reservations may pin half of the slots that nobody holds, and always one.
        free = min(free, max(1, (free + pool.reserved) // 2) - pool.reserved)
    return max(0, free)


def _growth_by_yielding(state: State, pool: PoolState) -> int:
    """Return how many machines the pool could add if other pools' unneeded ones were deleted."""

    def room(cap: SharedCap) -> float:
        unneeded = _owed_to_others(state, cap, pool) if cap.keeps_holds else NO_LOAD
        for machine in removal.yieldable(state, cap, pool):
            unneeded = unneeded.minus(caps.weight(cap, machine.size))
        return caps.room(cap, pool, unneeded)

    providers = [
        state.providers[s.provider] for s in pool.spec.sources if s.provider not in pool.unread
    ]
    offered = sum(
        max(0, room(each.cap) - capacity.leaves_one(each, pool)) if each.cap else inf
        for each in providers
    )
    return int(min(capacity.own_room(pool), offered, room(pool.cap) if pool.cap else inf))


def _owed_to_others(state: State, cap: SharedCap, pool: PoolState) -> Load:
    """Return the room that other pools' reservations count on, and that is not yet set aside."""
    owed = NO_LOAD
    for other in caps.pools_under(state, cap):
        if other.reserved and other is not pool:
            machines = capacity.machines_owed(other) - other.promises.get(cap, 0)
            owed = owed.plus(other.capped[cap], max(0, machines - cap.holds.get(other, 0)))
    return owed


def find_machine(state: State, machine_id: str) -> Machine:
    machine = state.machines.get(machine_id)
    if machine is None:
        raise MachineNotFound(f'no machine "{machine_id}"')
    return machine


def _shape_label(pool: PoolState, shape: str) -> str:
    """Return a caller's shape as a whole label. A caller may leave its base out."""
    bases = (*pool.spec.labels, pool.spec.name)
    base, _ = shapes.split(shape) or (shape, "")
    if base not in bases and "=" not in base:
        raise Refused(f"a shape in pool {pool.spec.name} is like {bases[0]}/cpu=2/ram=8")
    return "" if shape in bases else shape if base in bases else f"{bases[0]}/{shape}"


def _subpool(state: State, pool: PoolState, shape: str) -> PoolState:
    """Return the subpool for a caller's shape, or raise why it cannot have that."""
    name, label = pool.spec.name, _shape_label(pool, shape)
    if not label:
        return pool
    if refusal := subpools.label_refusal(state, pool, label):
        allowed = f"; it allows {pool.spec.shapes}" if pool.spec.shapes else ""
        raise Refused(f"pool {name} refuses {label[: shapes.MAX_LABEL]!r}: {refusal}{allowed}")
    if (subpool := subpools.obtain(state, pool, label)) is None:
        raise NoCapacity(f"pool {name} has as many shapes in use as shapes.max_in_use allows")
    return subpool


def _open_pool(state: State, request: e.Reserve | e.Acquire) -> PoolState:
    """Return the pool for a new lease, or raise why it cannot have one."""
    pool = find_pool(state, request.pool)
    if not pool.configured:
        raise PoolNotFound(f"pool {request.pool} has left the config")
    if not pool.spec.calls_home:
        raise Refused(f"pool {request.pool} cannot lease: its machines have no url to call")
    if request.key in pool.keys:
        raise LeaseConflict(f'key "{request.key}" is already in use in pool {request.pool}')
    return _subpool(state, pool, request.shape) if request.shape else pool


def reserve(state: State, request: e.Reserve) -> None:
    pool = _open_pool(state, request)
    if not reservable(state, pool):
        raise NoCapacity(f"pool {request.pool} has no capacity left: {capacity.numbers(pool)}")
    lease = mutations.open_lease(
        state, pool, LeaseState.RESERVED, Reason.RESERVED(), key=request.key
    )
    lease.ttl, lease.renewed_at = request.ttl, state.now
    capacity.promise(state, pool)


def unreserve(state: State, request: e.Unreserve) -> None:
    lease = find_lease(state, request.pool, request.key)
    if lease.state is not LeaseState.RESERVED:
        raise LeaseConflict(f'key "{request.key}" is past its reservation; release it instead')
    mutations.end_lease(state, lease, Reason.UNRESERVED())


def acquire(state: State, request: e.Acquire) -> None:
    """Turn a key's reservation into a wait, or start a wait that has yet to be admitted."""
    lease = find_pool(state, request.pool).keys.get(request.key)
    if lease is not None and lease.state is LeaseState.RESERVED:
        if request.shape and _shape_label(state.pools[lease.pool], request.shape) != lease.shape:
            raise LeaseConflict(f'key "{request.key}" has reserved another shape')
        mutations.move_lease(state, lease, Trigger.ACQUIRE, Reason.RESERVATION_USED())
    else:
        pool = _open_pool(state, request)
        if len(pool.pending_admission) >= MAX_PENDING_ADMISSION:
            raise NoCapacity(
                f"{MAX_PENDING_ADMISSION} callers already wait for pool {request.pool}"
            )
        reason = Reason.CALLER_WAITS()
        lease = mutations.open_lease(
            state, pool, LeaseState.WAITING, reason, key=request.key, admitted=False
        )
    lease.ttl, lease.renewed_at = request.ttl, state.now
    _set_timeout(state, lease, request.timeout)
    shape_demand.arrived(state, state.pool_of(lease))
    learning.caller_came(state, state.pool_of(lease))


def _set_timeout(state: State, lease: Lease, timeout: float | None) -> None:
    lease.timeout = state.pool_of(lease).spec.acquire_timeout if timeout is None else timeout
    lease.asked_at = state.now


def _held(state: State, request: e.LeaseRequest) -> Lease:
    """Return the key's lease if it has a slot that its caller may use, and else raise."""
    lease = find_lease(state, request.pool, request.key)
    if lease.state is LeaseState.SUSPENDED:
        raise LeaseSuspended(f'the slot of key "{request.key}" is suspended; resume it first')
    if lease.state is not LeaseState.HELD or not lease.confirmed:
        raise LeaseNotFound(f'key "{request.key}" holds no slot in pool {request.pool} yet')
    return lease


def replace(state: State, request: e.Replace) -> None:
    """Give up the key's slot and wait again, in one step, so that it keeps its position."""
    lease = find_lease(state, request.pool, request.key)
    if lease.state is LeaseState.SUSPENDED and lease.ending is not None:
        lease.waking = False  # there is nothing left to resume
        mutations.move_lease(state, lease, Trigger.RESUME, lease.reason)
    lease = _held(state, request)
    machine, slot = state.machines.get(lease.machine), lease.slot
    holds_slot = lease.ending is None
    mutations.vacate(state, lease, used=True)
    lease.avoid, lease.ending, lease.renewed_at = lease.machine, None, state.now
    _set_timeout(state, lease, request.timeout)
    mutations.move_lease(state, lease, Trigger.REQUEUE, Reason.REPLACED(machine=lease.machine))
    lease.machine = ""
    if holds_slot and machine is not None and leases.needs_clearing(state, machine, 0):
        leases.keep_for_clearing(state, lease, machine, slot)


def release(state: State, request: e.Release) -> None:
    leases.give_up(
        state, find_lease(state, request.pool, request.key), Reason.RELEASED(), Ending.RELEASED
    )


def renew(state: State, request: e.Renew) -> None:
    find_lease(state, request.pool, request.key).renewed_at = state.now


def suspend(state: State, request: e.Suspend) -> None:
    lease = _held(state, request)
    _check_not_lost(lease)
    mutations.move_lease(state, lease, Trigger.SUSPEND, Reason.SUSPENDED_BY_CALLER())


def resume(state: State, request: e.Resume) -> None:
    lease = find_lease(state, request.pool, request.key)
    if lease.state is not LeaseState.SUSPENDED:
        raise LeaseConflict(f'key "{request.key}" is not suspended')
    _check_not_lost(lease)
    lease.waking, lease.renewed_at = True, state.now
    state.save(lease)
    mutations.touch_machine(state, state.machines[lease.machine])


def _check_not_lost(lease: Lease) -> None:
    if lease.ending is not None:
        raise LeaseNotFound(f'the machine of key "{lease.key}" is gone: {lease.reason}')


def health_reported(state: State, report: e.HealthReported) -> None:
    """Count a caller's report on a machine. Enough failures in a row take it out of use."""
    threshold = find_pool(state, report.pool).spec.failure_threshold
    machine = find_machine(state, report.machine)
    if machine.pool != report.pool:
        raise MachineNotFound(f'no machine "{machine.id}" in pool {report.pool}')
    machine.health_failures = 0 if report.healthy else machine.health_failures + 1
    state.save(machine)
    mutations.touch_machine(state, machine)
    if machine.health_failures == threshold:
        message = Reason.MARKED_UNHEALTHY(failures=threshold)
        state.decisions.append(
            Decision(
                state.now, "machine.unhealthy", message, machine.pool, machine.id, warning=True
            )
        )
