"""What a runner's exit means. Its code alone does not say, so the forge often has the last word."""

from hostler.core import backoff, causes, claims, cleanup, delivery, moves, polls, removal, stops
from hostler.core.events import RunnerReported
from hostler.core.model import Cleanup, Machine, Runner, RunnerState
from hostler.core.reports import CANCELLED, UNREGISTERED, Shortage
from hostler.core.state import State


def exited(state: State, machine: Machine, runner: Runner, code: int, news: RunnerReported) -> None:
    runner.exit_code = code
    if runner.stop_reason:
        stops.finish(state, machine, runner, news.detail)
        return
    if news.shortage:
        runner.cause = causes.SHORT_OF[news.shortage]
        if news.shortage is Shortage.DISK:
            removal.forbid_keeping(state, machine)  # others may need the room that it holds
    elif machine.doomed:
        runner.cause = causes.RECLAIMED
    elif runner.delivered or (code and runner.stop_sent_at is None):
        runner.cause = causes.runner_died(code)
    else:
        runner.cause = causes.UNDELIVERED
    # A runner that the forge has deleted may well exit with an error.
    deleted = runner.presence in UNREGISTERED or runner.cordoned
    in_order = code == 0 or (deleted and not runner.delivered)
    if runner.state is RunnerState.WORKING or runner.was_busy:
        _after_a_job(state, machine, runner, in_order, news.detail)
    elif runner.stop_sent_at is not None or (runner.state is RunnerState.RETIRING and in_order):
        _retired(state, runner)
    else:
        _before_any_job(state, machine, runner, in_order, news.detail)


def _after_a_job(
    state: State, machine: Machine, runner: Runner, in_order: bool, output: str
) -> None:
    if runner.spent_at is not None or cleanup.conclusion(state, runner) in CANCELLED:
        runner.cause = ""
        moves.finish_runner(state, runner, cleanup.ENDED, Cleanup.DEREGISTER)
    elif runner.stop_sent_at is not None and delivery.in_doubt(state, runner):
        runner.lost = True
        moves.finish_runner(state, runner, f"{delivery.REASON}: {output}", Cleanup.VERIFY)
    elif in_order:
        moves.finish_runner(state, runner, cleanup.ENDED, Cleanup.AWAIT_END)
    else:
        runner.lost = True
        reason = f"it exited with {runner.exit_code} during its job: {output}"
        moves.finish_runner(state, runner, reason, Cleanup.VERIFY, warning=True)
        machine.failed = True
        if state.pools[machine.pool].spec.keep_failed:
            removal.drain(state, machine, "its runner failed during a job")


def _retired(state: State, runner: Runner) -> None:
    # Only a stop that we asked for, after a fresh read, proves that the slot is still clean.
    # And the forge must agree, since a job can take its guest's key and deny that it ran.
    stopped = runner.stop_sent_at is not None
    clean = stopped and not runner.vanished and runner.spent_at is None
    left = Cleanup.AWAIT_END if runner.cordoned and not stopped else Cleanup.DEREGISTER
    moves.finish_runner(state, runner, "retired", left, used=not clean)


def _before_any_job(
    state: State, machine: Machine, runner: Runner, in_order: bool, output: str
) -> None:
    reason = f"it exited with {runner.exit_code} before any job: {output}"
    runner.lost = True
    backoff.count_jobless(state, runner)
    if in_order and not backoff.too_many_jobless(state, runner):
        # Its job may have been cancelled, or refused by the runner. Its registration will tell.
        runner.suspected = True
        forge = state.forges[runner.forge]
        if forge.complete:
            claims.claim(state, runner)
            polls.read_soon(state, forge)
        removal.hold_pinned(state, runner)
        moves.finish_runner(state, runner, reason, Cleanup.VERIFY)
        return
    message = f"runners of pool {runner.pool} for {runner.forge} fail: {reason}"
    key = f"start/{runner.forge}/{runner.pool}"
    backoff.fail(state, key, message, runner.created_at, of=runner)
    moves.finish_runner(state, runner, reason, Cleanup.VERIFY)
    machine.failed = True
    removal.drain(state, machine, "its runner failed")
