"""Which code takes in each event. Absorbing changes beliefs; only planning asks for calls."""

from collections.abc import Callable
from typing import Any

from hostler.core import actions as a
from hostler.core import (
    callers,
    demand,
    guest_news,
    operators,
    polls,
    provider_news,
    restore,
    runner_news,
)
from hostler.core import events as e
from hostler.core.model import Cleanup
from hostler.core.state import State


def _failed(state: State, event: e.Failed) -> None:
    action, fault = event.action, event.fault
    if isinstance(action, a.MachineCall):
        provider_news.call_failed(state, action, fault)
    elif isinstance(action, a.RunnerCall):
        runner_news.call_failed(state, action, fault)
    elif isinstance(action, a.ProviderCall):
        if provider := state.providers.get(action.provider):
            provider_news.list_failed(state, provider)
            what = f"provider {action.provider} cannot list machines"
            interval = provider.spec.list_interval
            polls.failed(
                state, provider.listing, "machines", action.provider, interval, fault, what
            )
    elif forge := state.forges.get(action.forge):
        if isinstance(action, a.ReadDemand):
            demand.read_failed(state, forge, fault)
        else:
            # While its jobs cannot be read either, that one problem says it all.
            quiet = f"read/{action.forge}" in state.problems or forge.reading.in_flight
            what = "" if quiet else f"forge {action.forge} cannot list runners"
            interval = forge.spec.sweep_interval
            polls.failed(state, forge.listing, "runners", action.forge, interval, fault, what)


def _reconfigured(state: State, event: e.Reconfigured) -> None:
    restore.configure(state, event.spec)


def _clock_stepped(state: State, event: e.ClockStepped) -> None:
    state.wall_offset = event.offset
    state.due_pools.update(dict.fromkeys(state.pools.values()))


def _interrupted(state: State, _: e.Interrupted) -> None:
    state.interrupted_at = state.now


def _shutting_down(state: State, _: e.ShuttingDown) -> None:
    state.stopping = True
    awaiting = (runner for runner in state.runners.values() if runner.cleanup is Cleanup.AWAIT_END)
    state.due_runners.update(dict.fromkeys(awaiting))
    state.due_pools.update(dict.fromkeys(state.pools.values()))
    state.due_machines.update(dict.fromkeys(state.machines.values()))


HANDLERS: dict[type[e.Event], Callable[[State, Any], None]] = {
    e.Failed: _failed,
    e.JobsHinted: demand.hinted,
    e.DemandCounted: demand.counted,
    e.JobsRead: demand.read_ahead,
    e.DemandRead: demand.read,
    e.RunnersListed: runner_news.listed,
    e.RunnerRegistered: runner_news.answered,
    e.RunnerRead: runner_news.answered,
    e.DoorAnswered: runner_news.answered,
    e.RunnerDeregistered: runner_news.answered,
    e.LossHandled: runner_news.answered,
    e.MachinesListed: provider_news.listed,
    e.MachineChanged: provider_news.changed,
    e.MachineCreated: provider_news.created,
    e.MachineRead: provider_news.read,
    e.DeleteAccepted: provider_news.delete_accepted,
    e.MachineSuspended: provider_news.suspended,
    e.MachineResumed: provider_news.resumed,
    e.GuestEnrolled: guest_news.enrolled,
    e.GuestSeen: guest_news.seen,
    e.GuestLost: guest_news.lost,
    e.GuestFailed: guest_news.failed,
    e.RunnerReported: guest_news.runner_reported,
    e.ConsoleRead: guest_news.console_read,
    e.SlotCleared: guest_news.slot_cleared,
    e.Reserve: callers.reserve,
    e.Unreserve: callers.unreserve,
    e.Acquire: callers.acquire,
    e.Replace: callers.replace,
    e.Release: callers.release,
    e.Renew: callers.renew,
    e.Suspend: callers.suspend,
    e.Resume: callers.resume,
    e.HealthReported: callers.health_reported,
    e.RemoveMachine: operators.remove_machine,
    e.SetPoolMode: operators.set_pool_mode,
    e.Noted: operators.noted,
    e.Reconfigured: _reconfigured,
    e.ClockStepped: _clock_stepped,
    e.Interrupted: _interrupted,
    e.ShuttingDown: _shutting_down,
}
