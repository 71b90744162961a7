"""How a machine leaves service: drained of its leases, or lost with them."""

from hostler.core import job_messages
from hostler.core.accounting import backoff, claims, indexes, mutations
from hostler.core.lifecycle import polling
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.reasons import NO_MESSAGE, Message, Reason
from hostler.core.model.records import (
    ASLEEP,
    LEAVING,
    Cleanup,
    Decision,
    Ending,
    Lease,
    LeaseState,
    Machine,
    Runner,
    RunnerState,
)
from hostler.core.model.state import State
from hostler.core.model.structures import Wake
from hostler.core.model.transitions import Trigger
from hostler.core.reports import JobState

PINNED_JOB_HOLD = 10.0


def drain(state: State, machine: Machine, reason: Message, warning: bool = False) -> None:
    """Give it no more leases. It is deleted when it has none. A warning marks it as failed."""
    if machine.state in LEAVING:
        return
    machine.failed = machine.failed or warning
    if machine.state in ASLEEP:
        evict(state, machine, reason)  # nothing runs there, and it will not be woken
    mutations.move_machine(state, machine, Trigger.DRAIN, reason, warning)


def fail(state: State, machine: Machine, reason: Message) -> None:
    """Drain a machine that let us down, and back off if it never did any work."""
    if machine.state in LEAVING:
        return
    if machine.ready_at is None or not machine.uses:
        kind = ProblemKind.BOOT if machine.ready_at is None else ProblemKind.LOST_BEFORE_USE
        message = Reason.MACHINES_FAIL(reason, pool=machine.pool, provider=machine.provider)
        key = kind(machine.pool, machine.provider)
        backoff.fail(state, key, message, machine.created_at, of=machine)
    drain(state, machine, reason, warning=True)


def forbid_keeping(state: State, machine: Machine) -> None:
    """It must really go, even if it has failed."""
    machine.kept_until = 0.0
    state.save(machine)
    mutations.touch_machine(state, machine)


def has_live_guest(machine: Machine) -> bool:
    """Whether a guest can be counted on to say what its runners do."""
    return machine.calls_home and not machine.silent


def evict(
    state: State,
    machine: Machine,
    reason: Message,
    cause: Message = NO_MESSAGE,
    *,
    died: bool = True,
) -> None:
    """End every lease's hold on a machine that is dead or must go now.

    `cause` is for its jobs' logs, where more is known than that the machine was lost.
    """
    cause = cause or (job_messages.RECLAIMED if machine.doomed else job_messages.LOST)
    machine.unknown_runners = ()
    for lease in list(state.leases_on[machine.id].values()):
        runner = state.runner_of.get(lease.id)
        if runner is not None:
            if not runner.stop_reason:
                runner.cause = cause
                _evict_runner(state, machine, runner, reason, died)
            elif died:  # as it was being stopped, so its job is not lost
                mutations.finish_runner(
                    state, runner, runner.stop_reason, Cleanup.VERIFY, warning=machine.failed
                )
        elif lease.state is LeaseState.RELEASING:
            mutations.end_lease(state, lease, reason, lease.outcome)
        elif not lease.confirmed:
            requeue(state, lease, reason)
        else:
            lease.ending, lease.reason = Ending.LOST, reason
            state.save(lease)
            indexes.index_lease(state, lease)
            state.decisions.append(
                Decision(state.now, "lease.lost", reason, lease.pool, machine.id, lease.id)
            )


def requeue(state: State, lease: Lease, reason: Message) -> None:
    """Send a lease that its caller was never given back to its place in line."""
    mutations.vacate(state, lease, used=False)
    lease.confirmed, lease.avoid = True, lease.machine
    mutations.move_lease(state, lease, Trigger.REQUEUE, reason)
    lease.machine = ""


def was_started(machine: Machine, runner: Runner) -> bool:
    """Whether the runner's credentials may have left us."""
    return runner.state is not RunnerState.REGISTERING and machine.sent_at is not None


def _evict_runner(
    state: State, machine: Machine, runner: Runner, reason: Message, died: bool
) -> None:
    if not was_started(machine, runner):
        mutations.finish_runner(state, runner, reason, Cleanup.DEREGISTER, used=False)
        return
    runner.lost = died
    if died and runner.state in indexes.CAN_TAKE_A_JOB and not runner.was_busy:
        key = ProblemKind.RUNNER_START(runner.forge, runner.pool)
        if machine.calls_home:
            message = Reason.MACHINES_DIE(reason, pool=runner.pool)
            backoff.fail(state, key, message, runner.created_at, of=runner)
        else:
            # Halting is also how a whole job, run between two reads, looks from here.
            runner.may_have_failed = True
            backoff.count_jobless(state, runner)
            if backoff.too_many_jobless(state, runner):
                message = Reason.MACHINES_END_EARLY(reason, pool=runner.pool)
                backoff.fail(state, key, message, runner.created_at, of=runner)
            claims.claim(state, runner)
            hold_pinned(state, runner)
            polling.read_soon(state, state.forges[runner.forge])
    mutations.finish_runner(state, runner, reason, Cleanup.VERIFY)


def hold_pinned(state: State, runner: Runner) -> None:
    """Until a read says whether it ran, the runner's one job must not be pinned to another."""
    job = state.jobs.get(runner.pin)
    if job is not None and job.state is JobState.QUEUED:
        job.held_until = state.now + PINNED_JOB_HOLD
        state.timers.set((Wake.JOB, job.id), job.held_until)
        state.save(job)
        polling.read_soon(state, state.forges[runner.forge])
