"""Turns records into sums of time and money, by UTC day.

A machine is charged for as long as it exists. Parts of that time are charged once more, to booting,
to jobs and to leases. A job is charged through its runner, which has only that one, so no job is
charged twice however many forges and reports show it.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from hostler.core.model import spans
from hostler.core.model.records import Job, Lease, Machine, Runner, RunnerState
from hostler.core.model.spans import Part, Span

DAY = 86400
ROUNDING = 1.0  # forges give whole seconds, so a job may seem to outlast its runner by this much


class Key(NamedTuple):
    day: int  # since 1970
    part: str
    pool: str
    repo: str = ""
    workflow: str = ""
    job: str = ""


@dataclass(slots=True)
class Amount:
    jobs: int = 0
    seconds: float = 0.0  # of one slot
    cost: float = 0.0

    def add(self, other: "Amount", sign: int = 1) -> None:
        self.jobs += sign * other.jobs
        self.seconds += sign * other.seconds
        self.cost += sign * other.cost


class Charges:
    """Adds up records. Live machines count until `now`, and live work until `seen_at`."""

    def __init__(self, now: float, seen_at: float) -> None:
        self.sums: dict[Key, Amount] = defaultdict(Amount)
        self._now, self._seen_at = now, seen_at

    def add_machine(self, machine: Machine) -> None:
        if machine.confirmed_at is None:
            return  # it was never made
        start, booted_at, end = self._life(machine)
        self.add_span(spans.whole(Part.MACHINE, machine, start, end))
        self.add_span(spans.whole(Part.BOOTING, machine, start, booted_at))
        self.add_span(spans.of_machine(machine, end))
        if machine.billing_period and not (machine.live or machine.rebuilt_as):
            unused = -(end - (machine.paid_since or start)) % machine.billing_period
            key = Key(int(end // DAY), Part.MACHINE, machine.pool)
            self.sums[key].cost += machine.price * unused / 3600

    def add_lease(self, lease: Lease, machine: Machine | None) -> None:
        self.add_span(spans.of_lease(lease, machine, self._seen_at))

    def add_runner(self, runner: Runner, machine: Machine | None, jobs: Iterable[Job]) -> None:
        """Charge a runner's job, if it had one. `jobs` are those that it names or that name it."""
        job = max(jobs, key=lambda job: _likelihood(runner, job), default=None)
        if runner.working_at is None and not (job or runner.usage):
            return
        price = machine.price / spans.usable_slots(machine) if machine else runner.price
        start, end = time_of(runner, job, self._seen_at)
        names = (job.repo, job.workflow, job.name) if job else ()
        self.add_span(Span(Part.JOBS, runner.pool, start, end, 1, price), *names)
        self.sums[Key(int(start // DAY), Part.JOBS, runner.pool, *names)].jobs += 1
        if machine:  # an agentless one may be seen as ready only after its job, or never
            made_at, booted_at, _ = self._life(machine)
            overlap = max(start, made_at), min(end, booted_at)
            self.add_span(Span(Part.BOOTING, runner.pool, *overlap, -1, -price))

    def _life(self, machine: Machine) -> tuple[float, float, float]:
        """Return when a machine began, ended its boot and ended. One never ready only booted."""
        end = self._now if machine.live else machine.since
        start = min(at for at in (machine.sent_at, machine.confirmed_at, end) if at is not None)
        return start, end if machine.ready_at is None else machine.ready_at, end

    def add_span(self, span: Span | None, *names: str) -> None:
        if span is None:
            return
        for day in range(int(span.start // DAY), int(span.end // DAY) + 1):
            seconds = min(span.end, (day + 1) * DAY) - max(span.start, day * DAY)
            if seconds > 0:
                amount = Amount(0, seconds * span.slots, seconds * span.price / 3600)
                self.sums[Key(day, span.part, span.pool, *names)].add(amount)


def time_of(runner: Runner, job: Job | None, now: float) -> tuple[float, float]:
    """Return when a runner's job ran: by its forge, or else its guest, or else as we saw it.

    Only the length is taken from another clock. It is fitted into the runner's life.
    """
    born = runner.created_at
    last = max(born, runner.since if runner.state is RunnerState.FINISHED else now)
    start = last if runner.working_at is None else runner.working_at
    if job and job.ran and job.runner == runner.id:
        start, seconds = job.ran[0], job.ran[1] - job.ran[0]
    else:
        seconds = runner.usage.seconds if runner.usage else last - start
    if runner.lost:  # a forge shows such a job as running until it is told otherwise
        seconds = min(seconds, last - max(born, min(start, runner.working_at or start)))
    seconds = max(0.0, min(seconds, last - born + ROUNDING))
    start = max(born, min(start, last - seconds))
    return start, start + seconds


def _likelihood(runner: Runner, job: Job) -> tuple[bool, bool, bool, float]:
    """Rank a job as the runner's own, among other attempts, copies and other forges' records."""
    return job.id == runner.job, job.runner == runner.id, job.forge == runner.forge, -job.created_at
