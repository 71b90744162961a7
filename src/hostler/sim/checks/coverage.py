"""Count the cases that each checker has checked, and those that it has exempted,
with the reasons.
"""

from collections import Counter
from dataclasses import dataclass
from enum import Enum
from typing import Any


class Case(Enum):
    """A kind of case that is checked, with its invariant."""

    __hash__ = object.__hash__  # an Enum's own is slow, and these are counted at every step

    ENDINGS = 1, "runners that hostler ends"
    SLOTS = 2, "slots that are taken"
    REBUILDS = 2, "servers that are rebuilt"
    CREATES = 3, "creates, against the caps"
    BUDGETS = 3, "creates, against a budget"
    RESOURCES = 3, "creates, against caps in CPUs or memory"
    PLACES_IN_USE = 3, "machines with a shape, against max_in_use"
    MENUS = 3, "audits of a menu's adverts"
    REQUESTS = 4, "creates with a shape"
    SIZES = 4, "jobs and callers with a shape"
    GROWN = 4, "leases with more memory"
    LANDINGS = 4, "leases that are placed"
    CALLERS = 5, "callers that are placed"
    PROMISES = 5, "callers that a pool with shapes admits"
    SURPLUSES = 6, "audits for a surplus that is kept"
    STAGES = 6, "deletes, against the spares for a next stage"
    PERIODS = 6, "audits of a rebuilt machine's paid period"
    DELETES = 7, "deletes, but for used-up machines"
    RETIREMENTS = 7, "retirements"
    CALLS = 8, "calls about a machine or runner"
    JOBS = 9, "jobs"
    SHORTAGES = 9, "audits of jobs that wait"
    SERIES = 10, "creates, against a run of failures"
    POLLS = 10, "polls of a forge that has quick ones"
    RERUNS = 10, "re-runs after a lack of memory"
    RUNS = 11, "runs that settle"
    STRANDED = 11, "audits of a job or runner that has lost the other"
    STEPS = 12, "steps"
    PLACES = 13, "leases that are opened while another pool waits"
    TURNS = 13, "leases that are opened while another shape waits"
    ABSENCES = 14, "jobs and machines that are taken to be over"
    CAUSES = 15, "causes that are given"
    ALARMS = 15, "audits of the stall alarm"
    CHOICES = 16, "choices among providers"
    FALLBACKS = 16, "warm machines that go for a new config"


@dataclass(frozen=True, slots=True)
class Coverage:
    """The counts of checked and exempt cases, each by case and reason."""

    checked: Counter[tuple[Case, str]]
    exempt: Counter[tuple[Case, str]]

    @classmethod
    def empty(cls) -> "Coverage":
        return cls(Counter(), Counter())

    def check(self, case: Case, ground: str = "") -> None:
        self.checked[case, ground] += 1

    def note_exempt(self, case: Case, reason: str) -> None:
        self.exempt[case, reason] += 1

    def note(self, case: Case, exemption: str) -> bool:
        """Count a case, as exempt if there is a reason. Return True if it is to be checked."""
        (self.exempt if exemption else self.checked)[case, exemption] += 1
        return not exemption

    def add(self, other: "Coverage") -> None:
        self.checked.update(other.checked)
        self.exempt.update(other.exempt)

    def report(self) -> list[dict[str, Any]]:
        rows = []
        for case in Case:
            checked, exempt = (
                {reason: n for (of, reason), n in sorted(counts.items(), key=str) if of is case}
                for counts in (self.checked, self.exempt)
            )
            rows.append({
                "invariant": case.value[0],
                "case": case.value[1],
                "checked": sum(checked.values()),
                "exempt": sum(exempt.values()),
                "grounds": {ground: n for ground, n in checked.items() if ground},
                "exemptions": exempt,
            })  # fmt: skip
        return rows


def first_true(reasons: dict[str, object]) -> str:
    return next((reason for reason, holds in reasons.items() if holds), "")
