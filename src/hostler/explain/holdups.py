"""What keeps a pool from giving out one more slot, and what it has on the way."""

from collections import Counter
from dataclasses import replace

from hostler.core import backoff, budget, capacity
from hostler.core.model import Machine, MachineState, Runner, RunnerState
from hostler.core.state import ForgeState, PoolMode, PoolState
from hostler.explain import troubles
from hostler.explain.answer import Cause, Finding
from hostler.explain.view import View
from hostler.explain.words import count, duration, listed, ordinal

LIMITS = (Cause.POOL_CAP, Cause.PROVIDER_CAP, Cause.FORGE_CAP, Cause.SHARE_CAP, Cause.RATE_LIMIT)
MOST_FINDINGS = 3
_USES = ("busy", "waiting for a job", "stopping a runner")  # a machine is named for the first


def combined(findings: list[Finding]) -> Finding:
    """Several pools' or providers' reasons as one. A fault matters more than a limit."""
    ranked = sorted(findings, key=lambda finding: finding.cause in LIMITS)
    summaries = list(dict.fromkeys(finding.summary for finding in ranked))
    return replace(ranked[0], summary=" ".join(summaries[:MOST_FINDINGS]))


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
    if pool.paused:
        return paused(pool)
    if view.state.stopping:
        return Finding(Cause.PAUSED, "hostler is shutting down, and starts nothing new.")
    found = (
        _failing(view, pool, forge)
        or (forge and _forge_cap(forge))
        or _budget(view, pool)
        or _pool_cap(view, pool)
        or _rate_limit(view, pool)
        or _providers(view, pool)
    )
    summary = f"Pool {pool.spec.name} has room, and yet nothing is on the way."
    return found or Finding(
        Cause.STALLED, summary, "This is a bug: restart hostler, and report it."
    )


def _failing(view: View, pool: PoolState, forge: ForgeState | None) -> Finding | None:
    """A cap that is filled by attempts which keep failing is not the cause."""
    name = pool.spec.name
    if forge and (finding := troubles.of_runners(view, forge.spec.name, name)):
        retry = troubles.next_try(view, backoff.runner_gates(forge.spec.name, name))
        if retry or not pool.in_use:
            return replace(finding, summary=finding.summary + retry)
    sources = pool.spec.sources
    if pool.in_use or not sources or budget.exceeds(view.state, pool):
        return None
    found = [_source_trouble(view, pool, source.provider) for source in sources]
    return combined([finding for finding in found if finding]) if all(found) else None


def _source_trouble(view: View, pool: PoolState, provider: str) -> Finding | None:
    finding = troubles.of_machines(view, pool.spec.name, provider)
    retry = troubles.next_try(view, backoff.machine_gates(pool.spec.name, provider))
    return finding and replace(finding, summary=finding.summary + retry)


def _forge_cap(forge: ForgeState) -> Finding | None:
    name, cap = forge.spec.name, forge.spec.max_runners
    if cap is None or forge.leases < cap:
        return None
    summary = f"Forge {name} is at its cap of {count(cap, 'runner')}."
    return Finding(Cause.FORGE_CAP, summary, f"Wait, or raise forges.{name}.max_runners.")


def _budget(view: View, pool: PoolState) -> Finding | None:
    if not budget.exceeds(view.state, pool):
        return None
    name, limit = pool.spec.name, pool.spec.daily_budget
    left = duration(budget.DAY - view.wall(view.now) % budget.DAY)
    summary = (
        f"Pool {name} has spent its daily budget of {limit:g}, "
        f"and makes no machine until midnight UTC, in {left}."
    )
    return Finding(Cause.BUDGET, summary, f"Raise pools.{name}.daily_budget, and reload.")


def _pool_cap(view: View, pool: PoolState) -> Finding | None:
    if capacity.pool_room(pool):
        return None
    name = pool.spec.name
    summary = f"Pool {name} is at its cap of {count(pool.spec.max_machines, 'machine')}"
    summary += f" ({make_up(view, pool)})." if pool.machines else "."
    advice = f"Wait, or raise pools.{name}.max_machines."
    if stuck := [m for m in pool.machines if f"delete/{m}" in view.state.problems]:
        advice = f"A machine that cannot be deleted holds a place: see `hostler why {stuck[0]}`."
    return Finding(Cause.POOL_CAP, summary, advice)


def _rate_limit(view: View, pool: PoolState) -> Finding | None:
    name = pool.spec.name
    if not backoff.blocking(view.state, (f"rate/{name}",)):
        return None
    summary = f"Pool {name} is creating machines as fast as its rate limits allow."
    advice = f"Wait, or raise `create_rate` of pool {name} or of its provider."
    return Finding(Cause.RATE_LIMIT, summary, advice)


def _providers(view: View, pool: PoolState) -> Finding | None:
    state, findings = view.state, []
    for name in (source.provider for source in pool.spec.sources):
        provider = state.providers[name]
        if not capacity.source_allowance(state, pool, name):
            findings.append(_source_trouble(view, pool, name))
        elif not capacity.provider_room(provider, pool):
            held = Counter(machine.pool for machine in provider.machines.values())
            shares = [f"{n} in {by}" for by, n in held.most_common() if by]
            summary = f"Provider {name} is at its cap of "
            summary += count(provider.spec.max_machines or 0, "machine")
            summary += f" ({listed(shares)})." if shares else "."
            advice = f"Wait, or raise providers.{name}.max_machines."
            findings.append(Finding(Cause.PROVIDER_CAP, summary, advice))
    found = [finding for finding in findings if finding]
    return combined(found) if found else None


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


def coming_for(pool: PoolState, position: int) -> Machine | None:
    """The machine that this place among the waiting leases gets, if they boot in order."""
    for machine in pool.machines.values():  # the oldest first
        position -= machine.tally.supply
        if position < 0:
            return machine
    return None


def on_the_way(view: View, pool: PoolState, machine: Machine, forge: str = "") -> Finding:
    """For someone who has this machine coming. It may be a second try, or a second choice."""
    name, progress = pool.spec.name, booting(view, machine)
    others = [s.provider for s in pool.spec.sources if s.provider != machine.provider]
    again = troubles.of_machines(view, name, machine.provider)
    if again := again or (troubles.of_runners(view, forge, name) if forge else None):
        return replace(again, summary=f"{again.summary} Trying again: {progress}.")
    if failed := [found for other in others if (found := troubles.of_machines(view, name, other))]:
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
