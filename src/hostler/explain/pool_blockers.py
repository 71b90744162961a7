"""Put into words what keeps a pool from giving out one more slot, and what it has on the way."""

from collections import Counter
from dataclasses import replace

from hostler.core.model.problem_keys import (
    ProblemKey,
    ProblemKind,
    machine_backoffs,
    runner_backoffs,
)
from hostler.core.model.records import Machine, MachineState
from hostler.core.queries import Blocker, BlockerKind, PoolMode, PoolQueries
from hostler.explain import problem_advice
from hostler.explain.answer import Cause, Finding
from hostler.explain.view import View
from hostler.explain.words import count, duration, listed, ordinal, quote, sentence
from hostler.guest.protocol import STEPS

DAY = 86400.0
LIMITS = (Cause.POOL_CAP, Cause.PROVIDER_CAP, Cause.FORGE_CAP, Cause.SHARE_CAP, Cause.RATE_LIMIT)
MAX_FINDINGS = 3


def combined(findings: list[Finding]) -> Finding:
    """Join several pools' or providers' findings. A failure comes before a limit."""
    return joined(sorted(findings, key=lambda finding: finding.cause in LIMITS))


def joined(findings: list[Finding]) -> Finding:
    """Join findings under the cause and the advice of the first."""
    summaries = list(dict.fromkeys(finding.summary for finding in findings))
    return replace(findings[0], summary=" ".join(summaries[:MAX_FINDINGS]))


def in_line(finding: Finding, position: int, among: str = "") -> Finding:
    """Add a position in the queue to a finding about a limit."""
    if finding.cause not in LIMITS:
        return finding
    return replace(finding, summary=f"{finding.summary} It is {ordinal(position)} in line{among}.")


def paused(pool: PoolQueries) -> Finding:
    name = pool.config_name
    how = "paused" if pool.mode is PoolMode.PAUSED else "drained"
    summary = f"Pool {name} has been {how} by an operator, and starts nothing new."
    return Finding(Cause.PAUSED, summary, f"Run `hostler resume {name}`.")


def why_blocked(view: View, pool: PoolQueries, forge: str = "") -> Finding:
    """Explain the wait of a forge's job, or of a caller, that has no machine on the way."""
    return of_blockers(view, pool, pool.blockers_for(forge))


def of_blockers(view: View, pool: PoolQueries, found: list[Blocker]) -> Finding:
    """Put the core's blockers into words, in its order, with advice on the first."""
    if found:
        return joined([_finding(view, pool, blocker) for blocker in found])
    summary = f"Pool {pool.spec.name} has room, and yet nothing is on the way."
    return Finding(Cause.STALLED, summary, "This is a bug: restart hostler, and report it.")


def _finding(view: View, pool: PoolQueries, blocker: Blocker) -> Finding:
    name, forge = pool.spec.name, blocker.forge
    match blocker.kind:
        case BlockerKind.PAUSED:
            return paused(pool)
        case BlockerKind.STOPPING:
            return Finding(Cause.PAUSED, "hostler is shutting down, and starts nothing new.")
        case BlockerKind.RUNNERS_FAIL:
            failure = problem_advice.of_runners(view, forge, name)
            return _with_next_try(view, failure, runner_backoffs(forge, name))
        case BlockerKind.REPO_REFUSES:
            failure = problem_advice.of_repo(view, forge, blocker.repo)
            return _with_next_try(
                view, failure, (ProblemKind.REGISTER_IN_REPO(forge, blocker.repo),)
            )
        case BlockerKind.MACHINES_FAIL:
            failure = problem_advice.of_machines(view, name, blocker.provider)
            return _with_next_try(view, failure, machine_backoffs(name, blocker.provider))
        case BlockerKind.BUDGET:
            return _budget(view, pool)
        case BlockerKind.FORGE_CAP:
            return _forge_cap(view, forge)
        case BlockerKind.POOL_CAP:
            return _pool_cap(view, pool)
        case BlockerKind.RATE_LIMIT:
            return _rate_limit(view, pool)
        case BlockerKind.PROVIDER_CAP:
            return _provider_cap(view, blocker, pool)
        case BlockerKind.NO_CATALOG:
            advice = "If this lasts, run `hostler check --live`."
            return Finding(Cause.CREATE_FAILS, sentence(quote(blocker.sentence)), advice)


def _with_next_try(view: View, failure: Finding | None, keys: tuple[ProblemKey, ...]) -> Finding:
    assert failure is not None, "the core names only problems that are on record"
    return replace(failure, summary=failure.summary + problem_advice.next_try(view, keys))


def _set_to_none(cause: Cause, key: str, noun: str) -> Finding:
    summary = f"No {noun} can ever start, since {key} is 0."
    return Finding(cause, summary, f"Raise {key}, and reload.")


def _forge_cap(view: View, name: str) -> Finding:
    cap = view.queries.spec.forges[name].max_runners or 0
    if not cap:
        return _set_to_none(Cause.FORGE_CAP, f"forges.{name}.max_runners", "runner")
    summary = f"Forge {name} is at its cap of {count(cap, 'runner')}."
    return Finding(Cause.FORGE_CAP, summary, f"Wait, or raise forges.{name}.max_runners.")


def _budget(view: View, pool: PoolQueries) -> Finding:
    name, limit = pool.config_name, pool.spec.daily_budget
    left = duration(DAY - view.wall(view.now) % DAY)
    summary = (
        f"Pool {name} has spent its daily budget of {limit:g}, and makes no machine until midnight "
        f"UTC, in {left}."
    )
    return Finding(Cause.BUDGET, summary, f"Raise pools.{name}.daily_budget, and reload.")


def _pool_cap(view: View, part: PoolQueries) -> Finding:
    name, pool = part.config_name, view.queries.pool(part.config_name)
    if not pool.spec.max_machines:
        return _set_to_none(Cause.POOL_CAP, f"pools.{name}.max_machines", "machine")
    summary = f"Pool {name} is at its cap of {count(pool.spec.max_machines, 'machine')}"
    summary += f" ({composition(view, pool)})" if pool.machines else ""
    summary += "." if pool.is_full else ", with callers' reservations."
    advice = f"Wait, or raise pools.{name}.max_machines."
    if stuck := [m for m in pool.machines if ProblemKind.DELETE(m) in view.queries.problems]:
        advice = (
            f"A machine that cannot be deleted counts against it: see `hostler why {stuck[0]}`."
        )
    return Finding(Cause.POOL_CAP, summary, advice)


def _rate_limit(view: View, pool: PoolQueries) -> Finding:
    name = pool.config_name
    summary = f"Pool {name} is creating machines as fast as its rate limits allow."
    if pool.is_at_create_rate:
        return Finding(Cause.RATE_LIMIT, summary, f"Wait, or raise pools.{name}.create_rate.")
    advice = "Wait. The limit is what the provider's API allows; a further provider adds to it."
    return Finding(Cause.RATE_LIMIT, summary, advice)


def _provider_cap(view: View, blocker: Blocker, pool: PoolQueries) -> Finding:
    name = blocker.provider
    if view.queries.spec.providers[name].max_machines == 0:
        return _set_to_none(Cause.PROVIDER_CAP, f"providers.{name}.max_machines", "machine")
    held = view.queries.machines_by_pool(name)
    in_machines = blocker.key == "max_machines"
    by_pool = [
        f"{n if in_machines else count(n, 'machine')} in {by}" for by, n in held.most_common() if by
    ]
    summary = f"Provider {name} is at its cap of "
    summary += count(view.queries.spec.providers[name].max_machines or 0, "machine")
    if not in_machines or blocker.is_held:
        summary = sentence(blocker.sentence).removesuffix(".")
    summary += f" ({listed(by_pool)})." if by_pool else "."
    if pool.withholds_slots(name):
        summary += f" Pool {pool.spec.name} leaves its free slots empty, for an older job's sake."
    return Finding(Cause.PROVIDER_CAP, summary, f"Wait, or raise providers.{name}.{blocker.key}.")


def doing(view: View, machine: Machine) -> str:
    """Return what a machine is doing, in a few words."""
    if machine.state is MachineState.READY:
        return view.queries.use_of(machine).value
    return "kept after failing" if view.queries.is_kept(machine) else machine.state.value


def composition(view: View, pool: PoolQueries) -> str:
    """Describe a pool's machines by what they are doing, such as "3 busy and 1 booting"."""
    if pool.name not in view.compositions:
        counts = Counter(doing(view, machine) for machine in pool.machines.values())
        view.compositions[pool.name] = listed(
            f"{number} {what}" for what, number in counts.most_common()
        )
    return view.compositions[pool.name]


def on_the_way(view: View, pool: PoolQueries, machine: Machine, forge: str = "") -> Finding:
    """Explain the wait for a machine that is coming. It may be a second try, or a second choice."""
    name, progress = pool.spec.name, booting(view, machine, f"machine {machine.id}")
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


def booting(view: View, machine: Machine, subject: str) -> str:
    """Say how far a machine has come, in a clause that begins with `subject`."""
    if machine.state is MachineState.CREATING:
        return f"{subject} was asked of {machine.provider} {view.age(machine.created_at)} ago"
    step = STEPS.get(view.runtime.hub.step(machine.id))
    if machine.state is MachineState.READY:
        return f"{subject} is up, and " + (
            f"is {step}" if step else "its guest has yet to call again"
        )
    if machine.state is MachineState.RESUMING:
        doing = f"{subject} has been resuming for {view.age(machine.since)}"
        return f"{doing}, and is {step}" if step else doing
    doing = f"{subject} has been booting on {machine.provider} for {view.age(machine.created_at)}"
    if not machine.key_digest:
        return doing
    return f"{doing}; it has called home, and is {step or 'being made ready'}"
