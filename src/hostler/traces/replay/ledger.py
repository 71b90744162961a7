"""Records what happened to each job and machine in a replay, and computes the figures."""

import csv
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import ceil, inf
from typing import TextIO

from hostler.core.reports import Power
from hostler.traces.replay.needs import Needs, run_times
from hostler.traces.replay.quiet_weeks import Skip
from hostler.traces.trace_file import TraceJob

Span = tuple[float, float]


@dataclass(slots=True, eq=False)
class JobEntry:
    job: TraceJob
    needs: Needs
    pool: str = ""  # empty: it ran elsewhere, or never
    queued: float = 0.0  # in the replay, which may differ from the trace
    started: float | None = None
    ended: float = inf
    killed: bool = False


@dataclass(slots=True, eq=False)
class MachineEntry:
    pool: str
    price: float
    billing_period: float
    created: float
    ready: float | None = None
    deleted: float = 0.0  # when its delete was over
    paid_since: float | None = None  # if it is rebuilt: when its server was created
    handed_on: bool = False  # its server was rebuilt, so the next machine pays for the rest
    first_job: JobEntry | None = None
    idle: list[Span] = field(default_factory=list)  # ready, with no job
    asleep: list[Span] = field(default_factory=list)
    _power: Power = Power.STARTING
    _since: float = 0.0  # when it last became idle, or was suspended
    _jobs: int = 0  # that are running

    def switch(self, power: Power, now: float) -> None:
        """Record a change of power, closing any idle or suspended span."""
        if now > self._since:
            if self._power is Power.SUSPENDED:
                self.asleep.append((self._since, now))
            elif self._power is Power.RUNNING and not self._jobs:
                self.idle.append((self._since, now))
        if power is Power.RUNNING and self.ready is None:
            self.ready = now
        self._power, self._since = power, now

    def job_started(self, job: JobEntry, now: float) -> None:
        self.switch(self._power, now)
        self.first_job = self.first_job or job
        self._jobs += 1

    def job_ended(self, now: float) -> None:
        self._jobs, self._since = self._jobs - 1, now

    def billed(self, since: float) -> float:
        """Return the seconds that are paid for after `since`."""
        if not self.billing_period:
            return _after([(self.created, self.deleted)], since) - _after(self.asleep, since)
        start = self.paid_since or self.created
        periods = ceil((self.deleted - start) / self.billing_period - 1e-9)
        end = self.deleted if self.handed_on else start + periods * self.billing_period
        return _after([(self.created, end)], since)

    def wasted(self, since: float) -> float:
        """Return the idle seconds after `since`; if it never got a job, all that were billed."""
        return self.billed(since) if self.first_job is None else _after(self.idle, since)


def _after(spans: Sequence[Span], since: float) -> float:
    return sum(max(0.0, end - max(start, since)) for start, end in spans)


@dataclass(frozen=True, slots=True)
class Figures:
    jobs: int
    mean_wait_s: float
    p50_wait_s: float
    p90_wait_s: float
    p95_wait_s: float
    max_wait_s: float
    runs: int
    mean_run_wait_s: float  # of each run's longest
    p95_run_wait_s: float
    mean_run_time_s: float  # from its first job's queueing to its last job's end
    p95_run_time_s: float
    mean_run_delay_s: float  # how much of that time it would save if no job waited
    machines: int
    unused_machines: int
    machine_hours: float
    idle_machine_hours: float
    cost: float
    killed_jobs: int  # by `max_job_time`


@dataclass(slots=True)
class Ledger:
    jobs: list[JobEntry]
    machines: list[MachineEntry]
    skips: list[Skip] = field(default_factory=list)

    @property
    def began(self) -> float:
        return self.jobs[0].job.queued_at

    @property
    def elsewhere(self) -> int:
        return sum(entry.started is not None and not entry.pool for entry in self.jobs)

    @property
    def unserved(self) -> int:
        return sum(entry.started is None for entry in self.jobs)

    def figures(self, learning: float = 0.0, pool: str | None = None) -> Figures:
        """Return the figures of one pool or of all, without the first `learning` seconds."""
        since = self.began + learning
        jobs = [e for e in self.jobs if e.pool and pool in (None, e.pool)]
        jobs = [entry for entry in jobs if entry.job.queued_at >= since]
        waits = [(entry.started or 0.0) - entry.queued for entry in jobs]
        longest: dict[object, float] = {}
        for entry, wait in zip(jobs, waits, strict=True):
            run = entry.job.run or entry
            longest[run] = max(wait, longest.get(run, 0.0))
        waits, by_run = sorted(waits), sorted(longest.values())
        times, delays = self._run_times({entry.needs.run for entry in jobs})
        machines = [machine for machine in self.machines if pool in (None, machine.pool)]

        def total(of: Callable[[MachineEntry, float], float]) -> float:
            def after(at: float) -> float:
                return sum(of(machine, at) for machine in machines if machine.deleted >= at)

            return after(since) + sum(skip.correction(after, since) for skip in self.skips)

        return Figures(
            jobs=len(waits),
            mean_wait_s=_mean(waits),
            p50_wait_s=percentile(waits, 0.5),
            p90_wait_s=percentile(waits, 0.9),
            p95_wait_s=percentile(waits, 0.95),
            max_wait_s=percentile(waits, 1.0),
            runs=len(by_run),
            mean_run_wait_s=_mean(by_run),
            p95_run_wait_s=percentile(by_run, 0.95),
            mean_run_time_s=_mean(times),
            p95_run_time_s=percentile(times, 0.95),
            mean_run_delay_s=_mean(delays),
            machines=round(total(lambda *_: 1)),
            unused_machines=round(total(lambda machine, _: machine.first_job is None)),
            machine_hours=round(total(MachineEntry.billed) / 3600, 4),
            idle_machine_hours=round(total(MachineEntry.wasted) / 3600, 4),
            cost=round(total(lambda machine, at: machine.billed(at) * machine.price) / 3600, 4),
            killed_jobs=sum(entry.killed for entry in jobs),
        )

    def _run_times(self, runs: set[int]) -> tuple[list[float], list[float]]:
        """Return the sorted times of those runs that ended, and what waiting added to each."""
        jobs, needs = [e.job for e in self.jobs], [e.needs for e in self.jobs]
        times = run_times(jobs, needs, [e.ended - e.queued for e in self.jobs])
        best = run_times(jobs, needs, [e.ended - (e.started or 0.0) for e in self.jobs])
        ended = [run for run in sorted(runs) if times[run] < inf]
        return sorted(times[run] for run in ended), [times[run] - best[run] for run in ended]

    def write_machines(self, file: TextIO) -> None:
        def seconds(at: float | None) -> str:
            return "" if at is None else f"{at - self.began:.3f}".rstrip("0").rstrip(".")

        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("created_s", "ready_s", "started_s", "deleted_s", "job_row"))
        for machine in self.machines:
            first = machine.first_job
            started = first.started if first else None
            times = (machine.created, machine.ready, started, machine.deleted)
            writer.writerow((*map(seconds, times), first.job.row if first else ""))


def _mean(values: Sequence[float]) -> float:
    return round(sum(values) / max(1, len(values)), 3)


def percentile(ordered: Sequence[float], share: float) -> float:
    return round(ordered[max(0, ceil(share * len(ordered)) - 1)], 3) if ordered else 0.0
