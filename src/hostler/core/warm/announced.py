"""Keep the jobs that a forge has announced for each run, beside those that the run has under way.

A job is *announced* while its forge shows it as blocked, as on `needs`. That is a hint and never
demand: the job may be skipped, no forge says which jobs it waits for, and a poll lists it only
once, when its run is new. This index decides nothing. It is built at its first use, since it takes
memory for every job.
"""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field

from hostler.core.model.records import Job
from hostler.core.model.state import ForgeState, State
from hostler.core.reports import JobReport, JobState

KEPT_FOR = 600.0  # once a run has nothing under way, for the webhooks of its next stage
MAX_BLOCKED = 500  # in one run

RunKey = tuple[str, str, str]  # the forge, the repository and the run's id


@dataclass(slots=True, eq=False)
class LiveRun:
    key: RunKey
    blocked: dict[str, Job] = field(default_factory=dict)  # by id, in the forge's order
    active: dict[str, Job] = field(default_factory=dict)  # queued or running, on any runner


class _Index:
    def __init__(self, state: State) -> None:
        self.runs: dict[RunKey, LiveRun] = {}
        self.of_active: dict[str, LiveRun] = {}  # by job, whose repository may be renamed
        self.resting = OrderedDict[LiveRun, float]()  # those with nothing under way, and since when
        for job in state.jobs.values():
            self.place(job, state.now)

    def place(self, job: Job, now: float) -> None:
        if former := self.of_active.pop(job.id, None):
            del former.active[job.id]
            if not former.active:
                self.resting[former] = now
        key = job.forge, job.repo, job.run
        run = self.runs.get(key)
        if run is not None:
            run.blocked.pop(job.id, None)
        if job.state is JobState.DONE or not job.run or job.duplicate_of:
            return
        if run is None:
            run = self.runs[key] = LiveRun(key)
            self.resting[run] = now
        if job.state is not JobState.BLOCKED:
            run.active[job.id], self.of_active[job.id] = job, run
            self.resting.pop(run, None)
        elif len(run.blocked) < MAX_BLOCKED and not job.counted:  # which is only withdrawn
            run.blocked[job.id] = job

    def tidy(self, now: float) -> None:
        while self.resting and next(iter(self.resting.values())) < now - KEPT_FOR:
            del self.runs[self.resting.popitem(last=False)[0].key]


def _index(state: State) -> _Index:
    index: _Index | None = state.announced
    if index is None:
        index = state.announced = _Index(state)
    return index


def run_of(state: State, job: Job) -> LiveRun | None:
    """Return what is known of the job's run."""
    return _index(state).runs.get((job.forge, job.repo, job.run))


def blocked_runs(state: State) -> list[tuple[LiveRun, Job]]:
    """Return the runs that have blocked jobs, each with the first of those."""
    runs = _index(state).runs.values()
    return [(run, next(iter(run.blocked.values()))) for run in runs if run.blocked]


def job_moved(state: State, job: Job) -> None:
    """Follow a job's change of state."""
    if index := state.announced:
        index.tidy(state.now)
        index.place(job, state.now)


def listed(state: State, forge: ForgeState, reports: Iterable[JobReport]) -> list[Job]:
    """Take the blocked jobs of a poll, and return those that are news. They are never stored."""
    name, now, news = forge.spec.name, state.now, []
    for report in reports:
        job = Job(
            f"{name}/{report.id}", name, report.id, JobState.BLOCKED, now, now, report.labels,
            repo=report.repo, run=report.run, workflow=report.workflow, name=report.name,
        )  # fmt: skip
        if job.id not in forge.jobs and job.id not in forge.done and run_of(state, job):
            _index(state).place(job, now)
            news.append(job)
    return news
