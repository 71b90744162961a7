"""Read each job's measured runs from hostler's history."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from hostler.core.model.records import Job, Record, Runner
from hostler.core.reports import Origin, Usage
from hostler.core.sizes import GB, Size
from hostler.core.spec import Labels
from hostler.store import History

# Why a run is left out.
PULL_REQUEST = "from a pull request"
UNKNOWN_ORIGIN = "the forge did not say what triggered it"
NOT_OURS = "not seen on one of hostler's runners"
NOT_MEASURED = "not measured"
CUT_SHORT = "failed or was cancelled"
RELABELLED = "from before its labels or pool changed"


class JobKey(NamedTuple):
    """What is the same for every run of one job."""

    forge: str
    repo: str
    workflow: str
    name: str


class Run(NamedTuple):
    """One run of a job, as its runner's record has it."""

    pool: str
    provider: str
    shape: str  # of its machine, which `grow_on_oom` may have made larger than its label says
    size: Size  # with the measured limits, where its provider has stated none
    price: float
    usage: Usage
    out_of_memory: bool
    at: float = 0.0
    labels: Labels = frozenset()


@dataclass(slots=True)
class Past:
    runs: dict[JobKey, list[Run]] = field(default_factory=dict)  # oldest first
    left_out: Counter[str] = field(default_factory=Counter)


def read(location: str, since: float, repo: str | None = None) -> Past:
    """Return the runs that have ended since then. hostler may be running."""
    history = History.read_only(location)
    jobs = history.each_ended("job", since)
    if repo is not None:
        jobs = (job for job in jobs if isinstance(job, Job) and job.repo.lower() == repo.lower())
    return gather(history.each_ended("runner", since), jobs)


def gather(runners: Iterable[Record], jobs: Iterable[Record]) -> Past:
    """Group the runs that can be learned from by job, and count the others."""
    by_runner = {each.id: _run_of(each) for each in runners if isinstance(each, Runner)}
    past = Past()
    for job in jobs:
        if not isinstance(job, Job) or job.duplicate_of or not (job.runner or job.started_at):
            continue
        run = by_runner.get(job.runner)
        if run is None:
            past.left_out[NOT_OURS] += 1
        elif flaw := _flaw(job, run):
            past.left_out[flaw] += 1
        else:
            key = JobKey(job.forge, job.repo, job.workflow, job.name)
            past.runs.setdefault(key, []).append(run._replace(at=job.since, labels=job.labels))
    for runs in past.runs.values():
        runs.sort(key=lambda run: run.at)
        current = [
            run for run in runs if (run.pool, run.labels) == (runs[-1].pool, runs[-1].labels)
        ]
        past.left_out[RELABELLED] += len(runs) - len(current)
        runs[:] = current
    return past


def _run_of(runner: Runner) -> Run:
    usage, size = runner.usage or Usage(), runner.size or Size()
    size = size._replace(
        cpu=size.cpu or usage.cpu_limit or 0.0, ram=size.ram or (usage.memory_limit or 0) / GB
    )
    known = runner.pool, runner.provider, runner.shape, size, runner.price
    return Run(*known, usage, runner.out_of_memory)


def _flaw(job: Job, run: Run) -> str:
    """Return why a run says nothing of what its job needs, or "" if it does.

    A job can forge its figures, so a stranger's never count. One that failed may have stopped
    before its heaviest step, unless it failed for lack of memory.
    """
    if job.origin is not Origin.REPOSITORY:
        return PULL_REQUEST if job.origin is Origin.PULL_REQUEST else UNKNOWN_ORIGIN
    if run.out_of_memory:
        return "" if run.size.ram else NOT_MEASURED
    if job.conclusion not in ("success", ""):
        return CUT_SHORT
    figures = run.usage.peak_memory, run.usage.cpu_seconds
    measured = None not in figures and run.usage.seconds and run.size.cpu and run.size.ram
    return "" if measured else NOT_MEASURED
