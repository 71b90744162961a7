"""Keep machines ready for the jobs that a run under way has announced, up to `next_stage`.

It needs no history, unlike the forecast, and so cannot tell when those jobs will come. Their
machines stand idle for as long as the jobs before them run.
"""

from dataclasses import dataclass, field
from math import inf

from hostler.core.accounting import routing
from hostler.core.model.records import Job
from hostler.core.model.state import PoolState, State, WarmLevel
from hostler.core.reports import JobState
from hostler.core.warm import announced
from hostler.core.warm.announced import LiveRun

HEAD_START = 2.0  # for a job that has just started, whose host the new machines may share
BETWEEN_STAGES = 15.0  # for the forge to queue the next. A job that it skips is never heard of


@dataclass(slots=True)
class Stage:
    """One run's announced jobs for one pool."""

    started_at: float  # when a job of the run last started
    moved_at: float  # or changed in any way
    jobs: set[str] = field(default_factory=set)


def job_moved(state: State, job: Job) -> None:
    """Follow a job's change of state, after `announced` has."""
    if not (job.state is JobState.BLOCKED or state.next_stages):
        return
    if (run := announced.run_of(state, job)) is None:
        return
    if job.id in run.blocked:
        for pool in routing.fitting(state, state.forges[job.forge], job)[:1]:
            if pool.spec.warm.next_stage and pool.spec.calls_home and not pool.shape:
                stages = state.next_stages.setdefault(pool.spec.name, {})
                stages.setdefault(run, Stage(state.now, state.now)).jobs.add(job.id)
    for name, stages in list(state.next_stages.items()):
        if name not in state.pools:
            del state.next_stages[name]
        elif stage := stages.get(run):
            stage.moved_at = state.now
            if job.state is JobState.RUNNING:
                stage.started_at = state.now
            state.replan(state.pools[name])


def level(state: State, pool: PoolState) -> WarmLevel | None:
    """Return the spare slots that the pool's announced jobs ask for, if it has any."""
    stages: dict[LiveRun, Stage] | None = state.next_stages.get(pool.spec.name)
    if stages is None:
        return None
    create, keep, wake_at = 0, 0, inf
    for run, stage in list(stages.items()):
        stage.jobs &= run.blocked.keys()
        if not stage.jobs:
            del stages[run]
        elif any(job.state is JobState.RUNNING for job in run.active.values()):
            keep += len(stage.jobs)
            if state.now < stage.started_at + HEAD_START:
                wake_at = min(wake_at, stage.started_at + HEAD_START)
            else:
                create += len(stage.jobs)
        elif state.now < stage.moved_at + BETWEEN_STAGES:
            keep += len(stage.jobs)
            wake_at = min(wake_at, stage.moved_at + BETWEEN_STAGES)
        elif not run.active:
            del stages[run]
    if not stages:
        del state.next_stages[pool.spec.name]
    most, reason = pool.spec.warm.next_stage, "jobs that wait for others of their run"
    return WarmLevel(min(create, most), min(keep, most), wake_at=wake_at, reason=reason)
