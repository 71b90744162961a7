"""Count a scale set's waiting jobs, from statistics and job events that do not always agree."""

from collections.abc import Sequence
from math import inf

from cachetools import TTLCache

from hostler.core.reports import JobReport, JobState
from hostler.forges.github.rate_limits import Clock
from hostler.forges.github.scale_sets import Statistics

MAX_WAITING = 10_000  # a runner group holds no more
# GitHub takes an assignment back after 5 minutes. After this long, that message was lost.
FORGOTTEN_AFTER = 600.0


class WaitingJobs:
    def __init__(self, clock: Clock) -> None:
        self._from_message = Statistics()  # from the session's start or last message
        self._read = Statistics()  # from the set since then
        # Ids of the jobs that are assigned and have not started, and of those taken back.
        self._assigned: TTLCache[str, bool] = TTLCache(inf, FORGOTTEN_AFTER, clock)
        self._withdrawn: TTLCache[str, bool] = TTLCache(inf, FORGOTTEN_AFTER, clock)

    def on_message(
        self, statistics: Statistics | None, update: Sequence[JobReport] = ()
    ) -> list[JobReport]:
        """Take in a message, and return the jobs that GitHub withdrew and has assigned again."""
        if statistics:
            self._from_message, self._read = statistics, Statistics()
        returned = []
        for job in update:
            self._assigned.pop(job.id, None)
            if job.state is JobState.BLOCKED:
                self._withdrawn[job.id] = True
            elif job.state is JobState.QUEUED:
                self._assigned[job.id] = True
                if self._withdrawn.pop(job.id, None):
                    returned.append(job)
        return returned

    def on_read(self, statistics: Statistics | None) -> None:
        """Take in statistics that were read from the set.

        They may only raise the count, since GitHub's own clients never rely on them.
        """
        self._read = statistics or Statistics()

    def waiting(self, capacity: int, caught_up: bool = True) -> int:
        """Return how many jobs wait.

        `caught_up` is false while more messages are known to follow.
        """
        # The statistics have been seen to read 0 beside a new assignment.
        floor = len(self._assigned) if caught_up else 0
        count = max(
            floor, *(each.assigned - each.running for each in (self._from_message, self._read))
        )
        if self._from_message.assigned >= capacity:  # so these cannot start a machine
            count += max(self._from_message.available, self._read.available, 0)
        return min(count, MAX_WAITING)
