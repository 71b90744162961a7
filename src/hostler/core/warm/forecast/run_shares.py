"""Weigh a job by whether its run is waiting on it.

A run waits for its slowest job. So a spare for a run's only job saves that run a whole boot, while
spares for 19 jobs of a wave of 20 save it nothing. A spare's *share* is the part of a run's wait
that it saves. `run_weight` says how much of `wait_cost` goes by shares, and not alike to each job.
"""

from collections.abc import Hashable, Iterable, Sequence

from hostler.core.warm.forecast.odds import Chances, Tail, mean

MEMORY = 1000  # jobs


class RunSizes:
    """Learns how many of a pool's jobs a run has, so that the mean weight of a job stays near 1."""

    def __init__(self, jobs: int = 0, runs_a_job: float = 1.0) -> None:
        self.jobs, self.runs_a_job = jobs, runs_a_job

    def count(self, is_first_of_its_run: bool) -> None:
        self.jobs = min(MEMORY, self.jobs + 1)
        self.runs_a_job += (is_first_of_its_run - self.runs_a_job) / self.jobs

    def weight(self, share: float, run_weight: float) -> float:
        return 1 + run_weight * (share / max(self.runs_a_job, 1 / MEMORY) - 1)


def of_burst(portions: Tail, runs: Sequence[Hashable]) -> list[float]:
    """Return what each further spare would have taken off a run's longest wait in one burst.

    The nth spare goes to the nth job, whose run then still waits for its next one.
    """
    saved, next_of = [], dict[Hashable, float]()
    for portion, run in zip(reversed(portions), reversed(runs), strict=True):
        saved.append(portion - next_of.get(run, 0.0))
        next_of[run] = portion
    return saved[::-1]


def levelled(saved: Sequence[float]) -> list[float]:
    """Average each spare that saves more than those before it with them, since it needs them."""
    groups: list[tuple[float, int]] = []
    for total in saved:
        size = 1
        while groups and groups[-1][0] * size < total * groups[-1][1]:
            more, earlier = groups.pop()
            total, size = total + more, size + earlier
        groups.append((total, size))
    return [total / size for total, size in groups for _ in range(size)]


def of_waves(waves: Iterable[tuple[Chances, int]]) -> float:
    """Return the mean share of the jobs in some waves, each with its run's count of other jobs."""
    jobs = shares = 0.0
    for chances, others in waves:
        if expected := mean(chances):
            jobs += expected
            shares += expected / (others + expected / (1 - chances[0]))
    return shares / jobs if jobs else 0.0


def of_spares(
    total: Tail, background: Tail, shares: Sequence[float], announced: float, count: int
) -> list[float]:
    """Return the share of each of `count` spares, by who is likely to get it.

    `shares` go with the chances in `background`, which are part of those in `total`.
    """
    if not announced:
        return list(shares[:count])
    mixed = [
        announced + (share - announced) * min(1.0, own / chance)
        for chance, own, share in zip(total, background, shares, strict=False)
    ]
    return mixed + [announced] * (count - len(mixed))
