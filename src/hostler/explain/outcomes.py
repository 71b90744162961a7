"""Say in one word how a job ended, whatever its forge calls that."""

from hostler.core.model.reasons import Reason
from hostler.core.model.records import Job, Runner, RunnerState
from hostler.core.reports import CANCELLED, FAILED

_BY_HOSTLER = (Reason.LOG_TIME_LIMIT, Reason.LOG_REMOVED)


def of_job(job: Job | None, runner: Runner | None) -> str:
    """Return succeeded, failed, cancelled, stopped or lost; "" while it lives or if none knows."""
    conclusion = job.conclusion if job else ""
    # hostler may itself have cancelled it, as the one way to end it.
    if conclusion in CANCELLED and not (runner and (runner.lost_job or runner.stop_reason)):
        return "cancelled"
    if runner and was_cut_short(runner, conclusion):
        if runner.cause.code in _BY_HOSTLER:
            return "stopped"
        if runner.lost or runner.lost_job or runner.cause.code is Reason.LOG_UNDELIVERED:
            return "lost"
    if conclusion in (*FAILED, "timed_out"):
        return "failed"
    return "succeeded" if conclusion == "success" else ""


def was_cut_short(runner: Runner, conclusion: str) -> bool:
    """Whether the runner ended before its job did."""
    if runner.state is not RunnerState.FINISHED or runner.reason.code is Reason.JOB_ENDED:
        return False
    if runner.may_have_failed and not runner.lost_job:  # it ended in order, before its job showed
        return False
    # A machine with no guest halts after its job, which by itself looks like a loss.
    unseen_end = runner.lost and not runner.calls_home and not runner.lost_job
    return conclusion != "success" and not unseen_end
