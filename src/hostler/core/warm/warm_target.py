"""Work out a pool's warm target: how many spare slots to keep, and in what form."""

from math import ceil, inf

from hostler.core.accounting import backoff, budget, capacity
from hostler.core.model.problem_keys import ProblemKind, runner_backoffs
from hostler.core.model.reasons import Reason
from hostler.core.model.records import Decision
from hostler.core.model.state import ForgeState, PoolState, State, WarmLevel
from hostler.core.model.structures import Wake
from hostler.core.spec import PoolSpec, WarmRule
from hostler.core.warm import next_stage, shape_demand
from hostler.core.warm.forecast import learning


def refresh(state: State, pool: PoolState) -> None:
    """Update the pool's warm level, and log a change of its target."""
    old, new = pool.level, level(state, pool)
    pool.level = new
    if new.wake_at < inf:
        state.wait_until(new.wake_at, Wake.POOL, pool.spec.name)
    if new.create != old.create:
        message = Reason.WARM_TARGET(new.reason, slots=new.create)
        state.decisions.append(Decision(state.now, "pool.warm", message, pool.spec.name))
    if new.idle_time != old.idle_time:
        for name in pool.spec.offers:
            supply = state.forges[name].runner_supply.get((pool, ""))
            state.due_runners.update(dict.fromkeys(supply.spare.values() if supply else ()))


def level(state: State, pool: PoolState) -> WarmLevel:
    """Return the warm level for now. A paused pool, or one near its budget, keeps nothing warm."""
    warm = pool.spec.warm
    rule, wake_at = warm.rule, inf
    if warm.timetable is not None:
        scheduled, ask_again = warm.timetable.rule_at(state.now + state.wall_offset)
        rule, wake_at = scheduled or rule, max(ask_again - state.wall_offset, state.now + 1e-3)
    if pool.shape and (pool.root.deferred or not pool.configured):
        return WarmLevel(wake_at=wake_at, reason="its shape gives way to another")
    min_idle = shape_demand.share(state, pool, rule.min_idle) if pool.cap else rule.min_idle
    slots, reason = _by_rule(rule, min_idle, pool.in_use)
    ahead = learning.level(state, pool) if warm.wait_cost else None  # it learns even while paused
    stage = next_stage.level(state, pool)
    if pool.paused:
        return WarmLevel(
            idle_time=rule.idle_time, wake_at=wake_at, reason=f"the pool is {pool.mode}"
        )
    if pool.spec.daily_budget < inf:
        budget.review(state, pool)
        if budget.exceeds(state, pool, budget.WARM_SHARE):
            return WarmLevel(wake_at=wake_at, reason="the daily budget is nearly spent")
    newest_first = rule.remove_first == "newest"
    keep = slots
    if stage:
        keep, wake_at = max(slots, stage.keep), min(wake_at, stage.wake_at)
        if stage.create > slots:
            slots, reason = stage.create, stage.reason
    if ahead is None:
        return WarmLevel(slots, keep, rule.idle_time, newest_first, wake_at, reason)
    # The forecast weighs each spare's worth from moment to moment, so it needs no idle time.
    reason = reason if slots and slots >= ahead.create else ahead.reason
    create, keep = max(slots, ahead.create), max(keep, ahead.keep)
    return WarmLevel(create, keep, 0.0, newest_first, min(wake_at, ahead.wake_at), reason)


def _by_rule(rule: WarmRule, min_idle: int, in_use: int) -> tuple[int, str]:
    """Return the slots that `min_idle` or `scale_factor` asks for, with the reason."""
    scaled = ceil(rule.scale_factor * in_use - 1e-9)
    scaled = min(scaled, rule.scale_factor_limit or scaled)
    if scaled > min_idle:
        return scaled, f"{rule.scale_factor:g} of the {in_use} slots in use"
    return min_idle, rule.name


def listens(spec: PoolSpec) -> bool:
    """Whether the pool's spare slots are listening runners."""
    return bool(spec.offers) and (spec.warm.listening or not spec.calls_home)


def keeps_bare_machines(spec: PoolSpec) -> bool:
    """Whether the pool's spare slots are machines with no runner on them."""
    return spec.calls_home and not listens(spec)


def keeps_runners(spec: PoolSpec) -> bool:
    """Whether the pool ever keeps listening spares, so that `idle_time` applies to its runners."""
    return listens(spec) and spec.warm.asks_for_spares


def standby(state: State, pool: PoolState, forge: ForgeState) -> tuple[int, int]:
    """Return this forge's part of the pool's listening spares: how many to start, and to keep."""
    if not pool.level.keep or not listens(pool.spec) or forge.spec.name not in pool.spec.offers:
        return 0, 0
    if forge.spec.name in pool.spec.fenced:  # a spare has no repository to be registered with
        return 0, 0
    # A listening runner serves one forge only, so it gives way to anyone who waits for room.
    if pool.pending_admission or any(name != forge.spec.name for name in pool.backlog):
        return 0, 0
    if any(cap.contested for cap in pool.capped):
        return 0, 0
    if holds_up_another(state, pool, forge):
        return 0, 0
    names = list(pool.spec.offers)
    position = names.index(forge.spec.name)

    def portion(total: int) -> int:
        return total // len(names) + (position < total % len(names))

    old = _on_fallbacks(state, pool, forge) if pool.fallbacks and not pool.falls_back else 0
    return portion(pool.level.create) + old, portion(pool.level.keep) + old


def _on_fallbacks(state: State, pool: PoolState, forge: ForgeState) -> int:
    """Count spare runners on machines of an earlier config. New ones are started beside them."""
    supply = forge.runner_supply.get((pool, ""))
    runners = (*supply.wanted.values(), *supply.spare.values()) if supply else ()
    return sum(runner.machine in pool.fallbacks for runner in runners)


def holds_up_another(state: State, pool: PoolState, forge: ForgeState, more: int = 0) -> bool:
    """Whether another pool's jobs wait only for `max_runners`, or would with `more` leases."""
    others = (other for other in forge.runner_cap_line if other is not pool)
    return any(lacks_only_runners(state, forge, other, more) for other in others)


def lacks_only_runners(state: State, forge: ForgeState, pool: PoolState, more: int = 0) -> bool:
    """Whether only `max_runners` keeps the pool from starting a runner of the forge."""
    cap = forge.spec.max_runners
    if cap is None or forge.leases + more < cap or pool.paused:
        return False
    backoff_keys = runner_backoffs(forge.spec.name, pool.spec.name)
    return (
        bool(backoff.attempts_allowed(state, backoff_keys)) and capacity.headroom(state, pool) > 0
    )


def suspended_target(state: State, pool: PoolState) -> int:
    """Return how many suspended machines the pool should have now."""
    wanted = pool.spec.warm.min_suspended
    if not wanted or state.stopping or pool.paused:
        return min(wanted, len(pool.parked))
    if budget.exceeds(state, pool, budget.WARM_SHARE):
        return min(wanted, len(pool.parked))
    if not backoff.attempts_allowed(state, (ProblemKind.SUSPEND(pool.spec.name),)):
        return min(wanted, len(pool.parked))
    return wanted
