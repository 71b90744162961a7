"""Accounts for machines' time and jobs' waits, step by step.

A machine is charged for as long as it exists. Parts of that time are also charged to `booting` and
to `jobs`, so the remainder is idle. A job's time is charged once more to its workflow, backdated to
its start, as soon as the forge says which job it is.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf, log
from typing import NamedTuple

from cachetools import TTLCache

from hostler.core.model.records import ON_THE_WAY, Job, Lease, LeaseState, Machine, Record, Runner
from hostler.core.model.records import RunnerState as R
from hostler.core.queries import ALL, Queries, is_queued
from hostler.explain import waits
from hostler.explain.answer import Wait
from hostler.server.dashboard.series import Key, Series, Sums

SEEN = ("seen", ALL)  # seconds for which hostler ran
CALLERS = "(leases)"  # in place of a repository
MAX_NAME = 120
NAMED_WITHIN = 900.0  # how long after a runner's end the forge may still name its job
MIN_WAIT, BIN_GROWTH = 0.05, 1.08  # so a percentile is within 4% of the true one


class _Charge(NamedTuple):
    """A cost that accrues for as long as it is open."""

    part: str  # machine, booting, jobs or workflow
    whose: Key  # a pool, and for a workflow its repository and name
    share: float  # of a machine
    price: float  # of a whole one, for an hour


@dataclass(slots=True)
class _Served:
    """A runner and its machine, tracked until the runner's job is accounted for."""

    runner: Runner
    machine: Machine
    workflow: Key = ()  # once the forge has named its job


class Ledger:
    def __init__(self, queries: Queries, series: Series, now: float) -> None:
        """Start from the core's state, assuming that nothing has changed since the series ended."""
        self._queries = queries
        self.series = series
        self._began = self._at = min(series.until or now, now)
        self._charges: dict[tuple[str, str], _Charge] = {}  # by part, and the record's id
        self._users: dict[Key, int] = defaultdict(int)  # how many charges make up each rate
        self._rates: Sums = defaultdict(float)
        self._levels: dict[Key, float] = {}
        self._amounts: Sums = defaultdict(float)
        self._served: dict[str, _Served] = {}  # by runner
        # By runner: those that finished before the forge said which job they ran.
        self._unnamed: TTLCache[str, _Served] = TTLCache(inf, NAMED_WITHIN, lambda: self._at)
        self._answered: dict[str, float] = {}  # by lease, the start of its last counted wait
        # Followed step by step, since a look at every job would hold up a large fleet's loop.
        self._queued = {key for key, j in queries.jobs.items() if is_queued(j) and not j.anonymous}
        for records in (queries.machines, queries.runners, queries.leases):
            self.observe(records.values(), self._at)
        self._amounts.clear()  # their waits were counted before the restart
        self.advance(now)
        self.sample()

    def advance(self, now: float) -> None:
        """Add everything that has accrued up to `now` to the series."""
        self._at = now = max(now, self._at)
        self.series.count(now, self._rates | self._levels, self._amounts)
        self._amounts.clear()
        self._unnamed.expire()

    def sample(self) -> None:
        """Read the current counts of queued jobs and of busy, idle and starting slots."""
        self._levels = {SEEN: 1.0}
        nameless = sum(forge.anonymous_jobs() for forge in self._queries.forges())
        for pool, level in self._queries.levels(len(self._queued) + nameless).items():
            self._levels |= {(name, pool): count for name, count in vars(level).items() if count}

    def observe(self, records: Iterable[Record], now: float) -> None:
        """Open and close charges for the records that a step changed."""
        jobs = []
        for record in records:
            if isinstance(record, Machine):
                self._machine(record, now)
            elif isinstance(record, Runner):
                self._runner(record, now)
            elif isinstance(record, Lease) and not record.forge:
                self._lease(record, now)
            elif isinstance(record, Job):
                (self._queued.add if is_queued(record) else self._queued.discard)(record.id)
                if record.runner:
                    jobs.append(record)
        for job in jobs:
            if served := self._served.get(job.runner) or self._unnamed.get(job.runner):
                self._name(served, job, now)

    def _machine(self, machine: Machine, now: float) -> None:
        billed = self._queries.is_billed(machine)
        booting = billed and machine.state in ON_THE_WAY
        for part, charged in (("machine", billed), ("booting", booting)):
            charge = _Charge(part, (machine.pool,), 1.0, machine.price) if charged else None
            self._charge(part, machine.id, charge, now)
        provider = self._queries.spec.providers.get(machine.provider)
        period = provider.billing_period if provider else 0.0
        if not machine.live and (unused := machine.paid_ahead(now, period)):
            self._amounts["machine_cost", machine.pool] += machine.price * unused / 3600

    def _runner(self, runner: Runner, now: float) -> None:
        served = self._served.get(runner.id) or self._unnamed.get(runner.id)
        if served is None:
            machine = self._queries.machines.get(runner.machine)
            if machine is None or runner.state is R.FINISHED:
                return
            served = self._served[runner.id] = _Served(runner, machine)
        works = runner.working_at is not None and runner.state is not R.FINISHED
        self._work(runner.id, served.machine if works else None, served.workflow, now)
        forge = self._queries.forge(runner.forge)
        if forge and (job := forge.recent_job(runner.job)):
            self._name(served, job, now)
        if runner.state is R.FINISHED:
            self._served.pop(runner.id, None)
            if not served.workflow:
                self._unnamed.setdefault(runner.id, served)

    def _name(self, served: _Served, job: Job, now: float) -> None:
        """Charge a runner's time to its job's workflow, and count the job's wait once."""
        runner, machine = served.runner, served.machine
        earlier, workflow = served.workflow, (job.repo[:MAX_NAME], job.workflow[:MAX_NAME])
        if earlier == workflow or (earlier and runner.state is R.FINISHED):
            return
        served.workflow = workflow  # a webhook may have left out what a poll now adds
        if runner.working_at is not None:
            self._work(runner.id, machine, served.workflow, max(runner.working_at, self._began))
            if runner.state is R.FINISHED:
                self._work(runner.id, None, (), runner.since)
        if not earlier and (wait := waits.of_job(job, runner, machine, now)):
            self._count_wait(runner.pool, wait)

    def _lease(self, lease: Lease, now: float) -> None:
        holds = lease.state is LeaseState.HELD and lease.ending is None
        machine = self._queries.machines.get(lease.machine) if holds else None
        if not lease.live:
            self._answered.pop(lease.id, None)
        elif machine and self._answered.get(lease.id, 0.0) < lease.asked_at:
            self._answered[lease.id] = lease.asked_at
            self._count_wait(lease.pool, waits.split(lease.asked_at, now, machine, now))
        self._work(lease.id, machine, (CALLERS, ""), now)

    def _work(self, name: str, machine: Machine | None, workflow: Key, at: float) -> None:
        """Open the charges for a runner or lease that works on `machine`. None closes them."""
        job = named = None
        if machine is not None:
            share = 1 / min(machine.slots, machine.max_uses or machine.slots)
            job = _Charge("jobs", (machine.pool,), share, machine.price)
            if workflow:
                named = _Charge("workflow", (machine.pool, *workflow), share, machine.price)
        self._charge("jobs", name, job, at)
        self._charge("workflow", name, named, at)

    def _charge(self, part: str, name: str, new: _Charge | None, at: float) -> None:
        old = self._charges.get((part, name))
        if old == new:
            return
        if old is not None:
            del self._charges[part, name]
            self._shift(old, -1, at)
        if new is not None:
            self._charges[part, name] = new
            self._shift(new, 1, at)

    def _shift(self, charge: _Charge, sign: int, at: float) -> None:
        """Add or remove a charge's rate as of `at`.

        `advance` applies each rate from its own last call, so a one-off amount corrects the
        difference.
        """
        for unit, rate in (("seconds", charge.share), ("cost", charge.share * charge.price / 3600)):
            if rate:
                key = (f"{charge.part}_{unit}", *charge.whose)
                self._rates[key] += sign * rate
                self._amounts[key] += sign * rate * (self._at - at)
                self._users[key] += sign
                if not self._users[key]:
                    del self._users[key], self._rates[key]

    def _count_wait(self, pool: str, wait: Wait) -> None:
        number = round(log(max(wait.total, MIN_WAIT) / MIN_WAIT, BIN_GROWTH))
        self._amounts["waits", pool, str(number)] += 1
        for part, seconds in waits.parts(wait).items():
            self._amounts["waited", pool, part.value] += seconds
