"""Detect a job that the forge gave to a runner, but that the runner never received.

Gitea and Forgejo count a job as given even if their answer is lost. Nobody then runs it, and the
runner listens on. A guest settles the question with a stop that spares a running job. With no
guest, hostler asks the forge whether the runner has reported anything.
"""

from hostler.core import job_messages
from hostler.core.actions import StopRunner
from hostler.core.lifecycle import draining, runner_retirement
from hostler.core.lifecycle.runner_calls import before, read_every
from hostler.core.model.reasons import Reason
from hostler.core.model.records import Machine, Runner, RunnerState
from hostler.core.model.state import State

MARGIN = 10.0  # beyond `settle`, for the job to show at the guest or in the forge's log


def overdue_at(state: State, runner: Runner) -> float:
    """Return the time by which the job should have shown at the guest or in the forge's log."""
    return state.deadline(runner.since, state.forges[runner.forge].spec.settle + MARGIN)


def in_doubt(state: State, runner: Runner) -> bool:
    """Whether only the forge says that the runner has a job, and that forge may be wrong."""
    may_lose = state.forges[runner.forge].spec.may_lose_jobs
    return may_lose and runner.state is RunnerState.WORKING and not runner.delivered


def review(state: State, machine: Machine, runner: Runner) -> None:
    """Test whether a runner has its job, and give the job up as lost if it does not."""
    due = overdue_at(state, runner)
    if before(state, runner, due):
        return
    if draining.has_live_guest(machine):
        if not runner.stop_tried:
            runner.stop_tried, runner.stop_sent_at = True, state.now
            state.save(runner)
            slot = state.leases[runner.lease].slot
            state.act(StopRunner("its guest shows no job", machine.id, slot, runner.id, True))
        # A guest that neither stops it nor shows a job cannot be relied on.
        due = (runner.stop_sent_at or due) + runner_retirement.STOP_TIMEOUT
    if runner.undelivered_at >= due:
        runner.cause, runner.lost = job_messages.UNDELIVERED, True
        runner_retirement.abandon(state, machine, runner, Reason.UNDELIVERED(), warning=False)
    elif runner.read_at < due:
        read_every(state, runner, due, "did it get its job?")
