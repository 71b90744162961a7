"""Remember the workflow runs that have been seen.

Each run is stored as a memo of its jobs' times, and everything else is rebuilt from those.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from math import inf
from typing import TypedDict
from zlib import crc32

from hostler.core.model.records import Job, Memo
from hostler.core.warm.announced import LiveRun
from hostler.core.warm.forecast.new_jobs import NewJobs
from hostler.core.warm.forecast.recurrences import Recurrence, Start
from hostler.core.warm.forecast.stages import MIN_EXAMPLES, Examples, Outlook, Stage
from hostler.util.job_names import plain_name, plain_workflow
from hostler.util.text import printable

MEMO = "run/"
JOBS_KEPT = 30_000  # in all runs together, with those that were first seen blocked
MAX_RUN_SIZE = 500  # jobs; any more are not followed
OVER_AFTER = 3600.0  # with no job left
ABANDONED_AFTER = 86400.0  # with no event
TIDY_EVERY = 600.0
MAX_NAME = 60
GOOD_ENDS = ("", "success", "skipped")

# From a forge, a repository and labels. It is empty if that pool has no forecast.
PoolFor = Callable[[str, str, Iterable[str]], str]


class Entry(TypedDict):
    id: int
    name: int
    labels: list[str]
    queued: float
    started: float | None
    ended: float | None
    failed: bool


def digest(text: str) -> int:
    return crc32(text.encode(errors="replace"))


class Run:
    """One run's jobs, and the stages that it has gone through."""

    def __init__(self, memo: Memo, examples: Examples) -> None:
        self.memo, self._examples = memo, examples
        self.forge: str = memo.value["forge"]
        self.key: tuple[str, int, int] = (self.forge, memo.value["repo"], memo.value["run"])
        self.repo: str = memo.value.get("repo_name", "")
        self.title = printable(memo.value["title"])
        self.entries: list[Entry] = memo.value["jobs"]
        self.unfinished: dict[int, Entry] = {}
        self.unstarted: dict[int, Entry] = {}
        self.arrivals: dict[str, list[float]] = {}
        self.stages: list[Stage] = []
        self.outlooks: dict[tuple[str, float], Outlook] = {}  # by pool and lead, for its stage
        self.familiar = False  # when we last looked, others had been at its stage
        self.on_schedule = False  # it began when its workflow's schedule was expected to
        self.unannounced_at: dict[str, float] = {}  # by pool: its latest arrival in the background
        self.names: set[int] = set()  # of its jobs, even those that were only ever blocked
        self.new_jobs: NewJobs | None = None
        self.last_event_at = -inf
        self._count = self._names = self._last = 0
        self.failed = False

    @property
    def began(self) -> float:
        return self.entries[0]["queued"]

    @property
    def series(self) -> tuple[str, int, int, bool]:
        """Its key among the recurrences. A workflow's scheduled runs are apart from its others."""
        value = self.memo.value
        return *self.key[:2], value.get("scheduled", value["workflow"]), "scheduled" in value

    def outlook(self, pool: str, lead: float, now: float) -> Outlook:
        """Return what the run may still queue for the pool."""
        outlook = self.outlooks.get((pool, lead))
        if outlook is None:
            stage = self.stages[-1]
            examples = self._examples.like(stage) if stage.ended is None else []
            self.familiar = bool(examples)
            outlook = self.outlooks[pool, lead] = Outlook.of(stage, examples, pool, lead, now)
        return outlook

    def jobs_so_far(self, pool: str) -> int:
        return len(self.arrivals.get(pool, ()))

    def reason(self, often: str, jobs: str) -> str:
        return f"run {self.title} {often} queues {jobs} about now"

    def waits_for(self, job: Job) -> bool:
        return digest(job.id) in self.unfinished

    def queue(self, entry: Entry, pool: str) -> None:
        self.unfinished[entry["id"]] = self.unstarted[entry["id"]] = entry
        self._count, self._last = self._count + 1, entry["name"]
        self._names += entry["name"] + 1  # a sum, since their order is chance
        if pool:
            self.arrivals.setdefault(pool, []).append(entry["queued"])

    def end(self, entry: Entry) -> bool:
        """Note a job's end, and return whether that takes the run to another stage."""
        self.unfinished.pop(entry["id"], None)
        self.unstarted.pop(entry["id"], None)
        first_failure = entry["failed"] and not self.failed
        self.failed = self.failed or first_failure
        return first_failure or not self.unfinished

    def keys(self) -> tuple[Hashable, ...]:
        """Return the keys under which to look for similar stages, the most exact first.

        The coarser ones carry what was learned across a renamed workflow or job.
        """
        workflow = self.memo.value["workflow"]
        where = (*self.key[:2], self.failed, not self.unfinished)
        return (
            (where, workflow, self._names, None),
            (where, None, self._names, None),
            (where, workflow, None, self._count),
            (where, None, None, self._last),
        )


class Runs:
    """The remembered runs, up to `JOBS_KEPT` jobs."""

    def __init__(self, memos: Iterable[Memo], pool_for: PoolFor) -> None:
        self.pool_for = pool_for
        self.examples = Examples()
        self.kept: dict[Run, None] = {}  # oldest first
        self.open: dict[tuple[str, int, int], Run] = {}
        self.recurrences: dict[tuple[str, int, int, bool], Recurrence] = {}  # by `Run.series`
        self._runs_with = Counter[Hashable]()  # by repository and job's name
        self.jobs = self.serial = 0
        self._tidied = -inf
        for memo in sorted(memos, key=lambda memo: int(memo.id.removeprefix(MEMO))):
            self._restore(memo)

    def find(self, job: Job) -> Run | None:
        return self.open.get((job.forge, digest(job.repo), digest(job.run)))

    def begin(self, job: Job) -> Run:
        self.serial += 1
        value = {
            "forge": job.forge,
            "repo": digest(job.repo),
            "repo_name": job.repo,
            "run": digest(job.run),
            "title": job.run[:MAX_NAME],
            "workflow": digest(plain_workflow(job.workflow)),
            "jobs": [],
        }
        if job.scheduled:
            value["scheduled"] = digest(job.workflow)
        return self._open(Memo(f"{MEMO}{self.serial}", value))

    def queue(self, run: Run, job: Job, now: float) -> None:
        entry = Entry(
            id=digest(job.id),
            name=digest(plain_name(job.name)),
            labels=sorted(job.labels),
            queued=now,
            started=None,
            ended=None,
            failed=False,
        )
        run.entries.append(entry)
        self._queued(run, entry, now)

    def start(self, run: Run, job: Job, now: float) -> bool:
        """Note a job's start, and return whether that was not yet known."""
        entry = run.unstarted.get(digest(job.id))
        if entry is not None:
            entry["started"] = now
            self._started(run, entry, now)
        return entry is not None

    def end(self, run: Run, job: Job, now: float) -> None:
        entry = run.unfinished[digest(job.id)]
        entry["ended"], entry["failed"] = now, job.conclusion not in GOOD_ENDS
        self._ended(run, entry, now)

    def mark_scheduled(self, run: Run, job: Job) -> None:
        """Note that a schedule began the run, which a webhook may not have said."""
        self._leave_series(run)
        run.memo.value["scheduled"] = digest(job.workflow)
        self._join_series(run)

    def note_blocked(self, run: Run, live: LiveRun) -> NewJobs | None:
        """Take the run's blocked jobs, and return them if earlier runs leave any unexplained."""
        new = run.new_jobs
        if new is None or new.live is not live:
            new = run.new_jobs = NewJobs(run.title, run.stages, live)
        new.called_off, new.examples = run.failed, self.examples.like(run.stages[-1])
        for job in [job for job in live.blocked.values() if job.id not in new.pools]:
            name = digest(plain_name(job.name))
            new.pools[job.id] = self.pool_for(run.forge, run.repo, job.labels)
            if self._runs_with[run.key[:2], name] - (name in run.names) < MIN_EXAMPLES:
                new.new.add(job.id)
                if name not in run.names:
                    run.memo.value.setdefault("blocked", []).append(name)
                    self.jobs += 1
                    self._note_name(run, name)
        return new if new.new or not new.examples else None

    def tidy(self, now: float) -> None:
        """Close the runs that are over."""
        if now >= self._tidied + TIDY_EVERY:
            self._tidied = now
            for run in list(self.open.values()):
                if now - run.last_event_at > (ABANDONED_AFTER if run.unfinished else OVER_AFTER):
                    self._close(run)

    def make_room(self) -> list[Run]:
        """Forget the oldest runs while there are too many jobs, and return those runs."""
        dropped = []
        while self.jobs > JOBS_KEPT:
            run = next(iter(self.kept))
            self._close(run)
            del self.kept[run]
            self.jobs -= len(run.entries) + len(run.memo.value.get("blocked", ()))
            for stage in run.stages:
                self.examples.remove(stage)
            self._leave_series(run)
            for key in [(run.key[:2], name) for name in run.names]:
                self._runs_with[key] -= 1
                if not self._runs_with[key]:
                    del self._runs_with[key]
            dropped.append(run)
        return dropped

    def _open(self, memo: Memo) -> Run:
        run = Run(memo, self.examples)
        for name in memo.value.get("blocked", ()):
            self.jobs += 1
            self._note_name(run, name)
        if earlier := self.open.get(run.key):
            self._close(earlier)
        self.open[run.key], self.kept[run] = run, None
        return run

    def _close(self, run: Run) -> None:
        if self.open.get(run.key) is run:
            del self.open[run.key]
            run.stages[-1].ended, run.outlooks, run.new_jobs = inf, {}, None

    def _note_name(self, run: Run, name: int) -> None:
        if name not in run.names:
            run.names.add(name)
            self._runs_with[run.key[:2], name] += 1

    def _join_series(self, run: Run) -> None:
        if run.series not in self.recurrences:
            self.recurrences[run.series] = Recurrence(is_scheduled=run.series[-1])
        start = Start(run.began, run.arrivals)
        run.on_schedule = self.recurrences[run.series].add(run.title, start)

    def _leave_series(self, run: Run) -> None:
        if recurrence := self.recurrences.get(run.series):
            recurrence.remove(run.arrivals)
            if not recurrence.starts:
                del self.recurrences[run.series]

    def _queued(self, run: Run, entry: Entry, now: float) -> None:
        self.jobs += 1
        pool = self.pool_for(run.forge, run.repo, entry["labels"])
        run.queue(entry, pool)
        self._note_name(run, entry["name"])
        if not run.stages:
            self._join_series(run)
        elif run.jobs_so_far(pool) == 1 and (recurrence := self.recurrences.get(run.series)):
            recurrence.pool_joined()
        self._enter_stage(run, now)

    def _started(self, run: Run, entry: Entry, now: float) -> None:
        run.unstarted.pop(entry["id"], None)
        if not run.unstarted:
            run.stages[-1].started, run.outlooks = now, {}

    def _ended(self, run: Run, entry: Entry, now: float) -> None:
        run.last_event_at = now
        if run.end(entry):
            self._enter_stage(run, now)

    def _enter_stage(self, run: Run, now: float) -> None:
        if run.stages:
            run.stages[-1].ended = now
            if run.stages[-1].began == now:  # no forecast is ever made from such a one
                self.examples.remove(run.stages.pop())
        run.stages.append(Stage(run.keys(), now, run.arrivals))
        run.last_event_at, run.outlooks = now, {}
        self.examples.add(run.stages[-1])

    def _restore(self, memo: Memo) -> None:
        self.serial = int(memo.id.removeprefix(MEMO))
        run = self._open(memo)
        events = [
            (at, step, entry)
            for entry in run.entries
            for step, at in enumerate((entry["queued"], entry["started"], entry["ended"]))
            if at is not None
        ]
        for at, step, entry in sorted(events, key=lambda item: item[:2]):
            (self._queued, self._started, self._ended)[step](run, entry, at)
