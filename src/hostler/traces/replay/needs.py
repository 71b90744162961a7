"""Infer which jobs of a run need which, since a trace has no `needs`.

A trace has no start times either, so a job is taken to end its duration after it was queued. A job
then needs another if that had ended before it was queued, in nearly every run that had both.
"""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from hostler.traces.trace_file import TraceJob
from hostler.util.job_names import plain_name, plain_workflow

ROUNDING = 1.0  # times are in whole seconds
CANDIDATES = 32  # the jobs that ended last
RUNS_COMPARED = 40
EXCEPTIONS = 0.1  # the share of runs that may differ, as after an edit of the workflow

Kind = tuple[str, str]  # a workflow, and a job's name in it


class Needs(NamedTuple):
    """A job's place in its run. Jobs are given by their index in the trace."""

    run: int  # the first job of its run, or of its re-run
    parents: tuple[int, ...] = ()
    gap: float = 0.0  # from the end of the last parent until it is queued


def infer(jobs: Sequence[TraceJob]) -> list[Needs]:
    """Return each job's needs. `jobs` are oldest first, and a parent comes before its child."""
    found = [Needs(index) for index in range(len(jobs))]
    runs = _runs(jobs)
    kinds = {i: _kind(jobs[i]) for run in runs for i in run}
    runs_with: dict[Kind, list[dict[Kind, TraceJob]]] = {}
    for run in runs:
        by_kind = {kinds[index]: jobs[index] for index in run}
        for kind in by_kind:
            runs_with.setdefault(kind, []).append(by_kind)

    @cache
    def always_follows(child: Kind, parent: Kind) -> bool:
        every = runs_with[child]
        both = [run for run in every[:: len(every) // RUNS_COMPARED + 1] if parent in run]
        early = sum(not _follows(run[child], run[parent]) for run in both)
        return not child[1] or early <= EXCEPTIONS * len(both)

    gaps: dict[Kind, list[float]] = {}
    for run in runs:
        by_end = sorted(run, key=lambda index: _end(jobs[index]))
        for index in run:
            job = jobs[index]
            ended = bisect_right(by_end, job.queued_at + ROUNDING, key=lambda i: _end(jobs[i]))
            parents = tuple(
                other
                for other in by_end[max(0, ended - CANDIDATES) : ended]
                if _follows(job, jobs[other]) and always_follows(kinds[index], kinds[other])
            )
            gap = max(0.0, job.queued_at - _end(jobs[parents[-1]])) if parents else 0.0
            found[index] = Needs(run[0], parents, gap)
            if parents:
                gaps.setdefault(kinds[index], []).append(gap)
    # A gap includes the parent's own wait for a runner, which the replay replaces.
    usual = {kind: sorted(seen)[len(seen) // 4] for kind, seen in gaps.items()}
    return [
        needs._replace(gap=min(needs.gap, usual[kinds[index]])) if needs.parents else needs
        for index, needs in enumerate(found)
    ]


def _runs(jobs: Sequence[TraceJob]) -> list[list[int]]:
    """Return the jobs of each run. A name that comes again after its end begins a re-run."""
    runs: list[list[int]] = []
    latest: dict[str, tuple[list[int], dict[str, TraceJob]]] = {}
    for index, job in enumerate(jobs):
        if job.run:
            run, named = latest.get(job.run, ([], {}))
            if not run or (job.name and job.name in named and _follows(job, named[job.name])):
                run, named = latest[job.run] = [], {}
                runs.append(run)
            run.append(index)
            named[job.name] = job
    return runs


def _kind(job: TraceJob) -> Kind:
    return plain_workflow(job.workflow), plain_name(job.name)


def _end(job: TraceJob) -> float:
    return job.queued_at + job.duration


def _follows(job: TraceJob, other: TraceJob) -> bool:
    return other.queued_at < job.queued_at and _end(other) <= job.queued_at + ROUNDING


def run_times(
    jobs: Sequence[TraceJob], needs: Sequence[Needs], took: Sequence[float]
) -> dict[int, float]:
    """Return each run's time from start to end, if each job `took` so long from being queued."""
    ends: list[float] = []
    times: dict[int, float] = {}
    for job, (run, parents, gap), seconds in zip(jobs, needs, took, strict=True):
        queued = max([ends[parent] for parent in parents]) + gap if parents else job.queued_at
        ends.append(queued + seconds)
        times[run] = max(times.get(run, 0.0), ends[-1] - jobs[run].queued_at)
    return times
