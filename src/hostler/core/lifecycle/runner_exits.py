"""Work out what a runner's exit means.

The exit code alone does not say: a runner can exit with 0 after its job was refused, and with an
error only because the forge deleted it. So the forge often has the last word, in
`runner_cleanup.py`.
"""

from hostler.core import job_messages
from hostler.core.accounting import backoff, claims, mutations
from hostler.core.events import RunnerReported
from hostler.core.lifecycle import (
    draining,
    failed_jobs,
    job_stops,
    oom_kills,
    polling,
    runner_cleanup,
    undelivered_jobs,
)
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.reasons import NO_MESSAGE, Reason
from hostler.core.model.records import VANISHED_PHASES, Cleanup, Machine, Runner, RunnerState
from hostler.core.model.state import State
from hostler.core.reports import CANCELLED, UNREGISTERED, Shortage


def exited(
    state: State, machine: Machine, runner: Runner, code: int, report: RunnerReported
) -> None:
    """Finish a runner whose guest has reported its exit."""
    runner.exit_code = code
    if runner.working_at is not None or runner.was_busy:
        runner.usage = report.usage
        forge = state.forges[runner.forge]
        job = forge.jobs.get(runner.job) or forge.done.get(runner.job)
        polling.note_activity(state, forge, job)
    if oom_kills.shown_by(report.shortage, runner.usage):
        oom_kills.record(state, runner)
        oom_kills.hold(state, machine, runner)
        draining.drain(state, machine, Reason.HAD_OOM_KILL())
    if runner.stop_reason:
        job_stops.finish(state, machine, runner, report.detail)
        return
    if report.shortage:
        runner.cause = job_messages.SHORT_OF[report.shortage]
        if report.shortage is Shortage.DISK:
            draining.forbid_keeping(state, machine)  # others may need the room that it holds
    elif machine.doomed:
        runner.cause = job_messages.RECLAIMED
    elif runner.delivered or (code and runner.stop_sent_at is None):
        runner.cause = job_messages.runner_died(code)
    else:
        runner.cause = job_messages.UNDELIVERED
    # A runner that the forge has deleted may well exit with an error.
    deleted = runner.presence in UNREGISTERED or runner.deleted_by_cordon
    in_order = code == 0 or (deleted and not runner.delivered)
    if runner.state is RunnerState.WORKING or runner.was_busy:
        _after_a_job(state, machine, runner, in_order, report.detail)
    elif runner.stop_sent_at is not None or (runner.state is RunnerState.RETIRING and in_order):
        _retired(state, runner)
    else:
        _before_any_job(state, machine, runner, in_order, report.detail)


def _after_a_job(
    state: State, machine: Machine, runner: Runner, in_order: bool, output: str
) -> None:
    """Finish a runner that had a job. An exit with an error loses that job."""
    if runner.spent_at is not None or runner_cleanup.conclusion(state, runner) in CANCELLED:
        runner.cause = NO_MESSAGE
        failed_jobs.hold(state, machine, runner)
        mutations.finish_runner(state, runner, Reason.JOB_ENDED(), Cleanup.DEREGISTER)
    elif runner.stop_sent_at is not None and undelivered_jobs.in_doubt(state, runner):
        runner.lost = True
        mutations.finish_runner(state, runner, Reason.UNDELIVERED(output), Cleanup.VERIFY)
    elif in_order:
        failed_jobs.hold(state, machine, runner)
        mutations.finish_runner(state, runner, Reason.JOB_ENDED(), Cleanup.AWAIT_END)
    else:
        runner.lost = True
        reason = Reason.EXITED_IN_JOB(output, code=runner.exit_code)
        mutations.finish_runner(state, runner, reason, Cleanup.VERIFY, warning=True)
        machine.failed = True
        if state.pool_of(machine).spec.keep_failed:
            draining.drain(state, machine, Reason.RUNNER_FAILED_IN_JOB())


def _retired(state: State, runner: Runner) -> None:
    """Finish a retired runner. Its slot counts as unused only if it certainly ran no job."""
    # Only a stop that we asked for, after a fresh read, proves that the slot is still clean.
    # And the forge must agree, since a job can take its guest's key and deny that it ran.
    stopped = runner.stop_sent_at is not None
    clean = stopped and runner.retirement not in VANISHED_PHASES and runner.spent_at is None
    left = Cleanup.AWAIT_END if runner.deleted_by_cordon and not stopped else Cleanup.DEREGISTER
    mutations.finish_runner(state, runner, Reason.RETIRED(), left, used=not clean)


def _before_any_job(
    state: State, machine: Machine, runner: Runner, in_order: bool, output: str
) -> None:
    """Finish a runner that exited by itself with no job, which may be a failure to start."""
    reason = Reason.EXITED_BEFORE_JOB(output, code=runner.exit_code)
    runner.lost = True
    backoff.count_jobless(state, runner)
    if in_order and not backoff.too_many_jobless(state, runner):
        # Its job may have been cancelled, or refused by the runner. Its registration will tell.
        runner.may_have_failed = True
        forge = state.forges[runner.forge]
        if forge.complete:
            claims.claim(state, runner)
            polling.read_soon(state, forge)
        draining.hold_pinned(state, runner)
        mutations.finish_runner(state, runner, reason, Cleanup.VERIFY)
        return
    message = Reason.RUNNERS_FAIL(reason, pool=runner.subpool, forge=runner.forge)
    key = ProblemKind.RUNNER_START(runner.forge, runner.subpool)
    backoff.fail(state, key, message, runner.created_at, of=runner)
    mutations.finish_runner(state, runner, reason, Cleanup.VERIFY)
    machine.failed = True
    draining.drain(state, machine, Reason.RUNNER_FAILED())
