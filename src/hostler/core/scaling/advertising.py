"""Decide how many jobs each pool asks for, from a forge that assigns no more than it is told.

GitHub's scale sets work so, and GitHub cancels a job that it has assigned and that is not served.
So a pool advertises the runners and leases that it has, plus its part of the free capacity. Free
capacity under a shared cap is advertised only once.

A pool that advertises nothing hears of no demand, so where there is too little for all, pools take
turns. Warm capacity gives way only to a job that waits, so a pool whose room it holds advertises
one job all the same.
"""

from collections.abc import Iterable
from math import ceil, inf

from hostler.core.accounting import backoff, capacity, caps, removal
from hostler.core.actions import Advertise
from hostler.core.model.problem_keys import runner_backoffs
from hostler.core.model.state import Advert, AdvertGroup, ForgeState, PoolState, SharedCap, State
from hostler.core.model.structures import Wake
from hostler.core.scaling.allotment import Allotment
from hostler.core.warm import warm_target

TURN = 60.0  # longer than a forge's long poll, so that it is heard


def link(state: State) -> None:
    """Group the adverts that share a pool or a cap, so that a change concerns only
    its own group.
    """
    state.advert_groups, state.due_adverts = {}, {}
    for forge in state.forges.values():
        for pool in forge.pools if forge.spec.advertises else ():
            if pool not in state.advert_groups:
                _gather(state, pool, AdvertGroup())
            state.advert_groups[pool].adverts.append(Advert(forge, pool))


def _gather(state: State, pool: PoolState, group: AdvertGroup) -> None:
    unvisited = [pool]
    visited: dict[SharedCap, None] = {}
    while unvisited:
        pool = unvisited.pop()
        if pool in state.advert_groups:
            continue
        state.advert_groups[pool] = group
        for cap in (cap for cap in pool.capped if cap not in visited):
            visited[cap] = None
            unvisited += caps.pools_under(state, cap)
        for forge in (state.forges[name] for name in pool.spec.offers):
            if forge.spec.advertises and forge.spec.max_runners is not None:
                unvisited += forge.pools


def mark_changed(state: State, pools: Iterable[PoolState]) -> None:
    """Have the adverts of these pools worked out again."""
    for pool in pools:
        if group := state.advert_groups.get(pool):
            state.due_adverts[group] = None


def review(state: State, group: AdvertGroup) -> None:
    """Share out a group's free capacity, and tell the forges of each number that has changed."""
    _take_turns(state, group)
    willing = dict.fromkeys(advert for advert in group.adverts if _limit(state, advert) > 0)
    hopeful = dict.fromkeys(a for a in willing if capacity.headroom(state, a.pool) > 0)
    free_capacity = _FreeCapacity(state)
    for position, advert in enumerate(willing):
        advert.displaces = advert not in hopeful and (
            _still_waits(advert) or _would_be_given_way(state, advert)
        )
        if advert.displaces:
            hopeful[advert] = None
            free_capacity.take(advert, int(min(1, free_capacity.allowed(advert))))
        else:
            free_capacity.take(advert, ceil(free_capacity.room(advert) / (len(willing) - position)))
    for advert in willing:
        free_capacity.take(advert, free_capacity.room(advert))
    for advert in group.adverts:
        if advert not in willing:
            advert.displaces = _yields_a_runner(state, advert)
            advert.free = int(advert.displaces)
    if all(advert.free for advert in hopeful):
        group.turn_ends = inf
    else:
        group.turn_ends = min(group.turn_ends, state.now + TURN)
        state.wait_until(group.turn_ends, Wake.POOL, group.adverts[0].pool.spec.name)
    for advert in group.adverts:
        _tell(state, advert)


def _take_turns(state: State, group: AdvertGroup) -> None:
    """Send to the back the adverts that have used their capacity, or had it for a whole turn."""
    over = state.now >= group.turn_ends
    group.adverts.sort(key=lambda a: _held(a) > a.held or (over and a.free > 0))
    if over or any(_held(advert) > advert.held for advert in group.adverts):
        group.turn_ends = inf
    for advert in group.adverts:
        advert.held, advert.free = _held(advert), 0


def _held(advert: Advert) -> int:
    """Count the forge's runners in the pool that have a job or can take one, and its waiting
    leases.
    """
    name = advert.pool.spec.name
    supply = advert.forge.runner_supply.get((advert.pool, ""))
    return advert.forge.serving[name] + (len(supply.waiting) if supply else 0)


def _limit(state: State, advert: Advert) -> float:
    """Return how many more runners the advert may start, whatever room its pool has."""
    forge, pool = advert.forge, advert.pool
    if state.stopping or pool.paused:
        return 0
    backoff_keys = runner_backoffs(forge.spec.name, pool.spec.name)
    cap = forge.spec.max_runners
    return min(
        backoff.attempts_allowed(state, backoff_keys), inf if cap is None else cap - forge.leases
    )


def _tell(state: State, advert: Advert) -> None:
    forge, pool, held = advert.forge, advert.pool, advert.held
    if (state.stopping or pool.paused) and (supply := forge.runner_supply.get((pool, ""))):
        held -= supply.size
    if advert.told != held + advert.free:
        advert.told = held + advert.free
        reason = f"{held} taken, and {advert.free} free"
        state.act(Advertise(reason, forge.spec.name, pool.spec.name, advert.told))


def _still_waits(advert: Advert) -> bool:
    """Whether the pool has been assigned the job for which warm capacity is giving way."""
    return advert.displaces and advert.forge.spec.name in advert.pool.backlog


def _would_be_given_way(state: State, advert: Advert) -> bool:
    """Whether the pool's room is held by something that would yield to a waiting job."""
    pool = advert.pool
    if any(forge is not advert.forge for forge in _standby_forges(state, pool)):
        return True
    if not capacity.may_add_machines(state, pool):
        return False
    if pool.kept or not capacity.own_room(pool):
        return bool(pool.kept)
    for source in pool.spec.sources:
        if source.provider in pool.unread or not capacity.creates_allowed(
            state, pool, source.provider
        ):
            continue
        full = [c for c in caps.over(state, pool, source.provider) if not caps.room(c, pool)]
        if full and all(_would_come_free(state, cap, pool) for cap in full):
            return True
    return False


def _would_come_free(state: State, cap: SharedCap, pool: PoolState) -> bool:
    """Whether warm capacity takes the room, or smaller machines that only a hold would stop."""
    if next(removal.yieldable(state, cap, pool), None):
        return True
    others = [other for other in caps.pools_under(state, cap) if other is not pool]
    if cap.weighs and any(pool.capped[cap].exceeds(other.capped[cap]) for other in others):
        return cap.limit.fits(pool.capped[cap]) > 0
    return any(_standby_forges(state, other) for other in others)


def _yields_a_runner(state: State, advert: Advert) -> bool:
    """Whether other pools' warm runners fill `max_runners`, and would yield to a job."""
    forge, pool = advert.forge, advert.pool
    if state.stopping or not warm_target.lacks_only_runners(state, forge, pool):
        return False
    others = (other for other in forge.pools if other is not pool)
    return _still_waits(advert) or any(_has_standby(forge, other) for other in others)


def _standby_forges(state: State, pool: PoolState) -> list[ForgeState]:
    forges = (state.forges[name] for name in pool.spec.offers)
    return [forge for forge in forges if _has_standby(forge, pool)]


def _has_standby(forge: ForgeState, pool: PoolState) -> bool:
    """Whether the pool keeps warm runners at the forge that no queued job is waiting for."""
    supply = forge.runner_supply.get((pool, ""))
    idle = supply and (supply.wanted or supply.waiting) and not forge.queues_of.get(pool)
    return bool(idle and pool.level.keep and warm_target.listens(pool.spec))


class _FreeCapacity:
    """The free capacity of one group, as it is shared out."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._slots = Allotment(state)
        self._runners: dict[ForgeState, int] = {}

    def allowed(self, advert: Advert) -> float:
        cap = advert.forge.spec.max_runners
        taken = advert.forge.leases + self._runners.get(advert.forge, 0)
        return min(_limit(self._state, advert) - advert.free, inf if cap is None else cap - taken)

    def room(self, advert: Advert) -> int:
        return int(max(0, min(self.allowed(advert), self._slots.headroom(advert.pool))))

    def take(self, advert: Advert, count: int) -> None:
        advert.free += count
        self._runners[advert.forge] = self._runners.get(advert.forge, 0) + count
        self._slots.take(advert.pool, count)
