"""Explain how a pool is doing, and what holds it up if anything does."""

from dataclasses import replace

from hostler.core.queries import PoolQueries, Use
from hostler.explain import holders, pool_blockers, problem_advice, queued, shapes
from hostler.explain.answer import Answer, Cause, Finding
from hostler.explain.evidence import answered
from hostler.explain.view import View
from hostler.explain.words import count, listed

LOOK_BACK = 86400.0
SHOWN = 20

# The rest of a pool's decisions are the routine steps of each machine and runner.
_NOTABLE = (
    "machine.creating", "machine.kept", "machine.uncertain", "machine.unhealthy", "problem",
    "pool.waiting", "pool.served", "pool.warm", "pool.paused", "pool.draining", "pool.active",
    "operator.pause", "operator.drain", "operator.resume", "operator.remove", "operator.shell",
)  # fmt: skip


async def explain(view: View, pool: PoolQueries) -> Answer:
    name = pool.spec.name
    answer = await answered(view, "pool", name, pool.mode, standing(view, pool))
    held_by = await holders.of_cap(view, answer.cause, [name], view.now, view.now)
    answer.pool, answer.held_by = name, held_by[: holders.MAX_HOLDERS]
    answer.summary += holders.sentence(held_by, is_over=False)
    notable = await view.between(view.now - LOOK_BACK, view.now, _NOTABLE, name, SHOWN)
    answer.timeline = view.timeline(notable)
    return answer


def why_waiting(view: View, pool: PoolQueries) -> Finding:
    """Explain the wait of those who have no machine on the way."""
    pool = next((part for part in pool.parts() if part.unserved()), pool)
    found = pool.blockers()
    if not found and (kept_back := view.kept_back.get(pool.spec.name)):
        return queued.outlook(view, kept_back[0]).finding
    return problem_advice.of_state(view) or pool_blockers.of_blockers(view, pool, found)


def standing(view: View, pool: PoolQueries) -> Finding:
    """Describe a pool by the most important thing that is true of it."""
    name = pool.name
    has = pool_blockers.composition(view, pool) or "none"
    if unwritable := problem_advice.of_state(view):
        return unwritable
    if not pool.configured:
        return Finding(Cause.DRAINING, f"It has left the config. Machines left: {has}.")
    parts = pool.parts()
    unserved = sum(part.unserved() for part in parts) + len(view.kept_back.get(name, ()))
    if pool.paused:
        finding = pool_blockers.paused(pool)
        return replace(finding, summary=f"{finding.summary} Waiting: {unserved}. Machines: {has}.")
    if unserved:
        finding = why_waiting(view, pool)
        wait = f"{unserved} {'is' if unserved == 1 else 'are'} waiting"
        wait += " for room." if finding.cause in pool_blockers.LIMITS else "."
        if finding.cause in (Cause.NOT_GIVEN, Cause.SHARE_CAP):
            wait = f"That is the first of {count(unserved, 'job')} that hostler holds back."
        return replace(finding, summary=f"{finding.summary} {wait}")
    for part in parts:
        if (first := part.first_waiting()) and (machine := part.machine_for(first)):
            return pool_blockers.on_the_way(view, part, machine, first.forge)
    failing = [problem_advice.of_reading(view, forge) for forge in pool.spec.offers]
    for spec in (part.spec for part in parts):
        failing += [problem_advice.of_runners(view, forge, spec.name) for forge in spec.offers]
        failing += [problem_advice.of_machines(view, spec.name, s.provider) for s in spec.sources]
    if found := [finding for finding in failing if finding]:
        return pool_blockers.combined(found)
    summary = f"Nothing waits for pool {name}. It has {len(pool.machines)} of "
    summary += count(pool.spec.max_machines, "machine") + (f" ({has})" if pool.machines else "")
    if warm := [part.warm_level for part in parts if part.warm_level.create]:
        slots = count(sum(level.create for level in warm), "slot")
        summary += f", and keeps {slots} warm ({warm[0].reason})"
    if pool.spec.shapes:
        summary += f". It allows {pool.spec.shapes}"
    if beyond := shapes.beyond_providers(pool):
        summary += f". None of its providers can make {listed(beyond, '`{}`')}"
    busy = pool.in_use and any(view.queries.use_of(m) is Use.BUSY for m in pool.machines.values())
    cause = Cause.BUSY if busy else Cause.WARM if warm else Cause.IDLE
    return Finding(cause, f"{summary}.")
