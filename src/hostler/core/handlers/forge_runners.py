"""Handle what forges say about runners, and calls about runners that fail."""

from hostler.core import events as e
from hostler.core.accounting import backoff, claims, indexes, mutations
from hostler.core.actions import DeregisterRunner, ReadRunner, RegisterRunner, RunnerCall
from hostler.core.lifecycle import (
    draining,
    jobs,
    orphans,
    other_runners,
    polling,
    runner_cleanup,
    runner_retirement,
    runners,
)
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.reasons import Reason
from hostler.core.model.records import NEVER, Cleanup, Runner, RunnerState
from hostler.core.model.state import ForgeState, State
from hostler.core.model.transitions import Trigger
from hostler.core.reports import (
    UNREGISTERED,
    Fault,
    FaultKind,
    JobReport,
    JobState,
    Presence,
    RunnerReport,
)


def answered(state: State, event: e.RunnerEvent) -> None:
    """Apply the answer to a call about one runner."""
    runner = state.runners.get(event.runner)
    if runner is None:
        return
    runner.calling, runner.call_failures, runner.next_call_at = False, 0, NEVER
    state.review_runner(runner)
    if isinstance(event, e.RunnerRegistered):
        runner.ref, runner.credentials = (
            event.registration.ref,
            dict(event.registration.credentials),
        )
        state.save(runner)
        if state.problems:
            backoff.clear(state, ProblemKind.REGISTER(runner.forge))
            backoff.clear(state, ProblemKind.REGISTER_IN_REPO(runner.forge, runner.repo))
    elif isinstance(event, e.RunnerDeregistered):
        runner_cleanup.deregistered(state, runner, event)
    elif isinstance(event, e.RunnerRead):
        _read(state, runner, event)
    elif isinstance(event, e.LossHandled):
        runner_cleanup.loss_handled(state, runner, event)
    elif isinstance(event, e.CordonAnswered):
        _cordon_answered(state, runner, event.closed)


def _cordon_answered(state: State, runner: Runner, closed: bool) -> None:
    """Note a cordon. A forge refuses one only because the runner is busy."""
    state.save(runner)
    if closed:
        mutations.move_retirement(state, runner, Trigger.CORDONED)
        mutations.note_runner(state, runner, "runner.cordoned", Reason.CORDONED())
    else:
        runner.deleted_by_cordon = False
        observe(state, runner, Presence.BUSY, state.now)
        runner.next_call_at = state.now + state.forges[runner.forge].spec.recheck_after


def _read(state: State, runner: Runner, event: e.RunnerRead) -> None:
    """Apply a read by id: the runner's status, its job, and whether it counts as
    an idle reading.
    """
    report, presence = event.job, event.presence
    if presence is Presence.UNDELIVERED:
        runner.undelivered_at, presence = event.began, Presence.BUSY
    if presence is Presence.SPENT:
        _spend(state, runner)  # first, since it then disputes nothing about its job
    if report is not None:
        jobs.apply_read(state, state.forges[runner.forge], report, event.began)
    if _has_lost_its_job(state, runner, presence, report):
        presence = Presence.SPENT
        _spend(state, runner)
    runner.read_at, runner.needs_refresh = event.began, False
    observe(state, runner, presence, event.began)
    if presence is not Presence.BUSY:
        runner_retirement.quiet_reading(
            runner, event.began, runner_retirement.window_opens(state, runner)
        )


def _has_lost_its_job(
    state: State, runner: Runner, presence: Presence, report: JobReport | None
) -> bool:
    """Whether the forge says that the job is over for this runner. A 404 does not."""
    if report is None or (report.state is JobState.DONE and not report.conclusion):
        told = runner.superseded or bool(runner_cleanup.conclusion(state, runner))
        return presence is Presence.GONE and told
    if f"{runner.forge}/{report.id}" != runner.job:
        return False
    if report.state is JobState.QUEUED:  # again, and the forge itself has deleted the runner
        job, settle = state.jobs.get(runner.job), state.forges[runner.forge].spec.settle
        again = job is not None and job.former_runner == runner.id
        settled = job is not None and state.now >= (job.queued_at or state.now) + settle
        return again and settled and presence is Presence.GONE and not runner.deleted_by_cordon
    if report.runner in ("", runner.id):
        return report.state is JobState.DONE
    return presence is not Presence.BUSY  # the id is in use again, by another runner


def _spend(state: State, runner: Runner) -> None:
    """Note that the forge has ended the runner's job, and will give it no other."""
    if runner.spent_at is None:
        runner.spent_at = state.now
        state.save(runner)


def observe(state: State, runner: Runner, presence: Presence, began: float) -> None:
    """Apply one reading of a runner's status, from a list or by id."""
    presence = Presence.BUSY if presence is Presence.UNDELIVERED else presence
    changed = presence is not runner.presence
    if began >= runner.presence_at:
        runner.presence, runner.presence_at = presence, began
    if runner.state is RunnerState.FINISHED or runner.state is RunnerState.WORKING:
        return
    if not draining.was_started(state.machines[runner.machine], runner):
        return
    if presence is Presence.BUSY or presence is Presence.IDLE:
        runner.online_at = min(runner.online_at, state.now)
        runners.mark_online(state, runner)
        if runner.state is RunnerState.STARTING:
            mutations.move_runner(state, runner, Trigger.CAME_ONLINE, Reason.ONLINE())
    elif changed and presence in UNREGISTERED:
        _vanished(state, runner)
    if presence is Presence.BUSY:
        _busy(state, runner)
    elif runner.working_at is not None:  # only an unbroken busy spell counts as job time
        runner.working_at, runner.uncounted = None, 0.0
        state.save(runner)
    if changed:
        state.review_runner(runner)


def _vanished(state: State, runner: Runner) -> None:
    """Handle a runner that the forge has deleted. With no guest, a whole job can look like that."""
    unseen = not (runner.calls_home or runner.was_busy)
    if unseen and runner.state in indexes.CAN_TAKE_A_JOB:
        claims.claim(state, runner)
        polling.read_soon(state, state.forges[runner.forge])


def _busy(state: State, runner: Runner) -> None:
    """Handle a busy reading.

    Unless the runner is pinned, it does not say which job the runner has.
    """
    pinned = state.jobs.get(runner.pin)
    if pinned is not None and pinned.handle == runner.handle:
        runners.mark_working(state, runner, Reason.BUSY_AND_PINNED())
        return
    runner_retirement.break_window(state, runner)
    if runner.working_at is None:
        if not runner.was_busy:
            claims.claim(state, runner)
            mutations.note_runner(state, runner, "runner.busy", Reason.BUSY())
            backoff.clear(state, ProblemKind.RUNNER_START(runner.forge, runner.subpool))
        runner.was_busy, runner.working_at = True, state.now
        state.save(runner)
        indexes.index_runner(state, runner)
        state.review_runner(runner)


def observe_listed(state: State, reports: tuple[RunnerReport, ...], began: float) -> None:
    """Apply readings from a list, which can never prove that a runner is gone."""
    for report in reports:
        runner = state.runners.get(report.name)
        if runner is not None and report.presence not in UNREGISTERED:
            observe(state, runner, report.presence, began)


def listed(state: State, event: e.RunnersListed) -> None:
    """Apply a list of runners, and look in it for orphans."""
    forge = state.forges.get(event.forge)
    if forge is None:
        return
    observe_listed(state, event.runners, event.began)
    reports = {report.name: report for report in event.runners}
    _refresh_missing(state, forge, reports, event.began)
    other_runners.listed(state, forge, event.runners)
    orphans.runners(state, forge, reports, event.began)
    polling.succeeded(state, forge.listing, forge.spec.sweep_interval)


def _refresh_missing(
    state: State, forge: ForgeState, reports: dict[str, RunnerReport], began: float
) -> None:
    """Have the runners that a list lacks read by id."""
    for runner in forge.runners.values():
        listening = runner.state is RunnerState.LISTENING or runner.state is RunnerState.STARTING
        if listening and runner.since < began and runner.id not in reports:
            runner.needs_refresh = True
            state.review_runner(runner)


def call_failed(state: State, call: RunnerCall, fault: Fault) -> None:
    """Retry a failed call about a runner later. A failed read also restarts its idle window."""
    runner = state.runners.get(call.runner.name)
    if runner is None:
        return
    runner.calling = False
    state.review_runner(runner)
    if isinstance(call, RegisterRunner):
        _register_failed(state, runner, fault)
        return
    backoff.retry_later(state, runner, fault)
    if isinstance(call, ReadRunner):
        runner_retirement.break_window(state, runner)
    elif isinstance(call, DeregisterRunner) and runner.call_failures == 8:
        message = Reason.CANNOT_DEREGISTER(fault.message, runner=runner.id, forge=runner.forge)
        backoff.report(state, ProblemKind.DEREGISTER(runner.id), message)


def _register_failed(state: State, runner: Runner, fault: Fault) -> None:
    """Back off from registering, and finish the runner. A retry has a new name."""
    key = ProblemKind.REGISTER(runner.forge)
    message = Reason.CANNOT_REGISTER(fault.message, forge=runner.forge)
    if runner.repo and fault.kind in (FaultKind.MISCONFIGURED, FaultKind.NO_CAPACITY):
        key = ProblemKind.REGISTER_IN_REPO(runner.forge, runner.repo)
        message = Reason.CANNOT_REGISTER_IN_REPO(
            fault.message, forge=runner.forge, repo=runner.repo
        )
    backoff.fail(state, key, message, runner.created_at, fault)
    if runner.state is RunnerState.REGISTERING:
        # Its name is never used again, since the registration may yet have been made.
        unknown = fault.kind is FaultKind.OUTCOME_UNKNOWN
        reason = Reason.REGISTRATION_FAILED(fault=fault.kind.replace("_", " "))
        left = Cleanup.DEREGISTER if unknown else Cleanup.DONE
        mutations.finish_runner(state, runner, reason, left, used=False)
