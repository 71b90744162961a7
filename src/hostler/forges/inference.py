"""Ends of jobs that no forge has stated. Only a missing `conclusion` tells the core of that."""

from collections.abc import Iterable
from dataclasses import replace
from math import inf

from cachetools import TTLCache

from hostler.core.reports import Demand, JobReport, JobState

HELD_FOR = 3600.0  # with no word of the job; the core then asks its runner


def inferred_end(job: JobReport) -> JobReport:
    return replace(job, state=JobState.DONE, conclusion="")


def is_inferred_end(job: JobReport) -> bool:
    return job.state is JobState.DONE and not job.conclusion


class HeldJobs:
    """The jobs last seen on our runners. A poll never infers the end of one.

    Such a job also vanishes when its repository is transferred or hidden from the token. Only the
    forge's word, or a read of its runner, tells that from an end.
    """

    def __init__(self, prefix: str) -> None:
        self._prefix = f"{prefix}-"
        self._jobs: TTLCache[str, JobReport] = TTLCache(inf, HELD_FOR)  # by id

    def note(self, jobs: Iterable[JobReport]) -> None:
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
        """Name the repository of each one that the read lacks as unread."""
        jobs = [job for job in demand.jobs if not (job.id in self._jobs and is_inferred_end(job))]
        self.note(jobs)
        shown = {job.id for job in jobs}
        missing = {job.repo for job in self._held() if job.id not in shown}
        unread = {*demand.unread, *(missing if demand.running_complete else ())}
        return replace(demand, jobs=tuple(jobs), unread=tuple(sorted(unread)))

    def _held(self) -> list[JobReport]:
        with self._jobs.timer:  # stops the cache's clock, so that nothing expires midway
            return list(self._jobs.values())
