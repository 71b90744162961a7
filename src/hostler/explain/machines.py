"""Explain why a machine is kept, or why it was removed."""

from dataclasses import replace

from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.records import (
    ON_THE_WAY,
    PARKED,
    Decision,
    Lease,
    LeaseState,
    Machine,
    MachineState,
    Runner,
    RunnerState,
)
from hostler.core.queries import Idleness, PoolQueries, Use
from hostler.explain import pool_blockers, problem_advice
from hostler.explain.answer import Answer, Cause, Finding
from hostler.explain.evidence import answered
from hostler.explain.view import View
from hostler.explain.words import count, duration, listed, quote

_LEAVING = ("machine.draining", "machine.deleting", "machine.gone")


async def explain(view: View, machine: Machine) -> Answer:
    state = "kept" if view.queries.is_kept(machine) else machine.state
    finding = standing(view, machine) if machine.id in view.queries.machines else None
    decisions = await view.decisions(machine=machine.id)
    finding = finding or _removed(view, machine, decisions)
    answer = await answered(view, "machine", machine.id, state, finding)
    answer.pool, answer.machine = machine.pool, machine.id
    answer.timeline = view.timeline(decisions)
    if machine.failed and (lines := await view.console(machine.id)):
        answer.console_of, answer.console = machine.id, lines
    return answer


def standing(view: View, machine: Machine) -> Finding:
    """Describe what a live machine is doing, and what keeps it."""
    pool, stage = view.queries.pool(machine.subpool), machine.state
    using = occupants(view, machine)
    if problem := view.queries.problems.get(ProblemKind.DELETE(machine.id)):
        detail = quote(problem.message.detail)
        summary = f"It should be gone, but {machine.provider} fails to delete it: {detail}."
        advice = "hostler keeps trying. Until then it counts against the caps, and may cost money."
        return Finding(Cause.DELETE_FAILS, summary, advice)
    if machine.uncertain:
        summary = f"Its create got no clear answer, so it counts until {machine.provider} shows "
        return Finding(Cause.CREATE_FAILS, summary + "whether it exists.")
    if machine.id in pool.kept and machine.kept_until:
        summary = f"It is kept for inspection until {view.clock(machine.kept_until)}: "
        advice = (
            f"Read `hostler logs {machine.id}` or enter it with `hostler shell {machine.id}`, "
            f"then run `hostler remove {machine.id}`."
        )
        return Finding(Cause.KEPT, f"{summary}{quote(machine.reason)}.", advice)
    if stage is MachineState.DRAINING and using:
        summary = f"It is draining ({quote(machine.reason)}), and stays for {listed(using)}."
        advice = f"Wait, or end that with `hostler remove --force {machine.id}`."
        return Finding(Cause.DRAINING, summary, advice)
    if stage is MachineState.DRAINING and machine.judged_by:
        return Finding(Cause.DRAINING, "It stays until the forge says whether its job has failed.")
    if stage in (MachineState.DRAINING, MachineState.DELETING):
        return Finding(Cause.REMOVED, f"It is being deleted: {quote(machine.reason)}.")
    if stage in PARKED:
        return Finding(Cause.SUSPENDED, f"It is {stage}: {quote(machine.reason)}.")
    if stage in ON_THE_WAY:
        progress = pool_blockers.booting(view, machine, "It")
        return Finding(Cause.BOOTING, f"{progress}.")
    if machine.silent:
        summary = f"Its guest has been silent for {view.age(machine.disconnected_since)}, so it is "
        return Finding(Cause.MACHINE_FAILS, summary + "given nothing, and goes if that lasts.")
    if using:
        cause = Cause.BUSY if view.queries.use_of(machine) is Use.BUSY else Cause.IDLE
        return Finding(cause, f"It is kept for {listed(using)}.")
    return _idle(view, pool, machine)


def occupants(view: View, machine: Machine) -> list[str]:
    """Describe each job, runner and lease on a machine."""
    strays = (f"runner {quote(name)}" for name in machine.unknown_runners)
    return [*(_occupant(view, *each) for each in view.queries.occupants(machine)), *strays]


def _occupant(view: View, lease: Lease, runner: Runner | None) -> str:
    if runner is None:
        if lease.state is LeaseState.RELEASING:
            return "a slot that is being cleared"
        return f"lease {lease.pool}/{quote(lease.key)}"
    if runner.is_stopping:
        return f"a runner that is being stopped ({runner.stop_reason or 'it can run no more'})"
    if runner.state is RunnerState.WORKING or runner.was_busy:
        job = f"job {runner.job}" if runner.job else f"a job of forge {runner.forge}"
        return f"{job} (running for {view.age(runner.working_at or runner.since)})"
    if runner.state is RunnerState.RETIRING:
        why = quote(runner.reason)
        return f"a runner that is being retired ({why}), once it is certain to have no job"
    return f"a runner that has been {runner.state} for {view.age(runner.since)}"


def _idle(view: View, pool: PoolQueries, machine: Machine) -> Finding:
    level, idle = pool.warm_level, f"It has been idle for {view.age(machine.idle_since)}"
    kept_for = view.queries.idleness(machine)
    if kept_for is Idleness.FALLBACK:
        summary = f"{idle}. It is of an earlier config, and is kept until a new machine is ready."
        return Finding(Cause.WARM, summary)
    if kept_for is Idleness.WARM:
        target = f"a warm target of {count(level.keep, 'slot')} ({level.reason})"
        return Finding(Cause.WARM, f"{idle}, and is kept because pool {machine.pool} has {target}.")
    if machine.dedicated_to:
        idle += ", and may serve only the repository or the callers that have used it"
    if kept_for is Idleness.RESERVED:
        return Finding(Cause.RESERVED, f"{idle}, and is kept for a caller's reservation.")
    left = machine.idle_since + level.idle_time - view.now
    if left > 0 and (machine.paid_since is None or machine.uses):
        return Finding(Cause.IDLE, f"{idle}, and may go in {duration(left)}, at its `idle_time`.")
    if view.queries.spec.providers[machine.provider].billing_period:
        return Finding(
            Cause.IDLE, f"{idle}, and is kept to the end of the period that is paid for."
        )
    return Finding(Cause.IDLE, f"{idle}, and is about to go.")


def _removed(view: View, machine: Machine, decisions: list[Decision]) -> Finding:
    """Describe a machine that is gone. The first decision to remove it has the reason."""
    first = next((d.message for d in decisions if d.kind in _LEAVING), machine.reason)
    first = next((d.message for d in decisions if d.kind == "machine.failed"), first)
    life = f"at {view.clock(machine.since)}, after {duration(machine.since - machine.created_at)}"
    if machine.confirmed_at is None:
        cause = Cause.CREATE_FAILS if machine.sent_at else Cause.REMOVED
        return Finding(cause, f"It never came to exist: {quote(first)}.")
    if machine.failed:
        failure = problem_advice.of_failure(view, machine.pool, machine.provider, first)
        pool = view.queries.spec.pools.get(machine.pool)
        if not (pool and any(source.template == machine.template for source in pool.sources)):
            failure = replace(failure, advice="Its pool's config has changed since.")
        return replace(failure, summary=f"It was removed {life}: {failure.summary}.")
    return Finding(Cause.REMOVED, f"It was removed {life}: {quote(first)}.")
