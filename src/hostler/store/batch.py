"""`Batch`: the records and decisions of one step, ready to commit."""

from dataclasses import dataclass, field
from typing import Any

from hostler.core.engine import Step
from hostler.core.model.records import Decision
from hostler.store.codec import encode, kind_of


@dataclass(frozen=True, slots=True)
class Batch:
    """A copy of the step's data, so another thread can commit it while the core goes on."""

    now: float
    records: tuple[tuple[str, bool, dict[str, Any]], ...] = field(repr=False)  # kind, live, fields
    decisions: tuple[Decision, ...]

    @classmethod
    def of(cls, step: Step) -> "Batch":
        records = tuple((kind_of(record), record.live, encode(record)) for record in step.records)
        return cls(step.now, records, tuple(step.decisions))
