"""Replace machines that have drifted, which means that they were made from an older config.

A drifted machine is drained: its running jobs finish, and it is then deleted.

A new image or setting may be a bad one, though. So idle warm machines of the old config stay as
*fallbacks* until a machine of the new one is ready, and they take jobs only while the new ones
fail. There are no fallbacks after a change to what jobs may do, such as their access to Docker. The
source's `guard` is a digest of those settings.
"""

from math import inf

from hostler.core.accounting import backoff, capacity, indexes, mutations, provider_choice
from hostler.core.lifecycle import draining
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.reasons import Message, Reason
from hostler.core.model.records import LEAVING, NEVER, Decision, Machine, MachineState
from hostler.core.model.state import PoolState, State
from hostler.core.spec import Source
from hostler.core.warm import warm_target


def reason_to_replace(state: State, machine: Machine) -> Message | None:
    """Return why a drifted machine must go. A warm one may become a fallback instead."""
    pool = state.pool_of(machine)
    spec, source = pool.spec, _source(pool, machine)
    if (spec.slots, spec.max_uses, spec.calls_home) != (
        machine.slots, machine.max_uses, machine.calls_home,
    ):  # fmt: skip
        return Reason.LAYOUT_DRIFTED()
    if machine.uses and bool(machine.dedicated_to) != spec.dedicates:
        return Reason.SHARING_DRIFTED()
    if source is not None and source.template == machine.template:
        if machine.guard != source.guard:  # a state of format 1 has none
            machine.guard = source.guard
            state.save(machine)
        if machine.fallback:
            _mark(state, pool, machine, False)
        return None
    if not any(each.guard == machine.guard for each in spec.sources):
        return Reason.TEMPLATE_DRIFTED()
    if not machine.fallback:
        if not _is_warm(state, pool, machine) or _new_config_works(state, pool):
            return Reason.TEMPLATE_DRIFTED()
        _mark(state, pool, machine, True)
    return None


def review(state: State, pool: PoolState) -> None:
    """Drain the fallbacks that are not needed, and put the rest to use if new machines fail."""
    keep = 0 if _new_config_works(state, pool) else capacity.machines_for(pool, pool.level.keep)
    for machine in list(pool.fallbacks.values())[keep:]:
        draining.drain(state, machine, Reason.TEMPLATE_DRIFTED())
    failing = bool(pool.fallbacks) and _new_config_fails(state, pool)
    if failing != pool.falls_back:
        pool.falls_back = failing
        for machine in pool.fallbacks.values():
            mutations.touch_machine(state, machine)


def make_room(state: State, pool: PoolState) -> None:
    """Drain one fallback if the caps leave no other room in which to try the new config."""
    tried = any(is_current(pool, machine) for machine in pool.machines.values())
    if tried or pool.falls_back or not capacity.may_add_machines(state, pool):
        return
    leaving = any(machine.state in LEAVING for machine in pool.machines.values())
    freeing = capacity.own_room(pool) and any(cap.leaving.machines for cap in pool.capped)
    if not (leaving or freeing or capacity.growth(state, pool, at_once=False)):
        draining.drain(state, next(iter(pool.fallbacks.values())), Reason.TEMPLATE_DRIFTED())


def _source(pool: PoolState, machine: Machine) -> Source | None:
    return next((each for each in pool.spec.sources if each.provider == machine.provider), None)


def is_current(pool: PoolState, machine: Machine) -> bool:
    source = _source(pool, machine)
    return source is not None and source.template == machine.template


def _new_config_works(state: State, pool: PoolState) -> bool:
    """Whether a machine of the new config is as ready as the pool's warm ones must be."""
    for machine in pool.machines.values():
        if machine.ready_at is None or machine.failed or not is_current(pool, machine):
            continue
        runners = (state.runner_of.get(lease.id) for lease in state.leases_on[machine.id].values())
        online = (r is None or r.online_at < inf or r.working_at is not None for r in runners)
        if not (machine.calls_home and warm_target.listens(pool.spec)) or any(online):
            return True
    return False


def _new_config_fails(state: State, pool: PoolState) -> bool:
    starts = (ProblemKind.RUNNER_START(forge, pool.spec.name) for forge in pool.spec.offers)
    return (
        max(provider_choice.all_failed_at(state, pool), backoff.failed_at(state, starts)) != NEVER
    )


def _is_warm(state: State, pool: PoolState, machine: Machine) -> bool:
    if machine.state is not MachineState.READY or not pool.spec.warm.asks_for_spares:
        return False
    runners = [state.runner_of.get(lease.id) for lease in state.leases_on[machine.id].values()]
    listening = all(r is not None and r.category in indexes.UNPINNED for r in runners)
    return listening and not machine.dedicated_to


def _mark(state: State, pool: PoolState, machine: Machine, fallback: bool) -> None:
    machine.fallback = fallback
    state.save(machine)
    mutations.touch_machine(state, machine)
    state.replan(pool)
    if fallback:
        message = Reason.KEPT_AS_FALLBACK()
        state.decisions.append(
            Decision(state.now, "machine.fallback", message, machine.pool, machine.id)
        )
