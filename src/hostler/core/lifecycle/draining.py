"""Take a machine out of service: drain it of its leases, or evict them if it is dead."""

from hostler.core import job_messages
from hostler.core.accounting import backoff, claims, indexes, mutations
from hostler.core.lifecycle import oom_kills, polling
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
    """Give a machine no more leases, so that it is deleted once it has none.

    A warning also marks it as failed.
    """
    if machine.state in LEAVING:
        return
    machine.failed = machine.failed or warning
    if machine.state in ASLEEP:
        evict(state, machine, reason)  # nothing runs there, and it will not be woken
    mutations.move_machine(state, machine, Trigger.DRAIN, reason, warning)


def fail(state: State, machine: Machine, reason: Message) -> None:
    """Drain a machine that has failed, and back off from its provider if it never did any work."""
    if machine.state in LEAVING:
        return
    if machine.ready_at is None or not machine.uses:
        kind = ProblemKind.BOOT if machine.ready_at is None else ProblemKind.LOST_BEFORE_USE
        message = Reason.MACHINES_FAIL(reason, pool=machine.subpool, provider=machine.provider)
        key = kind(machine.subpool, machine.provider)
        backoff.fail(state, key, message, machine.created_at, of=machine)
    drain(state, machine, reason, warning=True)


def forbid_keeping(state: State, machine: Machine) -> None:
    """Make sure that a machine is deleted even if it has failed and `keep_failed` is set."""
    machine.kept_until = 0.0
    state.save(machine)
    mutations.touch_machine(state, machine)


def has_live_guest(machine: Machine) -> bool:
    """Whether a guest is in touch that can say what the machine's runners do."""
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
            if cause.code is Reason.LOG_OUT_OF_MEMORY:
                oom_kills.record(state, runner)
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
    """Send a lease back to its position in the queue, before its caller was given the slot."""
    mutations.vacate(state, lease, used=False)
    lease.confirmed, lease.avoid = True, lease.machine
    mutations.move_lease(state, lease, Trigger.REQUEUE, reason)
    lease.machine = ""


def was_started(machine: Machine, runner: Runner) -> bool:
    """Whether the runner's credentials may have left hostler, so that it could have a job."""
    return runner.state is not RunnerState.REGISTERING and machine.sent_at is not None


def _evict_runner(
    state: State, machine: Machine, runner: Runner, reason: Message, died: bool
) -> None:
    """Finish a runner whose machine is gone, and back off if runners keep dying so."""
    if not was_started(machine, runner):
        mutations.finish_runner(state, runner, reason, Cleanup.DEREGISTER, used=False)
        return
    runner.lost = died
    if died and runner.state in indexes.CAN_TAKE_A_JOB and not runner.was_busy:
        key = ProblemKind.RUNNER_START(runner.forge, runner.subpool)
        if machine.calls_home:
            message = Reason.MACHINES_DIE(reason, pool=runner.subpool)
            backoff.fail(state, key, message, runner.created_at, of=runner)
        else:
            # Halting is also how a whole job, run between two reads, looks from here.
            runner.may_have_failed = True
            backoff.count_jobless(state, runner)
            if backoff.too_many_jobless(state, runner):
                message = Reason.MACHINES_END_EARLY(reason, pool=runner.subpool)
                backoff.fail(state, key, message, runner.created_at, of=runner)
            claims.claim(state, runner)
            hold_pinned(state, runner)
            polling.read_soon(state, state.forges[runner.forge])
    mutations.finish_runner(state, runner, reason, Cleanup.VERIFY)


def hold_pinned(state: State, runner: Runner) -> None:
    """Keep a runner's pinned job from getting another runner until a poll says whether it ran."""
    job = state.jobs.get(runner.pin)
    if job is not None and job.state is JobState.QUEUED:
        job.held_until = state.now + PINNED_JOB_HOLD
        state.timers.set((Wake.JOB, job.id), job.held_until)
        state.save(job)
        polling.read_soon(state, state.forges[runner.forge])
