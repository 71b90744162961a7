"""Keep machines ready for the jobs that a run under way has announced, up to `next_stage`.

It needs no history, unlike the forecast, and so cannot tell when those jobs will come. Their
machines stand idle for as long as the jobs before them run.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf
from operator import itemgetter

from hostler.core.accounting import routing
from hostler.core.model.records import Job
from hostler.core.model.state import PoolState, State, WarmLevel
from hostler.core.reports import JobState
from hostler.core.warm import announced
from hostler.core.warm.announced import LiveRun

HEAD_START = 2.0  # for a job that has just started, whose host the new machines may share
BETWEEN_STAGES = 15.0  # for the forge to queue the next. A job that it skips is never heard of
LOOK_AGAIN = 60.0  # at a run under way, whose last job may end under another repository's name


@dataclass(slots=True)
class Stage:
    """One run's announced jobs for one pool."""

    started_at: float  # when a job of the run last started
    moved_at: float  # or changed in any way
    jobs: set[str] = field(default_factory=set)


def job_moved(state: State, job: Job) -> None:
    """Follow a job's change of state, after `announced` has."""
    if not state.forges[job.forge].has_next_stage or not (run := announced.run_of(state, job)):
        return
    if job.state is JobState.RUNNING:
        _expect(state, run, run.blocked.values())
    elif job.id in run.blocked:
        _expect(state, run, [job])
    for name, stages in state.next_stages.items():
        if stage := stages.get(run):
            stage.moved_at = state.now
            if job.state is JobState.RUNNING:
                stage.started_at = state.now
            state.replan(state.pools[name])


def configured(state: State) -> None:
    """Choose the pools for all announced jobs afresh, at a start or for a new config."""
    runs: dict[LiveRun | None, None] = {}
    for name, stages in list(state.next_stages.items()):
        runs.update(dict.fromkeys(stages))
        for stage in stages.values():
            stage.jobs.clear()
        if name not in state.pools:
            del state.next_stages[name]
    for forge in (forge for forge in state.forges.values() if forge.has_next_stage):
        running = (job for job in forge.jobs.values() if job.state is JobState.RUNNING)
        runs.update((announced.run_of(state, job), None) for job in running)
    for run in filter(None, runs):
        _expect(state, run, [job for job in run.blocked.values() if job.forge in state.forges])


def _expect(state: State, run: LiveRun, jobs: Iterable[Job]) -> None:
    """Count each job in the pool that will get it, which is one of those with the fewest labels."""
    for job in jobs:
        pools = routing.serving(state, state.forges[job.forge], job)
        if fewest := [(len(p.spec.offers[job.forge]), not _readies(p, job), p) for p in pools]:
            _, declines, pool = min(fewest, key=itemgetter(0, 1))
            if not declines:
                stages = state.next_stages.setdefault(pool.spec.name, {})
                stages.setdefault(run, Stage(state.now, state.now)).jobs.add(job.id)


def _readies(pool: PoolState, job: Job) -> bool:
    """Whether the pool keeps bare machines for such a job. One with a shape could not use them."""
    spec = pool.spec
    bare = spec.calls_home and not spec.warm.listening
    return bare and spec.warm.next_stage > 0 and job.labels <= spec.offers[job.forge]


def level(state: State, pool: PoolState) -> WarmLevel | None:
    """Return the spare slots that the pool's announced jobs ask for, if it has any."""
    stages: dict[LiveRun, Stage] | None = state.next_stages.get(pool.spec.name)
    if stages is None:
        return None
    now, create, keep, wake_at = state.now, 0, 0, inf
    for run, stage in list(stages.items()):
        stage.jobs &= run.blocked.keys()
        runs = any(job.state is JobState.RUNNING for job in run.active.values())
        # The end of a job on someone else's runner may never be heard of.
        ends_at = stage.moved_at + (pool.spec.max_job_time if runs else BETWEEN_STAGES)
        if not stage.jobs or now >= ends_at:
            del stages[run]
            continue
        keep, wake_at = keep + len(stage.jobs), min(wake_at, ends_at, now + LOOK_AGAIN)
        if runs and now < stage.started_at + HEAD_START:
            wake_at = min(wake_at, stage.started_at + HEAD_START)
        elif runs:
            create += len(stage.jobs)
    if not stages:
        del state.next_stages[pool.spec.name]
    most, reason = pool.spec.warm.next_stage, "jobs that wait for others of their run"
    return WarmLevel(min(create, most), min(keep, most), wake_at=wake_at, reason=reason)
