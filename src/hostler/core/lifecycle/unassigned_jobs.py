"""Demand that its runners never get.

The job may be held by something that the forge does not show, or the runner may be deaf. So the
runner is retired, and that one job stops being demand for a while, longer each time. Its
pool may also be the cause, as in a runner group that shuts the job out, so the next try is in
another pool that fits it.
"""

from collections.abc import Iterator
from math import inf

from hostler.core.accounting import backoff, indexes, mutations, quotas
from hostler.core.lifecycle import runner_retirement
from hostler.core.model.records import Decision, Job, Runner, RunnerState
from hostler.core.model.state import ForgeState, State

HOLDS = (10.0, 60.0, 300.0, 900.0)


def ask(state: State, forge: ForgeState) -> None:
    """Called before a read that lists no jobs. An old job's recheck may come too late."""
    for runner, job in _courtships(state, forge):
        if job.seen_at < _patience_ends(state, forge, runner, job) <= state.now:
            job.doubted = True


def judge(state: State, forge: ForgeState) -> None:
    """Called after a read, since only fresh evidence shows that a job is still waiting."""
    for runner, job in _courtships(state, forge):
        waiting_at = state.now if job.anonymous else job.seen_at
        if waiting_at >= _patience_ends(state, forge, runner, job):
            _strike(state, forge, runner, job)
        elif runner.online_at == inf:
            waited = state.now - max(runner.since, job.since)
            if waited >= forge.spec.deaf_after / 3:
                runner.suspect = True
                state.due_runners[runner] = None


def _courtships(state: State, forge: ForgeState) -> Iterator[tuple[Runner, Job]]:
    """Each listening runner with the job that it should get next. A strike may change the rest."""
    for queue in list(forge.queues.values()):
        for target in queue.targets:
            cover = forge.covers.get(target)
            for runner in list(cover.wanted.values()) if cover else ():
                if queue.jobs and runner.state is RunnerState.LISTENING:
                    yield runner, queue.jobs.at(0)
    for job_id, runner in list(state.pins.items()):
        if job_id in forge.jobs and runner.state is RunnerState.LISTENING:
            yield runner, forge.jobs[job_id]


def _patience_ends(state: State, forge: ForgeState, runner: Runner, job: Job) -> float:
    patience = max(state.pools[runner.pool].spec.grace, 3 * forge.spec.settle)
    # Until the forge has heard from it, a runner may only be slow to start.
    deaf_at = state.deadline(max(runner.online_at, job.since), forge.spec.deaf_after)
    return min(deaf_at, state.deadline(max(runner.since, job.since), patience))


def _strike(state: State, forge: ForgeState, runner: Runner, job: Job) -> None:
    job.strikes += 1
    hold = HOLDS[min(job.strikes, len(HOLDS)) - 1]
    if job.strikes >= len(HOLDS) and runner_retirement.door_must_wait(state, runner):
        hold += runner.blind_confirmation  # it listens on for that long, which is no pause
    _hold(state, forge, job, state.now + hold)
    job.tried_in = _tried(forge, job, runner.pool)
    listened = f"{state.now - runner.since:.0f} s"
    mutations.move_runner(
        state, runner, RunnerState.RETIRING, f"a queued job passed it by for {listened}"
    )
    message = f"a runner listened for {listened} and was not given it; trying again in {hold:g} s"
    state.decisions.append(
        Decision(state.now, "job.held", message, runner.pool, runner=runner.id, job=job.id)
    )
    if not job.anonymous:
        state.save(job)
    if job.strikes > 1:
        backoff.report(
            state,
            f"unserved/{job.forge}",
            f"forge {job.forge} lists jobs that it does not give to our runners; look for a "
            "concurrency group, a runner group or a scope that shuts them out",
        )


def _hold(state: State, forge: ForgeState, job: Job, until: float) -> None:
    job.held_until = until
    forge.struck[job.id] = job
    indexes.file_job(state, job)
    state.timers.set(("job", job.id), until)


def _tried(forge: ForgeState, job: Job, pool: str) -> tuple[str, ...]:
    """The pools to leave out next time. Once all have been tried, the round begins again."""
    open_to_it = {
        other.spec.name
        for other in indexes.fitting(forge, job)
        if other.spec.max_machines and not other.paused
    }
    for tried in ({*job.tried_in, pool}, {pool}):
        if open_to_it - tried:
            return tuple(sorted(tried))
    return ()


def inherit(state: State, forge: ForgeState, job: Job, earlier: Job) -> None:
    """A counted job is taken for the one that was never given, if that was not long ago."""
    held_until = earlier.held_until or earlier.since
    if state.now < held_until + 2 * HOLDS[-1]:
        job.strikes = earlier.strikes
        _hold(state, forge, job, max(held_until, state.now))


def release(state: State, job: Job) -> None:
    """Make a job demand again, at the back of the line if a runner was not given it."""
    job.held_until, job.since = None, state.now
    if job.strikes:
        indexes.unfile_job(state, job)
        quotas.undefer(job)
        job.place = state.ids.serial()
    _refile(state, job)
    review(state, job)


def review(state: State, job: Job) -> None:
    if job.held_until is not None:
        if not state.wait_until(job.held_until, "job", job.id):
            release(state, job)
    elif job.tried_in and not state.wait_until(_others_tried_by(state, job), "job", job.id):
        indexes.unfile_job(state, job)
        job.tried_in = ()
        _refile(state, job)


def _others_tried_by(state: State, job: Job) -> float:
    """The other pools may be full or failing, so they get one try's time and no more."""
    specs = (pool.spec for pool in indexes.fitting(state.forges[job.forge], job))
    return job.since + max((spec.boot_timeout + 2 * spec.grace for spec in specs), default=0.0)


def _refile(state: State, job: Job) -> None:
    indexes.file_job(state, job)
    if not job.anonymous:
        state.save(job)
