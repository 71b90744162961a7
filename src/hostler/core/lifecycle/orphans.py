"""Leaks: things that bear a name we issued, and that no record accounts for.

One sighting proves nothing, since lists lag. What we did not issue is never touched, but for a
machine that has halted for good and is still paid for, as after a lost state. It has no job, and
a hostler that knew it would have deleted it long before.
"""

from collections.abc import Mapping

from hostler.core.accounting import backoff, mutations
from hostler.core.model.records import Cleanup, Machine, MachineState, Runner, RunnerState
from hostler.core.model.state import ForgeState, ProviderState, State
from hostler.core.reports import Power, Presence, RunnerReport, Sighting

LEAKED = "a leak: it bears a name of ours, has no record, and was seen twice"
ABANDONED = "abandoned: it bears our name, has no record, has halted and is still paid for"
HALTED_FOR = 600.0  # at least; a new machine may read as halted just before it starts


def machines(
    state: State, provider: ProviderState, unknown: Mapping[str, Sighting], began: float
) -> None:
    name, now = provider.spec.name, state.now
    if provider.deleted:
        shown_since = began - provider.spec.horizon
        provider.deleted = {key: at for key, at in provider.deleted.items() if at >= shown_since}
    seen_before, provider.leaks = provider.leaks, {}
    strangers = 0
    for key, sighting in unknown.items():
        if key in state.machines or key in provider.deleted or sighting.power is Power.DELETING:
            continue
        issued = state.ids.issued(key, "m")
        wait = 0.0 if issued else max(HALTED_FOR, 2 * provider.spec.horizon)
        if not (issued or sighting.final):
            strangers += 1
        elif began > seen_before.get(key, now) + wait:
            reason = LEAKED if issued else ABANDONED
            leak = Machine(key, "", name, MachineState.DELETING, now, reason, now, ref=sighting.ref)
            leak.sent_at = leak.landed_at = now
            leak.sighted = leak.suspect = True
            mutations.add_machine(state, leak)
        else:
            provider.leaks[key] = seen_before.get(key, now)
    if strangers:
        backoff.report(
            state,
            f"strangers/{name}",
            f"provider {name} has machines with our name that this state did not make; they are "
            "left alone. If state was lost, remove by hand those that do not halt and go; if they "
            "are another hostler's, drain the pools of one, and then give it its own server.name",
        )
    elif state.problems:
        backoff.clear(state, f"strangers/{name}")


def runners(
    state: State, forge: ForgeState, unknown: Mapping[str, RunnerReport], began: float
) -> None:
    now = state.now
    seen_before, forge.leaks = forge.leaks, {}
    for key, report in unknown.items():
        if key in state.runners or report.presence is Presence.BUSY:
            continue
        if not state.ids.issued(key, "r"):
            continue
        if began > seen_before.get(key, now):
            leak = Runner(key, forge.spec.name, "", RunnerState.FINISHED, now, LEAKED, now)
            leak.ref, leak.repo, leak.cleanup = report.ref, report.repo, Cleanup.DEREGISTER
            mutations.add_runner(state, leak)
        else:
            forge.leaks[key] = seen_before.get(key, now)
