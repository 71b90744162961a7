"""The next move of a runner, from its registration to the end of its job.

A runner that gets no job goes through `runner_retirement.py`.
"""

from math import inf

from hostler.core import job_messages
from hostler.core.accounting import backoff, claims, indexes, mutations
from hostler.core.actions import CordonRunner, RegisterRunner, StartRunner, StopRunner
from hostler.core.lifecycle import (
    draining,
    job_states,
    job_stops,
    runner_cleanup,
    runner_retirement,
    undelivered_jobs,
)
from hostler.core.lifecycle.runner_calls import before, call, may_call, read_every
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.reasons import Message, Reason
from hostler.core.model.records import (
    Category,
    Cleanup,
    Machine,
    MachineState,
    Retirement,
    Runner,
    RunnerState,
)
from hostler.core.model.state import State
from hostler.core.model.transitions import Trigger
from hostler.core.reports import UNREGISTERED, JobState, Presence
from hostler.core.spec import MAX_OWN_TIMEOUT, ForgeSpec
from hostler.core.warm.forecast import learning

MAX_CORDON_ATTEMPTS = 5  # each failure delays the reads of that runner too


def review(state: State, runner: Runner) -> None:
    """Give a runner its next move."""
    stage = runner.state
    if stage is RunnerState.FINISHED:
        runner_cleanup.review(state, runner)
        return
    machine = state.machines[runner.machine]
    if runner.stop_reason:
        job_stops.review(state, machine, runner)
    elif runner.working_at is not None and _past_time_limit(state, runner, runner.working_at):
        limit = _time_limit(state, runner)
        reason = Reason.JOB_TIME_LIMIT(limit=limit)
        machine.failed = True
        if not job_stops.begin(state, machine, runner, reason, job_messages.time_limit(limit)):
            runner_retirement.abandon(state, machine, runner, reason)
    elif stage is RunnerState.WORKING:
        _working(state, machine, runner)
    elif stage is RunnerState.RETIRING:
        runner_retirement.retiring(state, machine, runner)
    elif not draining.was_started(machine, runner):
        _unstarted(state, machine, runner)
    elif unfit := runner_retirement.cannot_serve(state, machine, runner):
        if runner.presence in UNREGISTERED:
            draining.hold_pinned(state, runner)
        mutations.move_runner(state, runner, Trigger.RETIRE, unfit)
    elif stage is RunnerState.STARTING:
        _starting(state, machine, runner)
    else:
        runner_retirement.listening(state, machine, runner)


def mark_ready(state: State, machine: Machine, reason: Message) -> None:
    """Move a machine to ready, and end its pool's boot backoff on that provider."""
    learning.machine_ready(state, machine)
    if machine.ready_at is None:
        machine.ready_at = state.now
    machine.idle_since = state.now
    mutations.move_machine(state, machine, Trigger.CAME_ONLINE, reason)
    state.replan(state.pool_of(machine))
    if state.problems:
        backoff.clear(state, ProblemKind.BOOT(machine.subpool, machine.provider))


def mark_online(state: State, runner: Runner) -> None:
    """Note that the forge has heard from a runner. With no guest, that shows the boot is over."""
    machine, pool = state.machines[runner.machine], state.pool_of(runner)
    if pool.fallbacks:
        state.replan(pool)
    if machine.calls_home:
        return
    if machine.confirmed_at is None:
        backoff.create_confirmed(state, machine)
        machine.confirmed_at, machine.uncertain = state.now, False
        state.save(machine)
        mutations.touch_machine(state, machine)
    if machine.state is MachineState.CREATING or machine.state is MachineState.BOOTING:
        mark_ready(state, machine, Reason.RUNNER_CAME_ONLINE())


def mark_working(state: State, runner: Runner, reason: Message) -> None:
    """Note that a runner has a job, whichever of its guest and its forge says so first."""
    if runner.state is RunnerState.WORKING or runner.state is RunnerState.FINISHED:
        return
    if not draining.was_started(state.machines[runner.machine], runner):
        return
    if not runner.was_busy and not runner.pin:
        claims.claim(state, runner)
    runner.job = runner.job or runner.pin
    runner.working_at, runner.uncounted = state.now, 0.0
    runner.stop_sent_at = runner.spare_since = None
    pinned = state.jobs.get(runner.pin)
    if pinned is not None and pinned.state is JobState.QUEUED:
        pinned.runner, pinned.seen_at = runner.id, state.now
        job_states.move(state, state.forges[runner.forge], pinned, JobState.RUNNING)
    elif pinned is not None and not pinned.runner and pinned.handle == runner.handle:
        pinned.runner = runner.id  # so that the job's end, as by a cancel, leads back to it
        state.save(pinned)
        indexes.index_job(state, pinned)
    mutations.move_runner(state, runner, Trigger.GOT_JOB, reason)
    mark_online(state, runner)
    state.forges[runner.forge].jobless.pop(runner.subpool, None)
    if state.problems:
        backoff.clear(state, ProblemKind.RUNNER_START(runner.forge, runner.subpool))


def _past_time_limit(state: State, runner: Runner, since: float) -> bool:
    return not before(state, runner, since + runner.uncounted + _time_limit(state, runner))


def _time_limit(state: State, runner: Runner) -> float:
    """Return how long the runner's job may run.

    With no limit in the config, the forge ends a job at the time-out that the job asked for. It
    will never end one that it shows no sign of, so such a job keeps the default limit.
    """
    if not runner.own_timeout:
        return runner.max_job_time
    job = state.jobs.get(runner.job)
    shown = job is not None and job.disputed_at is None and job.runner in ("", runner.id)
    return (
        runner.max_job_time if runner.presence is Presence.GONE and not shown else MAX_OWN_TIMEOUT
    )


def _unstarted(state: State, machine: Machine, runner: Runner) -> None:
    """Register a runner, or simply drop it if it is not needed, as it cannot have a job yet."""
    if runner.calling:
        return
    reason = runner_retirement.cannot_serve(state, machine, runner)
    if reason is None and state.stopping:
        reason = Reason.STOPPED_BEFORE_START()
    if runner.category is Category.SPARE:
        reason = Reason.SURPLUS()
    if reason:
        left = Cleanup.DEREGISTER if runner.ref else Cleanup.DONE
        mutations.finish_runner(state, runner, reason, left, used=False)
    elif runner.state is RunnerState.STARTING:
        state.review_machine(machine)
    elif runner.ref:
        mutations.move_runner(state, runner, Trigger.REGISTERED, Reason.REGISTERED())
    else:
        call(state, runner, RegisterRunner(runner.reason, runner.forge, runner.as_ref()))


def _starting(state: State, machine: Machine, runner: Runner) -> None:
    """Have the guest start a runner or, with no guest, wait for the forge to show it online."""
    if machine.calls_home:
        if not runner.command_sent:
            runner.command_sent = True
            slot = state.leases[runner.lease].slot
            state.act(StartRunner("registered", machine.id, slot, runner.forge, runner.as_ref()))
        if not before(state, runner, state.deadline(runner.since, runner_retirement.START_TIMEOUT)):
            draining.drain(state, machine, Reason.RUNNER_NOT_STARTED(), warning=True)
        return
    timeout = state.pool_of(runner).spec.boot_timeout
    deadline = state.deadline(max(runner.since, machine.unplaced_at), timeout)
    if runner.read_at >= deadline:
        reason = Reason.RUNNER_BOOT_TIMEOUT(timeout=timeout)
        message = Reason.MACHINES_FAIL(reason, pool=machine.subpool, provider=machine.provider)
        key = ProblemKind.BOOT(machine.subpool, machine.provider)
        backoff.fail(state, key, message, machine.created_at, of=machine)
        draining.drain(state, machine, reason, warning=True)
    else:
        read_every(state, runner, min(deadline, _next_online_read(state, runner)), "is it online?")


def _next_online_read(state: State, runner: Runner) -> float:
    """Return when to ask whether a runner with no guest is online.

    It may never get the job that would show that, and its grace starts only once it is online.
    """
    last = max(runner.spare_since or runner.since, runner.read_at)
    window = state.pool_of(runner).spec.idle_confirmation
    gap = max(1.0, window / 4, (last - runner.since) / 4)
    # Beyond that, the list of runners tells us as soon, for one request.
    return last + gap if gap < state.forges[runner.forge].spec.sweep_interval else inf


def _working(state: State, machine: Machine, runner: Runner) -> None:
    """Watch a runner that has a job, and stop it if it runs on after the forge has
    ended that job.
    """
    forge = state.forges[runner.forge].spec
    if runner.spent_at is None:
        job_stops.pass_on_notice(state, machine, runner)
        if undelivered_jobs.in_doubt(state, runner):
            undelivered_jobs.review(state, machine, runner)
            if runner.state is RunnerState.FINISHED:
                return
        job = state.jobs.get(runner.job)
        its_own = job and job.state is JobState.RUNNING and job.runner in ("", runner.id)
        if job and its_own and job.disputed_at is not None:
            read_every(
                state, runner, _next_dispute_read(runner, job.disputed_at, forge), "has it its job?"
            )
        elif runner.needs_refresh or not its_own:
            last = max(runner.since, runner.read_at, state.started_at)
            if runner.presence is Presence.BUSY:
                last = max(last, runner.presence_at)
            read_every(state, runner, last + forge.recheck_after, "has its job ended?")
        if forge.closes_when_busy and job is not None and job.state is JobState.RUNNING:
            _cordon_once_busy(state, runner)
        return
    # The forge has ended its job. Most runners now exit by themselves; some run on for ever.
    if before(state, runner, runner.spent_at + min(forge.settle, forge.exit_allowance)):
        return
    if not draining.has_live_guest(machine):
        runner_retirement.abandon(
            state, machine, runner, Reason.JOB_ENDED_BY_FORGE(), warning=False
        )
        return
    if not runner.command_sent:
        runner.command_sent, runner.stop_sent_at = True, state.now
        state.save(runner)
        slot = state.leases[runner.lease].slot
        state.act(StopRunner(Reason.JOB_ENDED_BY_FORGE(), machine.id, slot, runner.id, False))
    if not before(
        state, runner, (runner.stop_sent_at or state.now) + runner_retirement.STOP_TIMEOUT
    ):
        runner_retirement.abandon(state, machine, runner, Reason.RAN_ON())


def _next_dispute_read(runner: Runner, disputed_at: float, forge: ForgeSpec) -> float:
    """Return when to read a runner whose job is disputed: soon, then ever less often."""
    if runner.read_at < disputed_at:
        return disputed_at + job_states.exit_allowance(forge)
    gap = max(forge.poll, runner.read_at - disputed_at)
    return runner.read_at + min(gap, forge.recheck_after)


def _cordon_once_busy(state: State, runner: Runner) -> None:
    """Cordon a runner as soon as it has its job, as GitLab needs.

    The job may have been able to read the runner's credentials, which must not get a second job.
    """
    if runner.retirement is not Retirement.OPEN or runner.cordon_attempts > MAX_CORDON_ATTEMPTS:
        return
    if may_call(state, runner):
        runner.cordon_attempts += 1
        if runner.cordon_attempts > MAX_CORDON_ATTEMPTS:
            message = Reason.CORDON_FAILED()
            mutations.note_runner(state, runner, "runner.cordon_failed", message, warning=True)
        else:
            call(state, runner, CordonRunner("it has its one job", runner.forge, runner.as_ref()))
