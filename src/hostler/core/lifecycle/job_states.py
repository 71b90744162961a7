"""Change a job's state, and update everything that depends on it.

A job has no table of moves, since it follows its forge, which may skip a state or run it again.
"""

from hostler.core.accounting import backoff, claims, indexes, quotas, routing, subpools
from hostler.core.lifecycle import polling
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.reasons import Message, Reason
from hostler.core.model.records import Decision, Job
from hostler.core.model.records import RunnerState as R
from hostler.core.model.state import ForgeState, State
from hostler.core.model.structures import Wake
from hostler.core.reports import CANCELLED, JobState
from hostler.core.shapes import pool_name
from hostler.core.spec import ForgeSpec
from hostler.core.warm import announced, next_stage, shape_demand
from hostler.core.warm.forecast import learning

RANK = {JobState.BLOCKED: 0, JobState.QUEUED: 0, JobState.RUNNING: 1, JobState.DONE: 2}
DONE_KEPT_FOR = 3600.0
DONE_KEPT = 20_000
EXIT_ALLOWANCE = 5.0  # for a runner to exit by itself before its job's end is looked into


def move(state: State, forge: ForgeState, job: Job, to: JobState) -> None:
    """Move a job to a state. If the same report names its runner, set `job.runner` first."""
    now = state.now
    if job.queue is not None and RANK[to] and not job.anonymous:
        if not job.runner:
            claims.departed(state, forge, job, job.queue)
        runner = state.runners.get(job.runner)
        if runner or (not job.runner and job.conclusion not in CANCELLED):
            indexes.use_oldest_turn(
                forge, job.queue, job, state.pool_of(runner) if runner else None
            )
    elif job.counted and job.state is JobState.QUEUED and RANK[to]:
        _counted_job_left(state, forge, job)
    indexes.unindex_job(state, job)
    job.disputed_at, job.tried_in = None, ()
    job.state, job.since, job.held_until, job.live = to, now, None, to is not JobState.DONE
    if to is JobState.QUEUED:
        quotas.stop_waiting(job)  # it waits there under its old sequence
        job.sequence, job.queued_at = state.ids.serial(), now
    indexes.index_job(state, job)
    if to is JobState.RUNNING and job.started_at is None:
        job.started_at = now
    if job.live:
        forge.done.pop(job.id, None)
        state.jobs[job.id] = forge.jobs[job.id] = job
    else:
        _archive(state, forge, job)
    if to is not JobState.QUEUED and job.id in forge.unassigned:
        del forge.unassigned[job.id]
        if not forge.unassigned:
            backoff.clear(state, ProblemKind.JOBS_NOT_ASSIGNED(job.forge))
    if forge.jobless and RANK[to]:  # it may be the job for which a runner came and went
        fitting = {pool.root.spec.name for pool in routing.fitting(state, forge, job)}
        for name in [name for name in forge.jobless if pool_name(name) in fitting]:
            del forge.jobless[name]
    if to is JobState.QUEUED and job.queue and job.queue.fits and forge.shaped:
        shape_demand.arrived(state, job.queue.fits[0])
    wake_pinned(state, job)
    polling.note_activity(state, forge, job)
    announced.job_moved(state, job)
    next_stage.job_moved(state, job)
    learning.job_moved(state, job)
    if not job.anonymous:
        state.save(job)
    if not (job.anonymous or job.duplicate_of):
        state.decisions.append(
            Decision(now, "job." + to, _announcement(state, forge, job), job=job.id)
        )


def _announcement(state: State, forge: ForgeState, job: Job) -> Message:
    """Return the message that the history gets for the job's new state."""
    if job.state is not JobState.QUEUED:
        ended = job.state is JobState.DONE and job.conclusion
        return Reason.JOB_MOVED(outcome=ended or job.state)
    labels = ", ".join(sorted(job.labels)) or "(none)"
    if job.queue is None or job.queue.fits or routing.fitting(state, forge, job):
        return Reason.QUEUED(labels=labels)
    if any(routing.offering(state, each, job.labels) for each in (forge, *forge.same_server)):
        return Reason.QUEUED_OUTSIDE_FENCE(labels=labels, repo=job.repo)
    for pool in forge.shaped:
        if refusal := subpools.refusal(state, pool, job.forge, job.labels):
            return Reason.QUEUED_WITH_REFUSED_SHAPE(refusal, labels=labels, pool=pool.spec.name)
    return Reason.QUEUED_WITHOUT_POOL(labels=labels)


def _counted_job_left(state: State, forge: ForgeState, job: Job) -> None:
    """Advance a counted queue, whose count may hide that one job went and another came."""
    if job.conclusion not in CANCELLED:  # as a scale set takes back a job that nobody runs
        forge.uncounted.pop(job.labels, None)
        for anonymous in forge.anonymous.get(job.labels, ())[-1:]:  # the next to go
            anonymous.missed_assignments = 0
        if queue := forge.queues.get((job.labels, "", (), 0.0)):
            queue.times[:] = *queue.times[1:], state.now


def _archive(state: State, forge: ForgeState, job: Job) -> None:
    """Move a finished job among the recent ones, which are kept to recognise late reports."""
    state.jobs.pop(job.id, None)
    forge.jobs.pop(job.id, None)
    state.timers.cancel((Wake.JOB, job.id))
    if job.anonymous:
        return
    forge.done[job.id] = job
    while True:
        oldest = next(iter(forge.done.values()))
        if len(forge.done) <= DONE_KEPT and oldest.since > state.now - DONE_KEPT_FOR:
            break
        if oldest.runner in state.runners:  # its loss is still being handled
            forge.done.move_to_end(oldest.id)
            break
        forge.done.popitem(last=False)
    refresh_runner(state, forge, job)


def refresh_runner(state: State, forge: ForgeState, job: Job) -> None:
    """Have the job's runner read by id, since it may no longer have the job."""
    runner = state.runners.get(job.runner)
    if runner is not None:
        state.review_runner(runner)
        if runner.state is R.WORKING and not runner.needs_refresh:
            runner.needs_refresh = True
            runner.next_call_at = max(runner.next_call_at, state.now + exit_allowance(forge.spec))


def exit_allowance(forge: ForgeSpec) -> float:
    """Return how long a runner gets to exit by itself before its job's end is looked into."""
    return min(EXIT_ALLOWANCE, forge.settle, forge.exit_allowance)


def wake_pinned(state: State, job: Job) -> None:
    """Have the runner that is pinned to this job reviewed."""
    if job.id in state.pins:
        state.review_runner(state.pins[job.id])
