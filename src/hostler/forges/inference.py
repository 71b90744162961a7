"""Job ends that an adapter infers, because the forge has stopped showing the job.

An inferred end is a DONE report with no `conclusion`, which is how the core tells it from a stated
one.
"""

from collections.abc import Iterable
from dataclasses import replace
from math import inf

from cachetools import TTLCache

from hostler.core.reports import Demand, JobReport, JobState

HELD_FOR = 3600.0  # an unmentioned job is forgotten after so long; the core reads its runner


def inferred_end(job: JobReport) -> JobReport:
    """Return the job as ended, with no conclusion."""
    return replace(job, state=JobState.DONE, conclusion="")


def is_inferred_end(job: JobReport) -> bool:
    return job.state is JobState.DONE and not job.conclusion


class HeldJobs:
    """The jobs last seen running on our runners, whose end a poll must never infer.

    Such a job also vanishes when its repository is transferred or hidden from the token. Only a
    stated end, or a read of its runner, tells that from a real end.
    """

    def __init__(self, prefix: str) -> None:
        self._prefix = f"{prefix}-"
        self._jobs: TTLCache[str, JobReport] = TTLCache(inf, HELD_FOR)  # by id

    def note(self, jobs: Iterable[JobReport]) -> None:
        """Remember the jobs that run on our runners, and forget the others."""
        for job in jobs:
            if job.state is JobState.RUNNING and job.runner.startswith(self._prefix):
                self._jobs[job.id] = job
            else:
                self._jobs.pop(job.id, None)

    def forget(self, runner: str) -> None:
        for job in self._held():
            if job.runner == runner:
                self._jobs.pop(job.id, None)

    def guarded(self, demand: Demand) -> Demand:
        """Return the poll without inferred ends of held jobs.

        The repository of each held job that the poll lacks is marked as unread, so that the core
        leaves the job as it is.
        """
        jobs = [job for job in demand.jobs if not (job.id in self._jobs and is_inferred_end(job))]
        self.note(jobs)
        shown = {job.id for job in jobs}
        missing = {job.repo for job in self._held() if job.id not in shown}
        unread = {*demand.unread, *(missing if demand.running_complete else ())}
        return replace(demand, jobs=tuple(jobs), unread=tuple(sorted(unread)))

    def _held(self) -> list[JobReport]:
        with self._jobs.timer:  # stops the cache's clock, so that nothing expires midway
            return list(self._jobs.values())
