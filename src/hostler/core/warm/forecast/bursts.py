"""Learn how many more jobs come within a lead of the first.

Quiet and busy times are learned apart.
"""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import chain, repeat
from math import expm1, log2

from hostler.core.warm.forecast import run_shares
from hostler.core.warm.forecast.odds import Tail

BANDS = 24  # of the arrivals expected in one boot time, each a factor of 2 wide
QUIETEST = 2.0**-16
MEMORY = 150  # bursts in each band
PRIOR = 4.0  # bursts: until a band has had so many, the other bands count for more
MAX_SIZE = 1000
MAX_OPEN = 16
NEGLIGIBLE = 1e-3


@dataclass(slots=True)
class _Burst:
    began: float
    lead: float
    expected: float
    # For each job: had the first come at any time in a lead, would this one have come in it too?
    portions: Tail = field(default_factory=list)
    runs: list[Hashable] = field(default_factory=list)  # of those jobs


def _band(expected: float) -> int:
    return min(BANDS - 1, int(log2(max(1.0, expected / QUIETEST))))


class Bursts:
    def __init__(self) -> None:
        # The last of each is for all bands together.
        self.seen = [0] * (BANDS + 1)
        self.tails: list[Tail] = [[1.0] for _ in range(BANDS + 1)]
        self.saved = [[1.0] for _ in range(BANDS + 1)]  # see `run_shares.of_burst`
        self._open: deque[_Burst] = deque()
        self._known: dict[int, tuple[Tail, list[float]]] = {}

    def begin(self, now: float, lead: float, expected: float) -> None:
        """Open a burst for an arrival. `expected` is the number of arrivals expected in a lead."""
        self.close(now)
        if len(self._open) < MAX_OPEN:
            self._open.append(_Burst(now, lead, max(expected, QUIETEST)))

    def count(self, now: float, cause: float, run: Hashable) -> None:
        """Add a job to the open bursts. `cause` is when its run began if that announced it."""
        for burst in self._open:
            left = 1 - (now - burst.began) / burst.lead
            if left > 0 and cause >= burst.began and len(burst.portions) < MAX_SIZE:
                burst.runs.append(run or len(burst.runs))
                burst.portions.append(expm1(-burst.expected * left) / expm1(-burst.expected))

    def close(self, now: float) -> None:
        """Learn from the bursts whose lead has passed."""
        while self._open and self._open[0].began + self._open[0].lead <= now:
            burst = self._open.popleft()
            self._known.clear()
            saved = run_shares.of_burst(burst.portions, burst.runs)
            for band in (_band(burst.expected), BANDS):
                self.seen[band] = min(MEMORY, self.seen[band] + 1)
                self.tails[band] = _mix(self.tails[band], burst.portions, 1 / self.seen[band])
                self.saved[band] = _mix(self.saved[band], saved, 1 / self.seen[band])

    def tail(self, expected: float) -> tuple[Tail, list[float]]:
        """Return the chances of at least 1, 2, ... jobs in one lead, given that one comes.

        With them comes the share of each of those jobs in its run's wait.
        """
        band = _band(expected)
        if band not in self._known:
            trust = self.seen[band] / (self.seen[band] + PRIOR)
            tail = _mix(self.tails[BANDS], self.tails[band], trust)
            saved = run_shares.levelled(_mix(self.saved[BANDS], self.saved[band], trust))
            pairs = zip(chain(saved, repeat(0.0)), tail, strict=False)
            self._known[band] = tail, [min(1.0, part / chance) for part, chance in pairs]
        return self._known[band]


def _mix(old: Tail, new: Tail, portion: float) -> Tail:
    mixed = [chance * (1 - portion) for chance in old] + [0.0] * (len(new) - len(old))
    mixed[: len(new)] = [a + portion * b for a, b in zip(mixed, new, strict=False)]
    while len(mixed) > 1 and mixed[-1] < NEGLIGIBLE:
        mixed.pop()
    return mixed
