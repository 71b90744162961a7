"""Give a job that ran out of memory a larger machine, under `grow_on_oom`.

The job is run again, and later runs of it start with the new size. It never loops: the memory
doubles only up to the pool's limit, and a run gets a fixed number of further attempts.
"""

from hostler.core.accounting import memory_floors, mutations
from hostler.core.model.reasons import Reason
from hostler.core.model.records import Job, Runner
from hostler.core.model.state import State
from hostler.core.reports import FAILED
from hostler.core.sizes import GB

MAX_RERUNS = 3  # of one job in one run


def may_follow(state: State, runner: Runner) -> bool:
    """Whether the runner's job gets more memory if it turns out to have failed."""
    return runner.out_of_memory and state.pool_of(runner).spec.grow_on_oom


def grow(state: State, runner: Runner) -> Job | None:
    """Note that a job which has failed for lack of memory needs more, and return that job.

    Return None if it did not fail so, or can have no more.
    """
    if not may_follow(state, runner):
        return None
    job = state.jobs.get(runner.job) or state.forges[runner.forge].done.get(runner.job)
    if job is None or job.counted or job.runner not in ("", runner.id) or not job.name:
        return None
    if job.conclusion not in FAILED and not (runner.lost and runner.lost_job):
        return None
    # The provider's word counts first, since a job can change what its guest reports.
    measured = (runner.usage.memory_limit or 0) / GB if runner.usage else 0.0
    had = (runner.size.ram if runner.size else 0.0) or measured
    ram = memory_floors.more_than(state, state.pools[runner.pool], job.labels, had)
    if not ram:
        mutations.note_runner(state, runner, "job.outgrown", Reason.CANNOT_GROW(had=had), True)
        return None
    memory_floors.record(state, job, ram)
    ram = memory_floors.of(state, job)
    mutations.note_runner(state, runner, "job.grown", Reason.GROWN(had=had, ram=ram))
    return job
