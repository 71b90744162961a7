"""Absorbing what guests say. A guest can speak only of its own machine."""

from hostler.core import events as e
from hostler.core.accounting import mutations
from hostler.core.handlers import provider_events
from hostler.core.lifecycle import draining, runner_exits, runner_retirement, runners
from hostler.core.model import job_messages
from hostler.core.model.records import LeaseState, MachineState, RunnerState
from hostler.core.model.state import State
from hostler.errors import MachineNotFound, Refused

AWAITING_GUEST = (MachineState.CREATING, MachineState.BOOTING)


def enrolled(state: State, event: e.GuestEnrolled) -> None:
    machine = state.machines.get(event.machine)
    if machine is None or not machine.calls_home or machine.state is MachineState.DELETING:
        raise MachineNotFound(f"no machine {event.machine} is expected to call")
    if machine.key_digest not in ("", event.key_digest):
        raise Refused(f"the boot token of {machine.id} has already been used")
    machine.key_digest = event.key_digest
    state.save(machine)
    provider_events.land(state, machine)


def seen(state: State, event: e.GuestSeen) -> None:
    machine = state.machines.get(event.machine)
    if machine is None:
        return
    resuming = machine.state is MachineState.RESUMING
    if machine.state in draining.ASLEEP and not (resuming and machine.commanded):
        return
    for lease in () if machine.heard else state.tenants[machine.id].values():
        if (runner := state.runner_of.get(lease.id)) and runner.closed_early:
            runner_retirement.disturb(
                state, runner
            )  # its guest may only now get the order to start it
    machine.heard, machine.silent, machine.heard_at = True, False, state.now
    provider_events.land(state, machine)
    if resuming or machine.state in AWAITING_GUEST:
        machine.power = None
        runners.mark_ready(state, machine, "its guest has called")
    for lease in state.tenants[machine.id].values():
        if not lease.confirmed and lease.commanded:
            lease.answered = True
    mutations.touch_machine(state, machine)


def lost(state: State, event: e.GuestLost) -> None:
    machine = state.machines.get(event.machine)
    if machine is None or machine.state is MachineState.DELETING:
        return
    if machine.state in draining.ASLEEP:
        return
    if machine.heard or machine.ready_at is not None:
        if machine.heard:
            machine.unheard_since = state.now
        machine.heard, machine.silent = False, True
    machine.suspect = True
    mutations.touch_machine(state, machine)


def failed(state: State, event: e.GuestFailed) -> None:
    if machine := state.machines.get(event.machine):
        provider_events.land(state, machine)
        draining.fail(state, machine, f"it could not be made ready: {event.detail}")


def slot_cleared(state: State, event: e.SlotCleared) -> None:
    lease = state.leases.get(event.lease)
    if lease is not None and lease.machine == event.machine and lease.state is LeaseState.RELEASING:
        mutations.end_lease(state, lease, "its slot is clear", lease.outcome)


def runner_reported(state: State, event: e.RunnerReported) -> None:
    runner = state.runners.get(event.runner)
    if runner is None:
        _stray_reported(state, event)
    if runner is None or runner.machine != event.machine:
        return
    if runner.state is RunnerState.FINISHED or runner.state is RunnerState.REGISTERING:
        return
    if event.had_job:
        runner.delivered = True
        runners.mark_working(state, runner, "its guest reports a job")
    if event.exit_code is not None:
        runner_exits.exited(state, state.machines[runner.machine], runner, event.exit_code, event)
    elif runner.state is RunnerState.STARTING:
        mutations.move_runner(state, runner, RunnerState.LISTENING, "its guest has started it")


def console_read(state: State, event: e.ConsoleRead) -> None:
    """It comes after the machine has gone, and mostly before its job is failed."""
    for runner in state.runners.values():
        if runner.machine == event.machine and runner.cause == job_messages.LOST:
            died = job_messages.runner_died(event.exit_code)
            runner.cause = job_messages.SHORT_OF[event.shortage] if event.shortage else died
            state.save(runner)


def _stray_reported(state: State, event: e.RunnerReported) -> None:
    """A machine that was idle when a backup was taken may have been given a job since."""
    machine = state.machines.get(event.machine)
    if machine is None:
        return
    strays = tuple(name for name in machine.strays if name != event.runner)
    if event.exit_code is None:
        # Only a first report from a machine with no lease counts, or a job could buy time so.
        first = machine.created_at < state.started_at and not machine.heard
        idle = machine.state not in draining.LEAVING and not state.tenants[machine.id]
        if not (first and (idle or machine.strays)) or len(strays) >= machine.slots:
            return
        strays += (event.runner,)
        draining.drain(state, machine, "it has a runner that the state does not know")
    if strays != machine.strays:
        machine.strays = strays
        state.save(machine)
        mutations.touch_machine(state, machine)
