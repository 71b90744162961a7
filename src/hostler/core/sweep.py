"""Leaks: things that bear a name we issued, and that no record accounts for.

One sighting proves nothing, since lists lag. What we did not issue is never touched.
"""

from collections.abc import Mapping

from hostler.core import backoff, moves
from hostler.core.model import Cleanup, Machine, MachineState, Runner, RunnerState
from hostler.core.reports import Power, Presence, RunnerReport, Sighting
from hostler.core.state import ForgeState, ProviderState, State

LEAKED = "a leak: it bears a name of ours, has no record, and was seen twice"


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
        if not state.ids.issued(key, "m"):
            strangers += 1
        elif began > seen_before.get(key, now):
            leak = Machine(key, "", name, MachineState.DELETING, now, LEAKED, now, ref=sighting.ref)
            leak.sent_at = leak.landed_at = now
            leak.sighted = leak.suspect = True
            moves.add_machine(state, leak)
        else:
            provider.leaks[key] = seen_before.get(key, now)
    if strangers:
        backoff.report(
            state,
            f"strangers/{name}",
            f"provider {name} has machines with our name that this state did not make; they are "
            "left alone. If state was lost, remove them by hand; if they are another hostler's, "
            "give each its own server.name",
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
            leak.ref, leak.cleanup = report.ref, Cleanup.DEREGISTER
            moves.add_runner(state, leak)
        else:
            forge.leaks[key] = seen_before.get(key, now)
