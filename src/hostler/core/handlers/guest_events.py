"""Handle what guests report. A guest can speak only of its own machine."""

from hostler.core import events as e
from hostler.core import job_messages
from hostler.core.accounting import mutations
from hostler.core.handlers import provider_events
from hostler.core.lifecycle import draining, oom_kills, runner_exits, runner_retirement, runners
from hostler.core.model.reasons import Reason
from hostler.core.model.records import ASLEEP, LEAVING, LeaseState, MachineState, RunnerState
from hostler.core.model.state import State
from hostler.core.model.transitions import Trigger
from hostler.errors import MachineNotFound, Refused

AWAITING_GUEST = (MachineState.CREATING, MachineState.BOOTING)


def enrolled(state: State, event: e.GuestEnrolled) -> None:
    """Accept a guest's key once. Jobs can read the boot token, so a second use is refused."""
    machine = state.machines.get(event.machine)
    if machine is None or not machine.calls_home or machine.state is MachineState.DELETING:
        raise MachineNotFound(f"no machine {event.machine} is expected to call")
    if machine.key_digest not in ("", event.key_digest):
        raise Refused(f"the boot token of {machine.id} has already been used")
    machine.key_digest = event.key_digest
    state.save(machine)
    provider_events.confirm_created(state, machine)


def seen(state: State, event: e.GuestSeen) -> None:
    """Note that a guest is connected. A machine that was booting or resuming is now ready."""
    machine = state.machines.get(event.machine)
    if machine is None:
        return
    resuming = machine.state is MachineState.RESUMING
    if machine.state in ASLEEP and not (resuming and machine.resume_accepted):
        return
    for lease in () if machine.connected else state.leases_on[machine.id].values():
        if (runner := state.runner_of.get(lease.id)) and runner.cordoned_early:
            runner_retirement.break_window(
                state, runner
            )  # its guest may only now get the order to start it
    machine.connected, machine.silent, machine.connected_at = True, False, state.now
    provider_events.confirm_created(state, machine)
    if resuming or machine.state in AWAITING_GUEST:
        machine.power = None
        runners.mark_ready(state, machine, Reason.GUEST_CONNECTED())
    for lease in state.leases_on[machine.id].values():
        if not lease.confirmed and lease.command_sent:
            lease.answered = True
    mutations.touch_machine(state, machine)


def lost(state: State, event: e.GuestLost) -> None:
    """Note that a guest is out of touch, so that its machine gets no lease and is read by id."""
    machine = state.machines.get(event.machine)
    if machine is None or machine.state is MachineState.DELETING:
        return
    if machine.state in ASLEEP:
        return
    if machine.connected or machine.ready_at is not None:
        if machine.connected:
            machine.disconnected_since = state.now
        machine.connected, machine.silent = False, True
    machine.needs_refresh = True
    mutations.touch_machine(state, machine)


def failed(state: State, event: e.GuestFailed) -> None:
    """Give up a machine whose bootstrap has failed."""
    if machine := state.machines.get(event.machine):
        provider_events.confirm_created(state, machine)
        draining.fail(state, machine, Reason.BOOTSTRAP_FAILED(event.detail))


def slot_cleared(state: State, event: e.SlotCleared) -> None:
    lease = state.leases.get(event.lease)
    if lease is not None and lease.machine == event.machine and lease.state is LeaseState.RELEASING:
        mutations.end_lease(state, lease, Reason.SLOT_CLEARED(), lease.outcome)


def runner_reported(state: State, event: e.RunnerReported) -> None:
    """Apply a guest's report that a runner has started, has a job, or has exited."""
    runner = state.runners.get(event.runner)
    if runner is None:
        _unknown_runner_reported(state, event)
    if runner is None or runner.machine != event.machine:
        return
    if runner.state is RunnerState.FINISHED or runner.state is RunnerState.REGISTERING:
        return
    if event.had_job:
        runner.delivered = True
        runners.mark_working(state, runner, Reason.JOB_SEEN_BY_GUEST())
    if event.exit_code is not None:
        runner_exits.exited(state, state.machines[runner.machine], runner, event.exit_code, event)
    elif runner.state is RunnerState.STARTING:
        mutations.move_runner(state, runner, Trigger.CAME_ONLINE, Reason.STARTED_BY_GUEST())


def console_read(state: State, event: e.ConsoleRead) -> None:
    """Record what a machine's console shows: what its job used, and why the job was lost.

    This comes after the machine has gone, and mostly before the job is failed at its forge.
    """
    machine = state.machines.get(event.machine)
    live = (runner for runner in state.runners.values() if runner.machine == event.machine)
    runner = (machine and machine.only_runner) or next(live, None)
    if runner is None:
        return
    if event.exit_code and runner.cause.code is Reason.LOG_MACHINE_LOST:
        died = job_messages.runner_died(event.exit_code)
        runner.cause = job_messages.SHORT_OF[event.shortage] if event.shortage else died
    runner.usage = event.usage or runner.usage
    state.save(runner)
    if oom_kills.shown_by(event.shortage, event.usage):
        oom_kills.record(state, runner)


def _unknown_runner_reported(state: State, event: e.RunnerReported) -> None:
    """Keep a machine that runs a runner of which the state knows nothing.

    After a restore from a backup, a machine that seems idle may have been given a job since.
    """
    machine = state.machines.get(event.machine)
    if machine is None:
        return
    unknown = tuple(name for name in machine.unknown_runners if name != event.runner)
    if event.exit_code is None:
        # Only a first report from a machine with no lease counts, or a job could buy time so.
        first = machine.created_at < state.started_at and not machine.connected
        idle = machine.state not in LEAVING and not state.leases_on[machine.id]
        if not (first and (idle or machine.unknown_runners)) or len(unknown) >= machine.slots:
            return
        unknown += (event.runner,)
        draining.drain(state, machine, Reason.UNKNOWN_RUNNER())
    if unknown != machine.unknown_runners:
        machine.unknown_runners = unknown
        state.save(machine)
        mutations.touch_machine(state, machine)
