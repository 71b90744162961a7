"""Bugs that other autoscalers have shipped, or that would be easy to make."""

from hostler.core import engine
from hostler.core.accounting import capacity, caps, routing
from hostler.core.handlers import forge_jobs, lease_api
from hostler.core.lifecycle import orphans, runner_retirement
from hostler.core.scaling import scale_down, scale_up
from hostler.core.spec import WarmRule, WarmSpec
from hostler.sim.model.scenario import Shifts
from tests.sim.mutation import Mutant, no_guest, on_both, plain

CLASSIC = [
    Mutant(
        "busy counted as spare",
        (9, 15),
        capacity.shortfall,
        "warm_slots - pool.supply",
        "warm_slots - pool.supply - pool.in_use",
    ),
    Mutant(
        "a deleting machine counted again in scale-down",
        (6,),
        scale_down._remove_surplus,
        "surplus = ",
        "surplus = pool.leaving + ",
    ),
    Mutant(
        "a deleting machine counted towards the machines to remove",
        (6,),
        scale_down._remove_surplus,
        "surplus = ",
        "surplus = -pool.leaving + ",
    ),
    Mutant(
        "one not-busy reading trusted",
        (1, 7),
        runner_retirement.quiet_for,
        "runner.read_at - runner.idle_since",
        "inf",
    ),
    Mutant(
        "the idle mark kept on a warm runner",
        (1, 7),
        runner_retirement.mark_spare,
        "if spare else None), None",
        "if spare else None), runner.idle_since",
        faults={"job_cancelled": 0.3},
        pools=lambda pool: no_guest(
            pool, warm=WarmSpec(WarmRule(), Shifts(WarmRule(3), pool.grace))
        ),
    ),
    Mutant(
        "no grace",
        (7,),
        runner_retirement.listening,
        "grace_ends(state, runner)",
        "runner.since",
    ),
    Mutant(
        "creation skipped when one runner is idle",
        (9, 15),
        scale_up.scale_up,
        "    if count:",
        "    if count and not any(\n"
        "        supply.wanted or supply.spare\n"
        "        for name in pool.spec.offers\n"
        "        if (supply := state.forges[name].runner_supply.get((pool, '')))\n"
        "    ):",
    ),
    Mutant(
        "always the first matching pool",
        (9,),
        routing.offering,
        "sorted(declaring(forge, labels))",
        "sorted(declaring(forge, labels))[:1]",
    ),
    Mutant(
        "deleting machines left out of the cap",
        (3,),
        capacity.existing,
        "len(owner.machines)",
        'len(owner.machines) - getattr(owner, "leaving", 0)',
    ),
    Mutant(
        "a failed read taken as empty",
        (7,),
        forge_jobs.read_failed,
        "    _end_startup_wait(state, forge)",
        "    for job in list(forge.jobs.values()):\n"
        "        _unlisted(state, forge, job, True, True)\n"
        "    _end_startup_wait(state, forge)",
    ),
    Mutant(
        "acting before recording",
        (8,),
        engine.Core.plan,
        "    return step",
        "    if step.actions:\n"
        "        state.changed = dict.fromkeys(step.records)\n"
        "        return Step(now, [], step.decisions, step.actions, now)\n"
        "    return step",
    ),
    Mutant(
        "replace is release then acquire",
        (5,),
        lease_api.replace,
        "    lease = _held(state, request)",
        "    lease = _held(state, request)\n"
        "    release(state, request)\n"
        "    return acquire(state, e.Acquire(request.pool, request.key, lease.ttl))",
    ),
    Mutant(
        "an unhealthy machine is handed out",
        (4,),
        capacity.is_healthy,
        "machine.health_failures <",
        "0 <",
    ),
    Mutant(
        "a machine gives way at a shared cap, though enough are already leaving",
        (6, 7),
        caps.lacks,
        " + cap.leaving[part]",
        "",
        cap=6,
    ),
    Mutant(
        "one provider's backoff holds up the pool's others",
        (9,),
        capacity.creates_allowed,
        "machine_backoffs(pool.spec.name, provider)",
        "sum((machine_backoffs(pool.spec.name, p) for p in state.providers), ())",
        faults={"create_fails": 0.5},
        edit=on_both,
        pools=plain,
    ),
    Mutant(
        "whatever bears our name is removed as an orphan",
        (8,),
        orphans.machines,
        'state.ids.issued(key, "m")',
        "True",
    ),
    Mutant(
        "an orphaned registration is never removed",
        (11,),
        orphans.runners,
        "if began > seen_before.get(key, now):",
        "if False:",
    ),
    Mutant(
        "each step writes the last one's records again",
        (12,),
        engine.Core.plan,
        "state.changed, state.decisions, state.actions = {}, [], []",
        "state.decisions, state.actions = [], []",
    ),
]
