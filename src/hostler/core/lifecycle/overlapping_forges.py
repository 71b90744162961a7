"""Count a job once when several forges see it, because their scopes on one server overlap.

Each forge keeps its own record, since any of their runners may get the job. One record is the
original. The others are duplicates, which are neither demand nor history.
"""

from collections import Counter

from hostler.core.accounting import backlog, indexes, routing, runner_headroom
from hostler.core.model.reasons import Reason
from hostler.core.model.records import Decision, Job
from hostler.core.model.state import ForgeState, PoolState, State
from hostler.core.reports import JobState


def first_seen(state: State, forge: ForgeState, job: Job) -> None:
    """Mark a new record as a duplicate, unless it is the first or only its forge serves the job."""
    original = _original(forge, job)
    if original is None or job.counted:
        return
    if original.live and _pools(state, job) and not _pools(state, original):
        _demote(state, original, job)
    else:
        job.duplicate_of = original.id


def review(state: State, forge: ForgeState, began: float) -> None:
    """After a poll, take over the queued jobs that the other forge cannot serve now."""
    taken: Counter[PoolState] = Counter()
    given: Counter[PoolState] = Counter()
    for job in reversed(list(forge.jobs.values())):
        if not job.duplicate_of or job.state is not JobState.QUEUED or job.seen_at < began:
            continue
        pools, original = _pools(state, job), _original(forge, job)
        if original is None or (original.since < began and not original.live):
            _take_over(state, job, original)  # it is run again, or the other forge has gone
        elif pools and original.state is JobState.QUEUED and not _pools(state, original):
            _take_over(state, job, original)
        elif original.queue is not None:
            full = original.queue.fits
            if all(backlog.at(pool, original.forge) > given[pool] for pool in full):
                for pool in pools:
                    if (
                        runner_headroom.room(state, forge, routing.target(forge, pool, job.repo))
                        > taken[pool]
                    ):
                        taken[pool] += 1
                        given.update(full)
                        _take_over(state, job, original)
                        break


def _original(forge: ForgeState, job: Job) -> Job | None:
    for other in forge.same_server:
        key = f"{other.spec.name}/{job.ref}"
        found = other.jobs.get(key) or other.done.get(key)
        if found is not None and not found.duplicate_of:
            return found
    return None


def _pools(state: State, job: Job) -> tuple[PoolState, ...]:
    return routing.serving(state, state.forges[job.forge], job)


def _take_over(state: State, job: Job, original: Job | None) -> None:
    job.duplicate_of = ""
    state.save(job)
    indexes.index_job(state, job)
    if original is not None:
        _demote(state, original, job)


def _demote(state: State, original: Job, successor: Job) -> None:
    original.duplicate_of = successor.id
    state.save(original)
    indexes.index_job(state, original)
    message = Reason.TAKEN_OVER(forge=successor.forge, other=original.forge)
    state.decisions.append(Decision(state.now, "job.moved", message, job=successor.id))
