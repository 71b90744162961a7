"""Counts levels and waits for the charts, step by step.

A job's wait is counted once, as soon as the forge has said which job a runner had.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf, log

from cachetools import TTLCache

from hostler.core.model.records import Job, Lease, LeaseState, Machine, Record, Runner
from hostler.core.model.records import RunnerState as R
from hostler.core.queries import ALL, Queries, is_queued
from hostler.explain import waits
from hostler.explain.answer import Wait
from hostler.server.dashboard.series import Key, Series, Sums

SEEN = ("seen", ALL)  # seconds for which hostler ran
NAMED_WITHIN = 900.0  # how long after a runner's end the forge may still name its job
MIN_WAIT, BIN_GROWTH = 0.05, 1.08  # so a percentile is within 4% of the true one


@dataclass(slots=True)
class _Served:
    """A runner and its machine, tracked until the wait of the runner's job is counted."""

    runner: Runner
    machine: Machine
    counted: bool = False


class Tally:
    def __init__(self, queries: Queries, series: Series, now: float) -> None:
        self._queries = queries
        self.series = series
        self._at = min(series.until or now, now)
        self._levels: dict[Key, float] = {}
        self._amounts: Sums = defaultdict(float)
        self._served: dict[str, _Served] = {}  # by runner
        # By runner: those that finished before the forge said which job they ran.
        self._unnamed: TTLCache[str, _Served] = TTLCache(inf, NAMED_WITHIN, lambda: self._at)
        self._answered: dict[str, float] = {}  # by lease, the start of its last counted wait
        # Followed step by step, since a look at every job would hold up a large fleet's loop.
        self._queued = {key for key, j in queries.jobs.items() if is_queued(j) and not j.anonymous}
        for records in (queries.runners, queries.leases):
            self.observe(records.values(), self._at)
        self._amounts.clear()  # their waits were counted before the restart
        self.advance(now)
        self.sample()

    def advance(self, now: float) -> None:
        """Add everything that has accrued up to `now` to the series."""
        self._at = now = max(now, self._at)
        self.series.count(now, self._levels, self._amounts)
        self._amounts.clear()
        self._unnamed.expire()

    def sample(self) -> None:
        """Read the current counts of queued jobs and of busy, idle and starting slots."""
        self._levels = {SEEN: 1.0}
        nameless = sum(forge.anonymous_jobs() for forge in self._queries.forges())
        for pool, level in self._queries.levels(len(self._queued) + nameless).items():
            self._levels |= {(name, pool): count for name, count in vars(level).items() if count}

    def observe(self, records: Iterable[Record], now: float) -> None:
        """Count the waits that have ended with the records that a step changed."""
        jobs = []
        for record in records:
            if isinstance(record, Runner):
                self._runner(record, now)
            elif isinstance(record, Lease) and not record.forge:
                self._lease(record, now)
            elif isinstance(record, Job):
                (self._queued.add if is_queued(record) else self._queued.discard)(record.id)
                if record.runner:
                    jobs.append(record)
        for job in jobs:
            if served := self._served.get(job.runner) or self._unnamed.get(job.runner):
                self._job(served, job, now)

    def _runner(self, runner: Runner, now: float) -> None:
        served = self._served.get(runner.id) or self._unnamed.get(runner.id)
        if served is None:
            machine = self._queries.machines.get(runner.machine)
            if machine is None or runner.state is R.FINISHED:
                return
            served = self._served[runner.id] = _Served(runner, machine)
        forge = self._queries.forge(runner.forge)
        if forge and (job := forge.recent_job(runner.job)):
            self._job(served, job, now)
        if runner.state is R.FINISHED:
            self._served.pop(runner.id, None)
            if not served.counted:
                self._unnamed.setdefault(runner.id, served)

    def _job(self, served: _Served, job: Job, now: float) -> None:
        if not served.counted and (wait := waits.of_job(job, served.runner, served.machine, now)):
            self._count_wait(served.runner.pool, wait)
        served.counted = True

    def _lease(self, lease: Lease, now: float) -> None:
        holds = lease.state is LeaseState.HELD and lease.ending is None
        machine = self._queries.machines.get(lease.machine) if holds else None
        if not lease.live:
            self._answered.pop(lease.id, None)
        elif machine and self._answered.get(lease.id, 0.0) < lease.asked_at:
            self._answered[lease.id] = lease.asked_at
            self._count_wait(lease.pool, waits.split(lease.asked_at, now, machine, now))

    def _count_wait(self, pool: str, wait: Wait) -> None:
        number = round(log(max(wait.total, MIN_WAIT) / MIN_WAIT, BIN_GROWTH))
        self._amounts["waits", pool, str(number)] += 1
        for part, seconds in waits.parts(wait).items():
            self._amounts["waited", pool, part.value] += seconds
