"""Spans of time that bear on cost, and that a record forgets when it moves on.

A machine may be suspended many times, and a caller's lease may hold one slot after another. So the
core stores each such span as it ends, in a memo of its own that is never loaded again. `costs/`
reads those memos, and calls the same functions for the spans that are still open.
"""

from enum import StrEnum
from typing import NamedTuple

from hostler.core.model.records import Lease, LeaseState, Machine, MachineState, Memo

MEMOS = "span/"  # how the memos' names begin


class Part(StrEnum):
    """What a span of time is. Idle time is what the others leave of a machine's."""

    MACHINE = "machine"
    UNBILLED = "unbilled"
    BOOTING = "booting"
    JOBS = "jobs"
    LEASES = "leases"


class Span(NamedTuple):
    part: str
    pool: str
    start: float
    end: float
    slots: int
    price: float  # of all those slots, for an hour

    def memo(self, owner: str) -> Memo:
        return Memo(f"{MEMOS}{owner}/{self.start!r}", list(self), live=False)


def usable_slots(machine: Machine) -> int:
    return min(machine.slots, machine.max_uses or machine.slots)


def whole(part: Part, machine: Machine, start: float, end: float) -> Span:
    """Return a span that takes all of a machine's slots."""
    return Span(part.value, machine.pool, start, end, usable_slots(machine), machine.price)


def of_machine(machine: Machine, now: float) -> Span | None:
    """Return the span of a machine's present state, if it is resuming or is not billed."""
    if machine.state is MachineState.RESUMING:
        return whole(Part.BOOTING, machine, machine.since, now)
    if machine.state is MachineState.SUSPENDED and not machine.billing_period:
        return whole(Part.UNBILLED, machine, machine.since, now)
    return None


def of_lease(lease: Lease, machine: Machine | None, now: float) -> Span | None:
    """Return the span for which a caller has held its present slot, if it holds one."""
    if lease.forge or lease.state is not LeaseState.HELD or machine is None:
        return None
    price = machine.price / usable_slots(machine)
    return Span(Part.LEASES.value, lease.pool, lease.since, now, 1, price)
