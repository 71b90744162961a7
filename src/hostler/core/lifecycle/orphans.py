"""Remove orphans: machines and runners that have an id which this state issued, but no record.

Lists lag, so an orphan is removed only when two lists have shown it. What this state did not issue
is left alone, with one exception: a machine with our name that has halted for good and is still
paid for, as after a lost state. It has no job, and any hostler that knew it would have deleted it.
"""

from collections.abc import Mapping

from hostler.core.accounting import backoff, mutations
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.reasons import Reason
from hostler.core.model.records import Cleanup, Machine, MachineState, Runner, RunnerState
from hostler.core.model.state import ForgeState, ProviderState, State
from hostler.core.reports import Power, Presence, RunnerReport, Sighting

HALTED_FOR = 600.0  # at least; a new machine may read as halted just before it starts
MAX_NAMED = 20


def machines(
    state: State, provider: ProviderState, unknown: Mapping[str, Sighting], began: float
) -> None:
    """Delete the orphans among a list's unknown machines, and report those of another state."""
    name, now = provider.spec.name, state.now
    if provider.deleted:
        shown_since = began - provider.spec.horizon
        provider.deleted = {key: at for key, at in provider.deleted.items() if at >= shown_since}
    seen_before, provider.orphans = provider.orphans, {}
    foreign = []
    # A server may still be listed under the id that it had before a rebuild.
    rebuilt = {m.ref for m in provider.machines.values() if m.paid_since} if unknown else set()
    for key, sighting in unknown.items():
        if sighting.ref in rebuilt:
            continue
        if key in state.machines or key in provider.deleted or sighting.power is Power.DELETING:
            continue
        issued = state.ids.issued(key, "m")
        wait = 0.0 if issued else max(HALTED_FOR, 2 * provider.spec.horizon)
        if not (issued or sighting.final):
            foreign.append(key)
        elif began > seen_before.get(key, now) + wait:
            reason = Reason.ORPHAN() if issued else Reason.ABANDONED()
            orphan = Machine(
                key,
                "",
                name,
                MachineState.DELETING,
                since=now,
                reason=reason,
                created_at=now,
                ref=sighting.ref,
            )
            orphan.sent_at = orphan.confirmed_at = now
            orphan.observed = orphan.needs_refresh = True
            mutations.add_machine(state, orphan)
        else:
            provider.orphans[key] = seen_before.get(key, now)
    if foreign:
        more = f" and {len(foreign) - MAX_NAMED} more" if foreign[MAX_NAMED:] else ""
        names = ", ".join(sorted(foreign)[:MAX_NAMED]) + more
        message = Reason.FOREIGN_MACHINES(provider=name, names=names)
        backoff.report(state, ProblemKind.FOREIGN_MACHINES(name), message)
    elif state.problems:
        backoff.clear(state, ProblemKind.FOREIGN_MACHINES(name))


def runners(
    state: State, forge: ForgeState, unknown: Mapping[str, RunnerReport], began: float
) -> None:
    """Deregister the orphans among a list's runners, unless they are busy."""
    now = state.now
    seen_before, forge.orphans = forge.orphans, {}
    for key, report in unknown.items():
        if key in state.runners or report.presence is Presence.BUSY:
            continue
        if not state.ids.issued(key, "r"):
            continue
        if began > seen_before.get(key, now):
            orphan = Runner(
                key,
                forge.spec.name,
                "",
                RunnerState.FINISHED,
                since=now,
                reason=Reason.ORPHAN(),
                created_at=now,
            )
            orphan.ref, orphan.repo, orphan.cleanup = report.ref, report.repo, Cleanup.DEREGISTER
            mutations.add_runner(state, orphan)
        else:
            forge.orphans[key] = seen_before.get(key, now)
