"""Explain why a lease waits, or how it ended."""

from dataclasses import replace

from hostler.core.model.records import Lease, LeaseState, Machine
from hostler.explain import downtime, holders, past, pool_blockers, problem_advice, waits
from hostler.explain.answer import Answer, Cause, Finding
from hostler.explain.evidence import answered
from hostler.explain.view import View
from hostler.explain.words import quote


async def explain(view: View, lease: Lease) -> Answer:
    state, machine, finding = lease.state, None, None
    if state is LeaseState.WAITING and lease.id in view.queries.leases:
        finding, machine = _waiting(view, lease)
        finding = problem_advice.of_state(view) or finding
    decisions = await view.decisions(lease=lease.id)
    machine = machine or await view.record(Machine, lease.machine)
    asked = [d.at for d in decisions if d.kind == "lease.waiting"]
    wait, held, reason, held_by, more = None, [], "", [], ""
    cause, down = Cause.ROOM, downtime.Downtime()
    if asked:
        start = asked[-1]
        answers = [
            d for d in decisions if d.at >= start and d.kind in ("lease.held", "lease.ended")
        ]
        end = answers[0].at if answers else view.now
        wait = waits.split(start, end, machine, end if answers and machine else None)
        held = await past.blockers_during(view, [lease.subpool], start, end)
        reason, cause = past.chief(held, start, start + wait.room)
        is_over = finding is None or finding.cause is Cause.BOOTING
        cause = finding.cause if finding and not is_over else cause
        span = (start, start + wait.room) if is_over else (view.now, view.now)
        found = await holders.of_cap(view, cause, [lease.subpool], *span)
        held_by = [holder for holder in found if holder.lease not in (lease.key or None, lease.id)]
        down = await downtime.during(view, start, end)
        held = past.for_timeline(held, start)
        more = holders.sentence(held_by, is_over) + down.sentence
    finding = finding or _settled(view, lease, reason)
    finding = replace(finding, summary=finding.summary + more)
    answer = await answered(view, "lease", lease.id, state, finding)
    answer.name, answer.pool, answer.wait = lease.key, lease.pool, wait
    answer.machine = machine.id if machine else ""
    answer.timeline = view.timeline(decisions, held)
    answer.room_cause, answer.downtime = cause, down.seconds
    answer.held_by = held_by[: holders.MAX_HOLDERS]
    return answer


def _waiting(view: View, lease: Lease) -> tuple[Finding, Machine | None]:
    pool = view.queries.pool(lease.subpool)
    machine = pool.machine_for(lease) if lease.admitted and not pool.paused else None
    if machine is None:
        finding = pool_blockers.why_blocked(view, pool, lease.forge)
        return pool_blockers.in_line(finding, pool.position(lease)), None
    return pool_blockers.on_the_way(view, pool, machine, lease.forge), machine


def _settled(view: View, lease: Lease, reason: str) -> Finding:
    """Describe a lease that does not wait. `reason` is what held up its last wait."""
    waited = f" It waited for room: {reason}." if reason else ""
    if lease.state is LeaseState.RESERVED:
        summary = f"It has had a reservation in pool {lease.pool} for {view.age(lease.since)}, "
        return Finding(Cause.RESERVED, summary + "and its caller has not yet asked for the slot.")
    if lease.state in (LeaseState.ENDED, LeaseState.RELEASING):
        summary = f"It ended at {view.clock(lease.since)}: {quote(lease.reason)}.{waited}"
        return Finding(Cause.ENDED, summary)
    if lease.ending is not None:
        summary = f"It has lost machine {lease.machine}: {quote(lease.reason)}."
        return Finding(Cause.MACHINE_FAILS, summary, "Its caller must replace or release it.")
    if lease.state is LeaseState.SUSPENDED:
        summary = f"Its caller suspended it {view.age(lease.since)} ago, on {lease.machine}."
        return Finding(Cause.SUSPENDED, summary)
    summary = f"It has held slot {lease.slot} of {lease.machine} for {view.age(lease.since)}."
    return Finding(Cause.BUSY, summary + waited)
