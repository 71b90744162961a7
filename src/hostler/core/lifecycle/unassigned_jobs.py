"""Back off from queued jobs that the forge never assigns to our runners.

Something that the forge does not show may hold the job, such as a concurrency group, or the runner
may have stopped asking. So the runner is retired, and that one job is not demand for a while,
longer each time. The pool may also be the cause, as with a runner group that shuts the job out, so
the next try is in another pool that fits it.
"""

from collections.abc import Iterator
from math import inf

from hostler.core.accounting import backoff, indexes, mutations, quotas, routing
from hostler.core.lifecycle import runner_retirement
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.reasons import Reason
from hostler.core.model.records import Decision, Job, Runner, RunnerState
from hostler.core.model.state import ForgeState, State
from hostler.core.model.structures import Wake
from hostler.core.model.transitions import Trigger
from hostler.core.spec import PoolSpec

HOLDS = (10.0, 60.0, 300.0, 900.0)


def refresh_overdue(state: State, forge: ForgeState) -> None:
    """Have the next poll read by id the jobs that a runner should have got by now.

    This is for polls that list no jobs, where an old job is otherwise read too rarely.
    """
    for runner, job in _expected_assignments(state, forge):
        if job.seen_at < _assignment_deadline(state, forge, runner, job) <= state.now:
            job.needs_refresh = True


def check(state: State, forge: ForgeState) -> None:
    """Count a missed assignment for each job that a fresh poll still shows beside
    an idle runner.
    """
    for runner, job in _expected_assignments(state, forge):
        waiting_at = state.now if job.anonymous else job.seen_at
        if waiting_at >= _assignment_deadline(state, forge, runner, job):
            _count_miss(state, forge, runner, job)
        elif runner.online_at == inf:
            waited = state.now - max(runner.since, job.since)
            just_read = state.now < runner.read_at + forge.spec.poll / 2  # as with quick polls
            if waited >= forge.spec.deaf_after / 3 and not just_read:
                runner.needs_refresh = True
                state.review_runner(runner)


def _expected_assignments(state: State, forge: ForgeState) -> Iterator[tuple[Runner, Job]]:
    """Yield each listening runner with the job that it should get next.

    Counting a miss changes the queues, so they are copied first.
    """
    for queue in list(forge.queues.values()):
        for target in queue.takers:
            supply = forge.runner_supply.get(target)
            for runner in list(supply.wanted.values()) if supply else ():
                if queue.jobs and runner.state is RunnerState.LISTENING:
                    yield runner, queue.jobs.at(0)
    for job_id, runner in list(state.pins.items()):
        if job_id in forge.jobs and runner.state is RunnerState.LISTENING:
            yield runner, forge.jobs[job_id]


def _assignment_deadline(state: State, forge: ForgeState, runner: Runner, job: Job) -> float:
    """Return the time by which the forge should have given the job to the runner."""
    timeout = max(state.pool_of(runner).spec.grace, 3 * forge.spec.settle)
    # Until the forge has heard from it, a runner may only be slow to start.
    deaf_at = state.deadline(max(runner.online_at, job.since), forge.spec.deaf_after)
    return min(deaf_at, state.deadline(max(runner.since, job.since), timeout))


def _count_miss(state: State, forge: ForgeState, runner: Runner, job: Job) -> None:
    """Retire the runner, and hold the job back before the next try."""
    job.missed_assignments += 1
    hold = HOLDS[min(job.missed_assignments, len(HOLDS)) - 1]
    if job.missed_assignments >= len(HOLDS) and runner_retirement.cordon_must_wait(state, runner):
        hold += runner.agentless_confirmation  # it listens on for that long, which is no pause
    _hold(state, forge, job, state.now + hold)
    job.tried_in = _tried(state, forge, job, runner.pool)
    listened = state.now - runner.since
    mutations.move_runner(state, runner, Trigger.RETIRE, Reason.JOB_NOT_ASSIGNED(seconds=listened))
    message = Reason.HELD_BACK(seconds=listened, delay=hold)
    state.decisions.append(
        Decision(state.now, "job.held", message, runner.pool, runner=runner.id, job=job.id)
    )
    if not job.anonymous:
        state.save(job)
    if job.missed_assignments > 1:
        backoff.report(
            state,
            ProblemKind.JOBS_NOT_ASSIGNED(job.forge),
            Reason.JOBS_NOT_ASSIGNED(forge=job.forge),
        )


def _hold(state: State, forge: ForgeState, job: Job, until: float) -> None:
    job.held_until = until
    forge.unassigned[job.id] = job
    indexes.index_job(state, job)
    state.timers.set((Wake.JOB, job.id), until)


def _tried(state: State, forge: ForgeState, job: Job, pool: str) -> tuple[str, ...]:
    """Return the pools to leave out next time. Once all have been tried, the round begins again."""
    open_to_it = {
        other.root.spec.name
        for other in routing.fitting(state, forge, job)
        if other.spec.max_machines and not other.paused
    }
    for tried in ({*job.tried_in, pool}, {pool}):
        if open_to_it - tried:
            return tuple(sorted(tried))
    return ()


def inherit(state: State, forge: ForgeState, job: Job, earlier: Job) -> None:
    """Give a new anonymous job the backoff of a recent one, since it is probably the same job."""
    held_until = earlier.held_until or earlier.since
    if state.now < held_until + 2 * HOLDS[-1]:
        job.missed_assignments = earlier.missed_assignments
        _hold(state, forge, job, max(held_until, state.now))


def release(state: State, job: Job) -> None:
    """Make a held job demand again, at the back of its queue if it has missed an assignment."""
    job.held_until, job.since = None, state.now
    if job.missed_assignments:
        indexes.unindex_job(state, job)
        quotas.stop_waiting(job)
        job.sequence = state.ids.serial()
    _reindex(state, job)
    review(state, job)


def review(state: State, job: Job) -> None:
    """End a job's hold when its time is up, and later let any pool try it again."""
    if job.held_until is not None:
        if not state.wait_until(job.held_until, Wake.JOB, job.id):
            release(state, job)
    elif job.tried_in and not state.wait_until(_others_tried_by(state, job), Wake.JOB, job.id):
        indexes.unindex_job(state, job)
        job.tried_in = ()
        _reindex(state, job)


def _others_tried_by(state: State, job: Job) -> float:
    """Return when the other pools have had one try's time. They may be full or failing."""
    specs = (pool.spec for pool in routing.fitting(state, state.forges[job.forge], job))
    return job.since + max(map(_one_try, specs), default=0.0)


def _one_try(pool: PoolSpec) -> float:
    """Return how long a try takes. An agentless pool may first have to retire a warm runner."""
    slow_to_yield = not pool.calls_home and pool.warm.asks_for_spares
    return pool.boot_timeout + 2 * pool.grace + 2 * pool.agentless_confirmation * slow_to_yield


def _reindex(state: State, job: Job) -> None:
    indexes.index_job(state, job)
    if not job.anonymous:
        state.save(job)
