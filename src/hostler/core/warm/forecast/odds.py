"""Add up the chances of jobs, and work out how many spare slots those are worth."""

from collections.abc import Sequence
from math import exp, sqrt
from typing import NamedTuple

HORIZONS = (1 / 3, 1.0, 2.5)  # in boot times
STICKINESS = 3.0  # the chances waver, and a spare that is removed is often made again
ADDED_EXACTLY = 12  # the sum of any more is close to normal
NORMAL_POINTS = (
    (-3.7504, 0.00055), (-2.3668, 0.03076), (-1.1544, 0.24012), (0.0, 0.45714),
    (1.1544, 0.24012), (2.3668, 0.03076), (3.7504, 0.00055),
)  # fmt: skip

Chances = dict[int, float]  # of exactly so many jobs
Tail = list[float]  # the chance of at least 1, 2, ... jobs


class Prices(NamedTuple):
    """The costs that a spare is weighed by, in seconds of one idle slot."""

    wait: float  # a second of one job's waiting
    lead: float  # the time that a spare takes to be ready, and so the most that it saves
    waste: float  # making a spare and removing it unused
    period: float = 0.0  # the least that is billed
    jobs_a_period: float = 0.0  # those that no run announces

    @property
    def negligible(self) -> float:
        """A chance that is far too small to pay for a spare."""
        return 0.01 / (1 + self.wait)

    @property
    def worth(self) -> float:
        """What a ready spare is worth when a job takes it."""
        return self.wait * self.lead + STICKINESS * self.waste


def mean(chances: Chances) -> float:
    return sum(count * chance for count, chance in chances.items())


def up_to(most: int, chances: Chances) -> Chances:
    """Return the chances with each count above `most` taken as `most`."""
    limited: Chances = {}
    for count, chance in chances.items():
        limited[min(most, count)] = limited.get(min(most, count), 0.0) + chance
    return limited


def total(tail: Tail, others: Sequence[Chances], most: int, negligible: float) -> Tail:
    """Return the tail of a sum of independent counts, up to `most`."""
    if len(others) > ADDED_EXACTLY:
        others = sorted(others, key=mean, reverse=True)
        others[ADDED_EXACTLY:] = [_about_normal(others[ADDED_EXACTLY:])]
    for chances in sorted(others, key=max):  # the short ones first, while the tail is short
        length = min(most, len(tail) + max(chances))
        summed = [0.0] * length
        for count, chance in chances.items():
            for i, at_least in enumerate(([1.0] * count + tail)[:length]):
                summed[i] += chance * at_least
        while summed and summed[-1] < negligible:
            summed.pop()
        tail = summed
    return tail[:most]


def _about_normal(others: Sequence[Chances]) -> Chances:
    """Approximate the sum of many counts by a normal distribution."""
    middle = sum(map(mean, others))
    variance = sum(sum(n * n * p for n, p in one.items()) - mean(one) ** 2 for one in others)
    chances: Chances = {}
    for distance, chance in NORMAL_POINTS:
        count = max(0, round(middle + distance * sqrt(max(0.0, variance))))
        chances[count] = chances.get(count, 0.0) + chance
    return chances


def levels(tails: Sequence[Tail], prices: Prices, weights: Sequence[float]) -> tuple[int, int]:
    """Return how many spares are worth creating, and how many are worth keeping once they exist.

    The nth spare is used when n jobs have come, so each is judged by its own three chances,
    and by the weight of the job that it would get.
    """
    usual, lead, waste, period, jobs_a_period = prices
    short, _, long = (portion * lead for portion in HORIZONS)
    length = max(map(len, tails))
    create = keep = 0
    padded = (tail + [0.0] * (length - len(tail)) for tail in tails)
    for nth, (soon, by_lead, later) in enumerate(zip(*padded, strict=True), start=1):
        wait = usual * weights[nth - 1]
        worth = wait * lead + STICKINESS * waste
        # How long it can expect to stand unused, up to each horizon.
        unused_short = short * (1 - soon / 2)
        unused_lead = unused_short + (lead - short) * (1 - (soon + by_lead) / 2)
        idle = (long - lead) * (1 - (by_lead + later) / 2)
        if create == nth - 1 and by_lead * (1 + wait) >= 1:
            loss = waste
            if period:  # it is paid for to the period's end, and may yet get a job by then
                in_vain = exp(-jobs_a_period / nth)
                loss = max(waste, period * in_vain - (1 - in_vain) * wait * lead)
            early = lead - unused_lead  # a job that comes while it boots still waits
            if wait * (by_lead * lead - early) > (1 - by_lead) * loss or (
                wait * (later * lead - early) > idle + (1 - later) * loss
            ):
                create = nth
        if not (
            create == nth
            or soon * worth > unused_short
            or by_lead * worth > unused_lead
            or later * worth > unused_lead + idle
        ):
            break
        keep = nth
    return create, keep
