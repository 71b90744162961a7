"""Machines that no longer match their pool's config, and the warm ones that are kept for now.

A new image or setting may be a bad one. So warm machines of the old config stay as *fallbacks*
until a machine of the new one is ready. They serve only while the new ones fail, and they go at
once if the change limits what jobs may do.
"""

from hostler.core import capacity, index, moves, removal, sources, warm
from hostler.core.model import NEVER, Decision, Machine, MachineState
from hostler.core.spec import Source
from hostler.core.state import PoolState, State

CHANGED = "its pool's image or provider settings have changed"


def outdated(state: State, machine: Machine) -> str:
    """Why the machine must go, if the config has changed under it."""
    pool = state.pools[machine.pool]
    spec, source = pool.spec, _source(pool, machine)
    if (spec.slots, spec.max_uses, spec.calls_home) != (
        machine.slots, machine.max_uses, machine.calls_home,
    ):  # fmt: skip
        return "its pool's slots, uses or way home have changed"
    if machine.uses and bool(machine.dedicated_to) != spec.dedicates:
        return "its pool's rule on sharing machines has changed"
    if source is not None and source.template == machine.template:
        if machine.fallback:
            _mark(state, pool, machine, False)
        return ""
    if source is None or source.guard != machine.guard:
        return CHANGED
    if not machine.fallback:
        if not _is_warm(state, pool, machine) or _new_config_works(pool):
            return CHANGED
        _mark(state, pool, machine, True)
    return ""


def review(state: State, pool: PoolState) -> None:
    """Let fallbacks go that are not needed, and put the rest to use if the new machines fail."""
    keep = 0 if _new_config_works(pool) else capacity.machines_for(pool, pool.level.keep)
    for machine in list(pool.fallbacks.values())[keep:]:
        removal.drain(state, machine, CHANGED)
    failing = bool(pool.fallbacks) and sources.all_failed_at(state, pool) != NEVER
    if failing != pool.falls_back:
        pool.falls_back = failing
        for machine in pool.fallbacks.values():
            moves.touch_machine(state, machine)


def make_room(state: State, pool: PoolState) -> None:
    """Give up one fallback where the caps leave no other place in which to try the new config."""
    tried = any(_is_current(pool, machine) for machine in pool.machines.values())
    if tried or pool.falls_back or not capacity.may_add_machines(state, pool):
        return
    leaving = any(machine.state in removal.LEAVING for machine in pool.machines.values())
    if not leaving and not capacity.growth(state, pool, at_once=False):
        removal.drain(state, next(iter(pool.fallbacks.values())), CHANGED)


def _source(pool: PoolState, machine: Machine) -> Source | None:
    return next((each for each in pool.spec.sources if each.provider == machine.provider), None)


def _is_current(pool: PoolState, machine: Machine) -> bool:
    source = _source(pool, machine)
    return source is not None and source.template == machine.template


def _new_config_works(pool: PoolState) -> bool:
    machines = pool.machines.values()
    return any(m.ready_at is not None and _is_current(pool, m) for m in machines)


def _is_warm(state: State, pool: PoolState, machine: Machine) -> bool:
    if machine.state is not MachineState.READY or not warm.asks_for_spares(pool.spec):
        return False
    runners = [state.runner_of.get(lease.id) for lease in state.tenants[machine.id].values()]
    listening = all(r is not None and r.filed in index.LISTENING_SHELVES for r in runners)
    return listening and not machine.dedicated_to


def _mark(state: State, pool: PoolState, machine: Machine, fallback: bool) -> None:
    machine.fallback = fallback
    state.save(machine)
    moves.touch_machine(state, machine)
    state.due_pools[pool] = None
    if fallback:
        message = f"{CHANGED}; it is kept until a new machine is ready"
        state.decisions.append(
            Decision(state.now, "machine.fallback", message, machine.pool, machine.id)
        )
