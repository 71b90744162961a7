"""Queue times, for the forges that date every job of a run from the run's start."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

ESTIMATED = "this forge records no queue time, so those of later stages are estimated"


class Ran(NamedTuple):
    id: int
    name: str
    labels: tuple[str, ...]
    started: float
    ended: float
    again: bool  # it is a re-run


def queue_times(created: float, jobs: Sequence[Ran]) -> Iterator[tuple[Ran, float]]:
    """A job is taken to have been queued when the last other job to end before its start did.

    The legs of a matrix, such as "test (1)", are queued together however long some then waited.
    Nothing says when a re-run was asked for, so it counts from its start.
    """
    firsts = sorted((job for job in jobs if not job.again), key=lambda job: job.started)
    queued: dict[str, float] = {}
    for job in firsts:
        matrix = _matrix(job)
        if matrix not in queued:
            ends = (j.ended for j in firsts if j.ended <= job.started and _matrix(j) in queued)
            queued[matrix] = min(job.started, max(ends, default=created))
        yield job, queued[matrix]
    yield from ((job, job.started) for job in jobs if job.again)


def _matrix(job: Ran) -> str:
    return job.name.partition(" (")[0]
