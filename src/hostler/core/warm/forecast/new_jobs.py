"""Expect the blocked jobs that no earlier run has had, as on a workflow's first day.

The forge says which jobs will come, but not when. Once a job has been seen in a few runs, those say
when it comes and whether it is skipped, and `stages.py` takes over.
"""

import re
from collections import Counter
from dataclasses import dataclass
from math import inf
from statistics import median_high

from hostler.core.model.records import Job
from hostler.core.warm.announced import LiveRun
from hostler.core.warm.forecast.odds import HORIZONS, Prices
from hostler.core.warm.forecast.stages import Outlook, Stage

USUAL_STAGE = 60.0  # the median length of one about which nothing is known
ALL_AT_ONCE = 2 / 3  # the chance that the next stage is all of them, and not their first matrix
RELEASE_TIME = 30.0  # for the forge to queue the next stage, once nothing is under way
_MATRIX = re.compile(r"[^\d(\[/:]*")  # what the names of one matrix's jobs begin with


class NewJobs:
    """One run's blocked jobs, as far as earlier runs say nothing of them."""

    def __init__(self, title: str, stages: list[Stage], live: LiveRun) -> None:
        self.title, self.stages, self.live = title, stages, live
        self.pools: dict[str, str] = {}  # by job. Empty if no pool with a forecast fits it
        self.new: set[str] = set()  # those that too few runs have had
        self.examples: list[Stage] = []  # with none, no run says when any of them comes
        self.called_off = False

    def outlook(self, pool: str, lead: float, now: float) -> Outlook:
        stage = self.stages[-1]
        began = stage.began if stage.started is None else stage.started
        until = inf if self.live.active else stage.began + RELEASE_TIME
        if self.called_off or now >= until or not (jobs := self._unexplained(pool)):
            return Outlook(began, [])
        matrices = Counter(_MATRIX.findall(job.name)[0] for job in jobs)
        return _Guess(began, [], sizes=(len(jobs), next(iter(matrices.values()))), until=until)

    def _unexplained(self, pool: str) -> list[Job]:
        """Return the pool's blocked jobs, less those that the examples expect under any name."""
        jobs = [job for job in self.live.blocked.values() if self.pools.get(job.id) == pool]
        if not self.examples:
            return jobs
        usual = median_high(example.later_jobs(pool) for example in self.examples)
        return [job for job in jobs if job.id in self.new][: max(0, len(jobs) - usual)]

    def jobs_so_far(self, pool: str) -> int:
        return len(self.stages[-1].arrivals.get(pool, ()))

    def reason(self, often: str, jobs: str) -> str:
        return f"run {self.title} has {jobs} blocked on earlier ones"


@dataclass(slots=True)
class _Guess(Outlook):
    """The longer a stage has lasted, the longer it is likely to go on (a log-logistic length)."""

    sizes: tuple[int, int] = (0, 0)  # all the blocked jobs, and their first matrix
    until: float = inf

    def refresh(self, now: float, prices: Prices, step: float) -> None:
        left = USUAL_STAGE + now - self.began
        for portion in HORIZONS:
            chance = portion * prices.lead / (left + portion * prices.lead)
            chances = {0: 1 - chance}
            for size, part in zip(self.sizes, (ALL_AT_ONCE, 1 - ALL_AT_ONCE), strict=True):
                chances[size] = chances.get(size, 0.0) + chance * part
            self.chances.append(chances)
        matters = 1 - self.chances[-1][0] >= prices.negligible
        self.good_until = min(self.until, now + max(step, left / 10)) if matters else inf
