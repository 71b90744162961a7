"""Route each event to its handler in `handlers/`.

A handler updates what the core believes, and marks what must be looked at again. Calls to forges
and providers are asked for only when the core plans.
"""

from collections.abc import Callable
from typing import Any

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.handlers import (
    forge_jobs,
    forge_runners,
    guest_events,
    lease_api,
    operator_commands,
    provider_events,
    startup,
)
from hostler.core.lifecycle import poll_pace, polling
from hostler.core.model.reasons import Reason
from hostler.core.model.records import Cleanup
from hostler.core.model.state import State


def _failed(state: State, event: e.Failed) -> None:
    """Pass a failed call to the handler of the machine, runner or poll that it was for."""
    action, fault = event.action, event.fault
    if isinstance(action, a.ForgeCall) and (forge := state.forges.get(action.forge)):
        poll_pace.note_fault(state, forge, fault)
    if isinstance(action, a.MachineCall):
        provider_events.call_failed(state, action, fault)
    elif isinstance(action, a.RunnerCall):
        forge_runners.call_failed(state, action, fault)
    elif isinstance(action, a.ProviderCall):
        if provider := state.providers.get(action.provider):
            provider_events.list_failed(state, provider)
            what = Reason.CANNOT_LIST_MACHINES(provider=action.provider)
            interval = provider.spec.list_interval
            polling.failed(state, provider.listing, interval, fault, what)
    elif forge := state.forges.get(action.forge):
        if isinstance(action, a.ReadDemand):
            forge_jobs.read_failed(state, forge, fault)
        else:
            # While its jobs cannot be read either, that one problem says it all.
            quiet = forge.reading.problem in state.problems or forge.reading.in_flight
            problem = None if quiet else Reason.CANNOT_LIST_RUNNERS(forge=action.forge)
            interval = forge.spec.sweep_interval
            polling.failed(state, forge.listing, interval, fault, problem)


def _reconfigured(state: State, event: e.Reconfigured) -> None:
    startup.configure(state, event.spec)


def _clock_stepped(state: State, event: e.ClockStepped) -> None:
    state.wall_offset = event.offset
    state.replan_each(state.pools.values())


def _interrupted(state: State, _: e.Interrupted) -> None:
    state.interrupted_at = state.now


def _shutting_down(state: State, _: e.ShuttingDown) -> None:
    """Start nothing more, and review everything that behaves differently at a shutdown."""
    state.stopping = True
    state.keep("stopped_at", state.now)  # the last commit's time is when its downtime begins
    awaiting = (runner for runner in state.runners.values() if runner.cleanup is Cleanup.AWAIT_END)
    state.due_runners.update(dict.fromkeys(awaiting))
    state.replan_each(state.pools.values())
    state.due_machines.update(dict.fromkeys(state.machines.values()))


HANDLERS: dict[type[e.Event], Callable[[State, Any], None]] = {
    e.Failed: _failed,
    e.JobsHinted: forge_jobs.notified,
    e.DemandCounted: forge_jobs.counted,
    e.JobsRead: forge_jobs.read_ahead,
    e.DemandRead: forge_jobs.read,
    e.RunnersListed: forge_runners.listed,
    e.RunnerRegistered: forge_runners.answered,
    e.RunnerRead: forge_runners.answered,
    e.CordonAnswered: forge_runners.answered,
    e.RunnerDeregistered: forge_runners.answered,
    e.LossHandled: forge_runners.answered,
    e.MachinesListed: provider_events.listed,
    e.MachineChanged: provider_events.changed,
    e.MachineCreated: provider_events.created,
    e.MachineRead: provider_events.read,
    e.DeleteAccepted: provider_events.delete_accepted,
    e.MachineSuspended: provider_events.suspended,
    e.MachineResumed: provider_events.resumed,
    e.GuestEnrolled: guest_events.enrolled,
    e.GuestSeen: guest_events.seen,
    e.GuestLost: guest_events.lost,
    e.GuestFailed: guest_events.failed,
    e.RunnerReported: guest_events.runner_reported,
    e.ConsoleRead: guest_events.console_read,
    e.SlotCleared: guest_events.slot_cleared,
    e.Reserve: lease_api.reserve,
    e.Unreserve: lease_api.unreserve,
    e.Acquire: lease_api.acquire,
    e.Replace: lease_api.replace,
    e.Release: lease_api.release,
    e.Renew: lease_api.renew,
    e.Suspend: lease_api.suspend,
    e.Resume: lease_api.resume,
    e.HealthReported: lease_api.health_reported,
    e.RemoveMachine: operator_commands.remove_machine,
    e.SetPoolMode: operator_commands.set_pool_mode,
    e.Noted: operator_commands.noted,
    e.Reconfigured: _reconfigured,
    e.ClockStepped: _clock_stepped,
    e.Interrupted: _interrupted,
    e.ShuttingDown: _shutting_down,
}
