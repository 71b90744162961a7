"""Why a runner is retired, and how that is done without ending a job.

A runner that has no job is retired for one of three reasons:

- It is surplus: no queued job and no warm target needs it. See `listening`.
- It can no longer serve, because its machine, its pool or its job has changed. See `cannot_serve`.
- The forge does not give it a job that is queued. See `unassigned_jobs.py`.

A forge can show a runner as idle for minutes in the middle of a job, so no single reading is
trusted. Retirement takes three steps, whose phases are in `Retirement`:

1. A surplus runner has listened for `grace`, and every reading across `idle_confirmation` said that
   it was not busy.
2. The runner is cordoned, so that it gets no new job, and any assignment in flight is waited out.
3. After a fresh read, its guest stops it unless it has a job. With no guest to ask, hostler
   reads the forge for longer than it can be stale, and deletes the machine if no reading was busy.

On GitHub a cordon deletes the runner, which cancels a job that has just been assigned. So with no
guest, the readings of step 1 come first there, whatever the reason for the retirement.
"""

from math import inf

from hostler.core import fences, job_messages
from hostler.core.accounting import mutations
from hostler.core.actions import CordonRunner, StopRunner
from hostler.core.lifecycle import draining
from hostler.core.lifecycle.runner_calls import call, may_call, read_every
from hostler.core.model.reasons import Message, Reason
from hostler.core.model.records import (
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
from hostler.core.warm import warm_target

START_TIMEOUT = 120.0  # for a guest to start a runner
STOP_TIMEOUT = 120.0  # and to stop one


def cannot_serve(state: State, machine: Machine, runner: Runner) -> Message | None:
    """Return why a runner can no longer be counted on to take a job, if that is so."""
    if machine.state is MachineState.DRAINING:
        return Reason.MACHINE_DRAINING()
    if machine.silent or machine.uncertain or (machine.denied_at and not machine.calls_home):
        return Reason.MACHINE_UNREACHABLE()
    if runner.presence in UNREGISTERED:
        return Reason.UNREGISTERED()
    if state.pool_of(runner).spec.offers.get(runner.forge) != runner.offer:
        return Reason.LABELS_DRIFTED()
    pool, forge = state.pool_of(runner).spec, state.forges[runner.forge].spec
    if (pool.fenced or runner.repo) and not fences.may_register(pool, forge, runner.repo):
        return Reason.REPOS_DRIFTED()
    if runner.pin:
        job = state.jobs.get(runner.pin)
        if job is None or job.state is not JobState.QUEUED or job.handle != runner.handle:
            return Reason.PINNED_JOB_GONE()
    return None


def mark_spare(state: State, runner: Runner, spare: bool) -> None:
    """Mark a runner as surplus, or as wanted again. Either way its idle window starts afresh."""
    runner.spare_since, runner.idle_since = (state.now if spare else None), None
    state.review_runner(runner)


def break_window(state: State, runner: Runner) -> None:
    """Restart a runner's idle window, after a busy reading or a failed read."""
    runner.window_broken_at, runner.idle_since, runner.confirmed_idle = state.now, None, False


def quiet_reading(runner: Runner, began: float, earliest: float) -> None:
    """Count a reading that was not busy, if it began late enough to open the idle window."""
    if runner.idle_since is None and began >= max(earliest, runner.window_broken_at):
        runner.idle_since = began


def window_opens(state: State, runner: Runner) -> float:
    """Return the time from which a reading that is not busy counts towards the idle window."""
    if runner.state is RunnerState.RETIRING:
        if runner.cordoned_at is None:
            return runner.since if cordon_must_wait(state, runner) else inf
        settled = state.deadline(runner.cordoned_at, state.forges[runner.forge].spec.settle)
        return max(settled, _may_start_until(state, runner))
    if runner.was_busy:
        return state.started_at
    return inf if runner.spare_since is None else runner.spare_since


def cordon_must_wait(state: State, runner: Runner) -> bool:
    """Whether idle readings must come before a cordon that would delete the runner."""
    if not state.forges[runner.forge].spec.cordon_deletes or runner.confirmed_idle:
        return False
    # A machine that is being taken back must get no job. For a late boot, see `_would_show_by`.
    machine = state.machines[runner.machine]
    late = machine.failed and machine.ready_at is None
    return not (draining.has_live_guest(machine) or machine.doomed or late)


def _may_start_until(state: State, runner: Runner) -> float:
    """Return until when a runner that was cordoned while offline may yet come online.

    On Gitea and Forgejo a runner declares its labels as it starts, which undoes the cordon.
    """
    if not runner.cordoned_early or runner.presence in UNREGISTERED:
        return -inf
    if runner.calls_home:
        offline = runner.presence is Presence.OFFLINE
        told_by = max(runner.since, runner.window_broken_at)
        return state.deadline(told_by, START_TIMEOUT) if offline else -inf
    machine = state.machines[runner.machine]
    if machine.confirmed_at is None:
        return inf
    timeout = state.pool_of(runner).spec.boot_timeout
    return state.deadline(max(machine.confirmed_at, machine.unplaced_at), timeout)


def grace_ends(state: State, runner: Runner) -> float:
    """Return the earliest time at which a surplus runner may be retired."""
    pool = state.pool_of(runner)
    if warm_target.keeps_runners(pool.spec):
        return runner.since + max(pool.spec.grace, pool.level.idle_time)
    return runner.since + pool.spec.grace


def quiet_for(runner: Runner) -> float:
    """Return the span of the runner's unbroken idle readings, or a negative number with none."""
    return -1.0 if runner.idle_since is None else runner.read_at - runner.idle_since


def listening(state: State, machine: Machine, runner: Runner) -> None:
    """Retire a surplus runner once its grace and its idle window have passed.

    Until then, read it.
    """
    opens = window_opens(state, runner)
    if opens == inf:
        read_every(state, runner, inf, "is it still registered?")
        return
    window = state.pool_of(runner).spec.idle_confirmation
    grace_end = grace_ends(state, runner)
    if quiet_for(runner) >= window and runner.read_at >= grace_end:
        reason = Reason.NO_JOB(seconds=state.now - runner.since, window=window)
        runner.confirmed_idle = True
        mutations.move_runner(state, runner, Trigger.RETIRE, reason)
    else:
        _keep_reading(state, runner, max(opens, grace_end - window), window, grace_end)


def retiring(state: State, machine: Machine, runner: Runner) -> None:
    """Take a retiring runner's next step. One that has undone its cordon is cordoned again."""
    if runner.cordoned_early and runner.presence is Presence.IDLE and not runner.command_sent:
        if runner.calling:
            return
        runner.cordoned_early = False
        mutations.move_retirement(state, runner, Trigger.REOPENED)
    if runner.retirement is Retirement.OPEN and runner.presence in UNREGISTERED:
        mutations.move_retirement(state, runner, Trigger.VANISHED)
    if runner.retirement is Retirement.OPEN:
        _cordon(state, machine, runner)
    else:
        _stop(state, machine, runner)


def _cordon(state: State, machine: Machine, runner: Runner) -> None:
    """Ask the forge to cordon the runner, once the readings that must come first are in."""
    forge = state.forges[runner.forge].spec
    if runner.read_at < (shown_by := _would_show_by(state, machine, runner)):
        due = runner.read_at + forge.recheck_after
        read_every(state, runner, min(due, shown_by), "is it online?")
    elif cordon_must_wait(state, runner) and quiet_for(runner) < runner.agentless_confirmation:
        _keep_reading(state, runner, runner.since, runner.agentless_confirmation)
    elif may_call(state, runner):
        online = runner.presence in (Presence.IDLE, Presence.BUSY)
        could_take_a_job = not runner.pin or runner.pin in state.jobs
        runner.cordoned_early = could_take_a_job and not online
        runner.deleted_by_cordon = forge.cordon_deletes
        state.save(runner)
        call(state, runner, CordonRunner(runner.reason, runner.forge, runner.as_ref()))


def _stop(state: State, machine: Machine, runner: Runner) -> None:
    """End a runner that can get no new job, once fresh readings show that it has none."""
    has_guest, quiet = draining.has_live_guest(machine), quiet_for(runner)
    if has_guest:
        window = max(runner.agentless_confirmation, 60.0)
    else:
        window = 0.0 if runner.spent_at is not None else runner.agentless_confirmation
    if has_guest and not runner.command_sent:
        if quiet >= 0 and runner.read_at >= machine.disconnected_since:
            runner.command_sent, runner.stop_sent_at = True, state.now
            mutations.move_retirement(state, runner, Trigger.STOP_SENT)
            slot = state.leases[runner.lease].slot
            state.act(StopRunner(runner.reason, machine.id, slot, runner.id, True))
    elif has_guest:
        # A guest that neither stops the runner nor reports a job cannot be relied on.
        if quiet >= window:
            abandon(state, machine, runner, Reason.NOT_STOPPED_BY_GUEST())
            return
    elif quiet >= window and not _may_work_unseen(state, machine, runner):
        abandon(state, machine, runner, Reason.RETIRED_WITHOUT_GUEST(seconds=quiet), warning=False)
        return
    _keep_reading(state, runner, window_opens(state, runner), window)


def _would_show_by(state: State, machine: Machine, runner: Runner) -> float:
    """Return the earliest time to cordon a runner with no guest that missed `boot_timeout`.

    It may be in a job while it reads as offline, and on GitHub the cordon deletes it, which hides
    its status. So without a recent list of all running jobs, it gets one window to boot and one to
    be seen.
    """
    if machine.calls_home or not machine.failed:
        return -inf
    if state.now < state.forges[runner.forge].all_running_at + runner.agentless_confirmation:
        return -inf
    return max(runner.since, runner.window_broken_at) + 2 * runner.agentless_confirmation


def _may_work_unseen(state: State, machine: Machine, runner: Runner) -> bool:
    """Whether a deleted runner with no guest may still be running a job.

    On GitHub it reads as gone even in a job, which only a list of all running jobs would show. With
    no such list its machine is left to halt by itself, for as long as a job may last. A machine
    that has failed will not halt, so it gets only the idle window. A running job whose runner the
    forge does not name may be this runner's in either case.
    """
    if runner.presence is not Presence.GONE or runner.spent_at is not None:
        return False
    opens = window_opens(state, runner)
    if state.now >= opens + runner.max_job_time:
        return False
    if not machine.calls_home and _fits_an_unnamed_job(state, runner):
        return True
    if machine.failed and (machine.calls_home or runner.cordoned_early):  # else it booted after all
        return False
    return state.forges[runner.forge].all_running_at < opens + runner.agentless_confirmation


def _fits_an_unnamed_job(state: State, runner: Runner) -> bool:
    """Whether a job that the runner could have taken is running, with no runner named."""
    return any(
        job.state is JobState.RUNNING and not job.runner and job.labels <= runner.offer
        for job in state.forges[runner.forge].jobs.values()
        if job.since >= runner.created_at
    )


def _keep_reading(
    state: State, runner: Runner, first: float, window: float, last: float = -inf
) -> None:
    """Schedule the next reading of an idle window that opens at `first`.

    The window must last for `window`, and until `last`.
    """
    recheck_after = state.forges[runner.forge].spec.recheck_after
    interval = max(0.25, min(window / 4, recheck_after))
    due = max(first, runner.read_at + (recheck_after if runner.was_busy else interval))
    if runner.idle_since is not None:
        closes = max(runner.idle_since + window, last) + 1e-3
        due = runner.read_at + interval
        due = min(due, closes) if runner.read_at < closes else due
    elif runner.read_at < first:
        due = first
    read_every(state, runner, due, "is it idle?")


def abandon(
    state: State, machine: Machine, runner: Runner, reason: Message, warning: bool = True
) -> None:
    """End a runner by removing its machine, whatever its guest says or fails to say."""
    if machine.calls_home:
        slot = state.leases[runner.lease].slot
        state.act(StopRunner(reason, machine.id, slot, runner.id, False))
    machine.failed = machine.failed or warning
    draining.forbid_keeping(state, machine)  # only its deletion is sure to end the job
    draining.drain(state, machine, reason)
    cut_short = runner.working_at is not None and runner.spent_at is None
    left = Cleanup.VERIFY if cut_short else Cleanup.DEREGISTER
    if runner.spent_at is None and not runner.cause:
        runner.cause = job_messages.LOST if cut_short else job_messages.UNDELIVERED
    mutations.finish_runner(state, runner, reason, left, warning=warning)
