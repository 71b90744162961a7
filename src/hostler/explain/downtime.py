"""Find the times at which hostler itself was not running, as each start records them."""

from dataclasses import dataclass
from itertools import pairwise

from hostler.core.model.records import Decision
from hostler.explain.view import View
from hostler.explain.words import duration

FIRST_READ = 30.0  # a job that is first seen so soon after a start may be from before it
NOTABLE = 1.0


@dataclass(frozen=True, slots=True)
class Downtime:
    """hostler's downtime around one wait."""

    seconds: float = 0.0  # within the wait
    just_before: float = 0.0  # ended as the wait is known to begin, which may be too late
    decisions: tuple[Decision, ...] = ()

    @property
    def sentence(self) -> str:
        said = ""
        if self.seconds >= NOTABLE:
            said = f" hostler was not running for {duration(self.seconds)} of that wait."
        if self.just_before >= NOTABLE:
            said += (
                f" It may have waited up to {duration(self.just_before)} longer: hostler was not "
                "running before it saw the job, and the forge does not say when that was queued."
            )
        return said


async def during(view: View, start: float, end: float, is_start_known: bool = True) -> Downtime:
    kinds = ("hostler.down", "hostler.up")
    found = await view.between(start if is_start_known else start - FIRST_READ, end, kinds, "")
    if found and found[0].kind == "hostler.up":
        found[:0] = await view.between(0.0, found[0].at, kinds[:1], "", limit=1)
    spans = [pair for pair in pairwise(found) if tuple(each.kind for each in pair) == kinds]
    return Downtime(
        round(sum(max(0.0, up.at - max(down.at, start)) for down, up in spans), 3),
        0.0 if is_start_known else sum(up.at - down.at for down, up in spans if up.at <= start),
        tuple(up for _, up in spans),
    )
