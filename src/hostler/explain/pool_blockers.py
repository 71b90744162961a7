"""What keeps a pool from giving out one more slot, and what it has on the way."""

from collections import Counter
from dataclasses import replace
from itertools import islice

from hostler.core.accounting import backoff, budget, capacity, fences
from hostler.core.model.records import Lease, Machine, MachineState, Runner, RunnerState
from hostler.core.model.state import ForgeState, PoolMode, PoolState, ProviderState
from hostler.core.scaling import blockers
from hostler.core.scaling.blockers import Kind, Obstacle
from hostler.explain import problem_advice
from hostler.explain.answer import Cause, Finding
from hostler.explain.view import View
from hostler.explain.words import count, duration, listed, ordinal

LIMITS = (Cause.POOL_CAP, Cause.PROVIDER_CAP, Cause.FORGE_CAP, Cause.SHARE_CAP, Cause.RATE_LIMIT)
MOST_FINDINGS = 3
_USES = ("busy", "waiting for a job", "stopping a runner")  # a machine is named for the first


def combined(findings: list[Finding]) -> Finding:
    """Several pools' or providers' reasons as one. A fault matters more than a limit."""
    return joined(sorted(findings, key=lambda finding: finding.cause in LIMITS))


def joined(findings: list[Finding]) -> Finding:
    summaries = list(dict.fromkeys(finding.summary for finding in findings))
    return replace(findings[0], summary=" ".join(summaries[:MOST_FINDINGS]))


def in_line(finding: Finding, place: int, among: str = "") -> Finding:
    if finding.cause not in LIMITS:
        return finding
    return replace(finding, summary=f"{finding.summary} It is {ordinal(place)} in line{among}.")


def paused(pool: PoolState) -> Finding:
    name = pool.spec.name
    how = "paused" if pool.mode is PoolMode.PAUSED else "drained"
    summary = f"Pool {name} has been {how} by an operator, and starts nothing new."
    return Finding(Cause.PAUSED, summary, f"Run `hostler resume {name}`.")


def holdup(view: View, pool: PoolState, forge: ForgeState | None) -> Finding:
    """For someone who waits with no machine on the way."""
    return of_obstacles(view, pool, blockers.of_asker(view.state, pool, forge))


def of_obstacles(view: View, pool: PoolState, found: list[Obstacle]) -> Finding:
    """The core's reasons, in its order, with what to do about the first."""
    if found:
        return joined([_finding(view, pool, obstacle) for obstacle in found])
    summary = f"Pool {pool.spec.name} has room, and yet nothing is on the way."
    return Finding(Cause.STALLED, summary, "This is a bug: restart hostler, and report it.")


def _finding(view: View, pool: PoolState, obstacle: Obstacle) -> Finding:
    name, forge = pool.spec.name, obstacle.forge
    match obstacle.kind:
        case Kind.PAUSED:
            return paused(pool)
        case Kind.STOPPING:
            return Finding(Cause.PAUSED, "hostler is shutting down, and starts nothing new.")
        case Kind.RUNNERS_FAIL:
            failure = problem_advice.of_runners(view, forge, name)
            return _with_next_try(view, failure, backoff.runner_gates(forge, name))
        case Kind.REPO_REFUSES:
            failure = problem_advice.of_repo(view, forge, obstacle.repo)
            return _with_next_try(view, failure, (fences.gate(forge, obstacle.repo),))
        case Kind.MACHINES_FAIL:
            failure = problem_advice.of_machines(view, name, obstacle.provider)
            return _with_next_try(view, failure, backoff.machine_gates(name, obstacle.provider))
        case Kind.BUDGET:
            return _budget(view, pool)
        case Kind.FORGE_CAP:
            return _forge_cap(view.state.forges[forge])
        case Kind.POOL_CAP:
            return _pool_cap(view, pool)
        case Kind.RATE_LIMIT:
            return _rate_limit(view, pool)
        case Kind.PROVIDER_CAP:
            return _provider_cap(view.state.providers[obstacle.provider], pool)


def _with_next_try(view: View, failure: Finding | None, keys: tuple[str, ...]) -> Finding:
    assert failure is not None, "the core names only problems that are on record"
    return replace(failure, summary=failure.summary + problem_advice.next_try(view, keys))


def _forge_cap(forge: ForgeState) -> Finding:
    name, cap = forge.spec.name, forge.spec.max_runners or 0
    summary = f"Forge {name} is at its cap of {count(cap, 'runner')}."
    return Finding(Cause.FORGE_CAP, summary, f"Wait, or raise forges.{name}.max_runners.")


def _budget(view: View, pool: PoolState) -> Finding:
    name, limit = pool.spec.name, pool.spec.daily_budget
    left = duration(budget.DAY - view.wall(view.now) % budget.DAY)
    summary = (
        f"Pool {name} has spent its daily budget of {limit:g}, "
        f"and makes no machine until midnight UTC, in {left}."
    )
    return Finding(Cause.BUDGET, summary, f"Raise pools.{name}.daily_budget, and reload.")


def _pool_cap(view: View, pool: PoolState) -> Finding:
    name = pool.spec.name
    summary = f"Pool {name} is at its cap of {count(pool.spec.max_machines, 'machine')}"
    summary += f" ({make_up(view, pool)})" if pool.machines else ""
    summary += ", with callers' reservations." if capacity.pool_room(pool) else "."
    advice = f"Wait, or raise pools.{name}.max_machines."
    if stuck := [m for m in pool.machines if f"delete/{m}" in view.state.problems]:
        advice = f"A machine that cannot be deleted holds a place: see `hostler why {stuck[0]}`."
    return Finding(Cause.POOL_CAP, summary, advice)


def _rate_limit(view: View, pool: PoolState) -> Finding:
    name = pool.spec.name
    summary = f"Pool {name} is creating machines as fast as its rate limits allow."
    if pool.bucket.ready_at() > view.state.now:
        return Finding(Cause.RATE_LIMIT, summary, f"Wait, or raise pools.{name}.create_rate.")
    advice = "Wait. The limit is what the provider's API allows; a further provider adds to it."
    return Finding(Cause.RATE_LIMIT, summary, advice)


def _provider_cap(provider: ProviderState, pool: PoolState) -> Finding:
    name = provider.spec.name
    held = Counter(machine.pool for machine in provider.machines.values())
    shares = [f"{n} in {by}" for by, n in held.most_common() if by]
    summary = f"Provider {name} is at its cap of "
    summary += count(provider.spec.max_machines or 0, "machine")
    summary += f" ({listed(shares)})." if shares else "."
    if pool in provider.withheld:
        summary += f" Pool {pool.spec.name} leaves its free slots empty, for an older job's sake."
    return Finding(Cause.PROVIDER_CAP, summary, f"Wait, or raise providers.{name}.max_machines.")


def use_of(view: View, machine: Machine) -> str:
    leases = view.state.tenants[machine.id].values()
    uses = {_use(view.state.runner_of.get(lease.id)) for lease in leases}
    return next((use for use in _USES if use in uses), "idle")


def _use(runner: Runner | None) -> str:
    if runner is None:
        return "busy"  # with a caller's lease
    if runner.is_stopping or (runner.state is RunnerState.RETIRING and not runner.was_busy):
        return "stopping a runner"
    working = runner.state is RunnerState.WORKING or runner.was_busy
    return "busy" if working else "waiting for a job"


def doing(view: View, machine: Machine) -> str:
    if machine.state is MachineState.READY:
        return use_of(view, machine)
    return "kept after failing" if machine.tally.kept else machine.state.value


def make_up(view: View, pool: PoolState) -> str:
    """Its machines by what they are doing, such as "3 busy and 1 booting"."""
    if pool not in view.make_ups:
        counts = Counter(doing(view, machine) for machine in pool.machines.values())
        view.make_ups[pool] = listed(f"{number} {what}" for what, number in counts.most_common())
    return view.make_ups[pool]


def coming_for(pool: PoolState, lease: Lease) -> Machine | None:
    """The machine that this waiting lease gets, if they boot in order."""
    position = pool.waiting.position(lease)
    if pool.spec.dedicates:
        ahead = [other.tenant for other in islice(pool.waiting, position)]
        position = ahead.count(lease.tenant)
        for machine in pool.dedicated.get(lease.tenant, {}).values():
            position -= machine.tally.dedicated
            if position < 0:
                return machine
        for tenant in set(ahead) - {lease.tenant}:  # each takes whole machines
            lacking = ahead.count(tenant) - capacity.dedicated(pool, tenant)
            position += capacity.machines_for(pool, lacking) * pool.spec.slots_per_machine
    for machine in pool.machines.values():  # the oldest first
        position -= machine.tally.supply
        if position < 0:
            return machine
    return None


def on_the_way(view: View, pool: PoolState, machine: Machine, forge: str = "") -> Finding:
    """For someone who has this machine coming. It may be a second try, or a second choice."""
    name, progress = pool.spec.name, booting(view, machine)
    others = [s.provider for s in pool.spec.sources if s.provider != machine.provider]
    again = problem_advice.of_machines(view, name, machine.provider)
    if again := again or (problem_advice.of_runners(view, forge, name) if forge else None):
        return replace(again, summary=f"{again.summary} Trying again: {progress}.")
    if failed := [
        found for other in others if (found := problem_advice.of_machines(view, name, other))
    ]:
        first = combined(failed)
        return replace(first, summary=f"{first.summary} Trying {machine.provider}: {progress}.")
    left = duration(machine.since + pool.spec.boot_timeout - view.now)
    advice = f"Nothing yet: hostler replaces the machine if it is not ready in {left}."
    return Finding(Cause.BOOTING, f"Nothing has gone wrong: {progress}.", advice)


def booting(view: View, machine: Machine) -> str:
    subject = f"machine {machine.id}"
    if machine.state is MachineState.CREATING:
        return f"{subject} was asked of {machine.provider} {view.age(machine.created_at)} ago"
    if machine.state is MachineState.READY:
        return f"{subject} is up, and its guest has yet to call again"
    if machine.state is MachineState.RESUMING:
        return f"{subject} has been resuming for {view.age(machine.since)}"
    doing = f"{subject} has been booting on {machine.provider} for {view.age(machine.created_at)}"
    return f"{doing}; it has called home, and is being made ready" if machine.key_digest else doing
