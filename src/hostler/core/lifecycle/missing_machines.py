"""Decide when a machine that its provider does not show is really gone.

Reads lag, and a provider that is down may answer as if it had nothing. So a denial counts only once
the machine should be readable. It never counts against a guest that is still connected, nor, for a
while, against a runner that the forge still has.
"""

from hostler.core import job_messages
from hostler.core.accounting import backoff, mutations
from hostler.core.accounting.indexes import CAN_TAKE_A_JOB
from hostler.core.lifecycle import draining, oom_kills
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.reasons import NO_MESSAGE, Message, Reason
from hostler.core.model.records import (
    ASLEEP,
    NEVER,
    Cleanup,
    Machine,
    MachineState,
    Runner,
    RunnerState,
)
from hostler.core.model.state import ProviderState, State
from hostler.core.model.transitions import Trigger
from hostler.core.reports import UNREGISTERED

MIN_DENIAL = 120.0  # a forge goes on showing a dead runner, so its word counts for so long
MIN_READ_GAP = 3.0


def denied(state: State, machine: Machine, began: float) -> None:
    """Handle a read by id, which began at `began`, that has not found the machine."""
    horizon = state.providers[machine.provider].spec.horizon
    if machine.confirmed_at is None:
        if began >= machine.uncertain_since + horizon:
            gone(state, machine, Reason.NEVER_CREATED())
        else:
            machine.uncertain = True
            mutations.touch_machine(state, machine)
    elif began >= readable_at(state, machine) or (
        machine.delete_accepted_at is not None and machine.observed
    ):
        deleting = machine.state is MachineState.DELETING
        untried = machine.delete_accepted_at is None and not machine.call_failures
        if deleting and machine.connected and untried:
            return  # its guest was in touch, so the delete is still sent
        # What spoke for the machine when the read began, such as its guest, may be gone by now.
        if began < machine.since or machine.state is MachineState.SUSPENDING:
            machine.needs_refresh = True
        elif deleting or not _is_disputed(state, machine, began):
            if machine.calls_home:
                draining.fail(state, machine, Reason.VANISHED())
            gone(state, machine, Reason.NOT_AT_PROVIDER())
    elif machine.state is not MachineState.DELETING or machine.delete_accepted_at is not None:
        machine.needs_refresh = True
        ask_again(state, machine)


def _is_disputed(state: State, machine: Machine, began: float) -> bool:
    """Whether better evidence says that the machine exists. If so, schedule the next read."""
    if began < machine.observed_at:
        return True
    runners = [r for r in _runners(state, machine) if draining.was_started(machine, r)]
    if machine.denied_at is None:
        machine.denied_at = state.now
        mutations.touch_machine(state, machine)
        for runner in runners:
            runner.needs_refresh = True
    booted = machine.connected or machine.ready_at is not None
    awake = booted and machine.state not in ASLEEP
    if awake and draining.has_live_guest(machine):
        if machine.connected and state.now > machine.denied_at:
            _report(state, machine.provider)
        machine.ping_due = machine.connected  # if it does not answer, the machine is read again
        return True
    spec = state.providers[machine.provider].spec
    disproved = machine.connected_at >= machine.denied_at  # so this provider's word counts little
    lasted = began - max(machine.denied_at, machine.disconnected_since if disproved else NEVER)
    enrolled = bool(machine.key_digest) and machine.ready_at is None
    preparing = enrolled and machine.state is MachineState.BOOTING
    has_evidence = preparing or any(_may_run(r, began, machine.denied_at) for r in runners)
    kept = enrolled and not preparing  # its guest may not have called since a restart
    uncertain = disproved or kept or (has_evidence and spec.reads_lag and not machine.doomed)
    if (uncertain and lasted < max(MIN_DENIAL, spec.horizon)) or (
        awake and began < machine.disconnected_since
    ):
        machine.needs_refresh = True
        machine.next_call_at = state.now + max(MIN_READ_GAP, lasted / 4)
        return True
    return False


def _runners(state: State, machine: Machine) -> list[Runner]:
    leases = state.leases_on[machine.id].values()
    return [state.runner_of[lease.id] for lease in leases if lease.forge]


def _may_run(runner: Runner, began: float, denied_at: float) -> bool:
    """Whether the runner may have been running when the read began, for all its forge has shown."""
    if runner.spent_at is not None:
        return began < runner.spent_at
    if runner.state is RunnerState.WORKING or runner.presence_at < denied_at:
        return True
    return runner.presence not in UNREGISTERED and runner.state is not RunnerState.STARTING


def _report(state: State, provider: str) -> None:
    message = Reason.MACHINES_DENIED(provider=provider)
    backoff.report(state, ProblemKind.MACHINES_DENIED(provider), message)


def observed(state: State, machine: Machine, began: float) -> None:
    """Note that a read has shown the machine, which ends any earlier denial."""
    machine.observed_at = max(machine.observed_at, began)
    if machine.denied_at is not None and began >= machine.denied_at:
        machine.denied_at = None
        mutations.touch_machine(state, machine)


def review(state: State, provider: ProviderState) -> None:
    """End the provider's problem once a list leaves none of its machines denied."""
    key = ProblemKind.MACHINES_DENIED(provider.spec.name)
    if key in state.problems and all(m.denied_at is None for m in provider.machines.values()):
        backoff.clear(state, key)


def readable_at(state: State, machine: Machine) -> float:
    """Return the time until which the provider may deny a new machine, since its reads lag."""
    spec = state.providers[machine.provider].spec
    if machine.confirmed_at is not None and not spec.reads_lag:
        return machine.confirmed_at
    return state.deadline(machine.confirmed_at or machine.created_at, spec.horizon)


def ask_again(state: State, machine: Machine) -> None:
    """Schedule the next call about a machine that may not be readable yet."""
    horizon = state.providers[machine.provider].spec.horizon
    machine.next_call_at = min(readable_at(state, machine), state.now + horizon / 4)


def evict(state: State, machine: Machine, reason: Message, cause: Message = NO_MESSAGE) -> None:
    """End the leases on a machine that is gone or has stopped.

    A machine with no guest halts by itself some time after `max_age`, which is no failure.
    """
    max_age = state.pool_of(machine).spec.max_age
    if not machine.calls_home and state.now >= machine.created_at + max_age:
        for lease in list(state.leases_on[machine.id].values()):
            runner = state.runner_of.get(lease.id)
            if runner and runner.state in CAN_TAKE_A_JOB and not runner.was_busy:
                runner.lost, runner.cause = (
                    True,
                    cause or job_messages.LOST,
                )  # if it had a job after all
                if cause.code is Reason.LOG_OUT_OF_MEMORY:
                    oom_kills.record(state, runner)
                mutations.finish_runner(
                    state, runner, Reason.HALTED_PAST_MAX_AGE(reason=reason), Cleanup.VERIFY
                )
    draining.evict(state, machine, reason, cause)


def gone(state: State, machine: Machine, reason: Message) -> None:
    """Drop a machine that no longer exists."""
    evict(state, machine, reason)
    if machine.confirmed_at is not None:
        state.providers[machine.provider].deleted[machine.id] = state.now
    backoff.clear(state, ProblemKind.DELETE(machine.id))
    mutations.move_machine(state, machine, Trigger.CONFIRMED_GONE, reason)
