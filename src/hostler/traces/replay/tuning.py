"""Replays one pool under many warm settings, on several cores."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from multiprocessing import get_context
from typing import Any, NamedTuple

from hostler.core.spec import WarmSpec
from hostler.traces.replay.baselines import Estimate, Estimator, frontier
from hostler.traces.replay.ledger import Figures
from hostler.traces.replay.settings import POLICIES, Setting
from hostler.traces.replay.specs import FORGE, Fleet, Timing
from hostler.traces.replay.world import replay
from hostler.traces.trace_file import TraceJob

FIRST_PRICES = (1.0, 5.0, 25.0, 125.0)
MAX_PRICE = 10_000.0


class Point(NamedTuple):
    setting: Setting
    figures: Figures


@dataclass(frozen=True)
class Study:
    """A trace, and the pool whose warm setting is being tuned on it."""

    jobs: Sequence[TraceJob]
    fleet: Fleet
    pool: str
    timing: Timing
    learning: float  # seconds at the start that are not scored

    def estimator(self) -> Estimator:
        spec = self.fleet.spec.pools[self.pool]
        jobs = [job for job in self.jobs if self.fleet.labels(job) <= spec.offers[FORGE]]
        asked = {self.fleet.labels(job) for job in jobs}
        if own := {labels for labels in asked if self.pool in self.fleet.first_choices(labels)}:
            jobs = [
                job for job in jobs if self.fleet.labels(job) in own
            ]  # and not what spills over
        since = self.jobs[0].queued_at + self.learning
        return Estimator(jobs, self.timing, since, self.fleet.cap(self.pool)[0])

    def measure(self, setting: Setting) -> Point:
        return Point(setting, self.figures(setting.over(self.warm)))

    @property
    def warm(self) -> WarmSpec:
        return self.fleet.spec.pools[self.pool].warm

    def figures(self, warm: WarmSpec) -> Figures:
        ledger = replay(self.jobs, self.fleet.warmed(warm, self.pool), self.timing)
        return ledger.figures(self.learning, self.pool)


_tasks: dict[str, Callable[[Setting], Any]] = {}  # in a worker


def _begin_work(study: Study) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # its parent ends it
    _tasks.update(_tasks_of(study))


def _tasks_of(study: Study) -> dict[str, Callable[[Setting], Any]]:
    return {"estimate": study.estimator().gitlab, "replay": study.measure}


def _work(order: tuple[str, Setting]) -> Any:
    return _tasks[order[0]](order[1])


@contextmanager
def _workers(study: Study, count: int) -> Iterator[Callable[[str, list[Setting]], Iterator[Any]]]:
    if count == 1:
        tasks = _tasks_of(study)
        yield lambda task, settings: map(tasks[task], settings)
        return
    with get_context("spawn").Pool(count, _begin_work, (study,)) as pool:
        yield lambda task, settings: pool.imap(_work, [(task, one) for one in settings])


def sweep(study: Study, points: int, workers: int, done: Callable[[float], object]) -> list[Point]:
    """Replay with no spares, `points` values of `wait_cost`, and a few of each baseline.

    `done` is called with the share of the work that is complete.
    """
    estimator = study.estimator()
    trials = estimator.gitlab_settings()
    with _workers(study, workers) as each:
        estimated, estimates = each("estimate", trials), []
        fixed = [estimator.fixed(level) for level in estimator.levels()]
        scheduled = estimator.scheduled()
        for estimate in estimated:
            estimates.append(estimate)
            done(0.1 * len(estimates) / len(trials))
        settings = [Setting("fixed"), *map(_priced, FIRST_PRICES[:points])]
        for baseline in (fixed, scheduled, estimates):
            settings += _spread(
                frontier([fixed[0], *baseline])[1:], max(2, points * 2 // 3), study.timing.boot
            )
        share = 0.9 / (len(settings) + max(0, points - len(FIRST_PRICES)))
        found: list[Point] = []
        while settings:
            for point in each("replay", settings):
                found.append(point)
                done(0.1 + share * len(found))
            priced = [point for point in found if point.setting.wait_cost]
            settings = _between(priced, found[0], min(2, points - len(priced)))

    found[1:] = sorted(
        found[1:], key=lambda p: (POLICIES.index(p.setting.policy), p.figures.idle_machine_hours)
    )
    return found


def _priced(price: float) -> Setting:
    return Setting("wait_cost", wait_cost=float(f"{price:.2g}"))


def _spread(estimates: list[Estimate], count: int, boot: float) -> list[Setting]:
    """Choose settings on both sides of the waits that the report quotes, then fill the gaps."""
    half, fifth = (sum(e.mean_wait > boot * share for e in estimates) for share in (1 / 2, 1 / 5))
    places = dict.fromkeys((half, fifth, half - 1, fifth - 1))
    chosen = [estimates[place] for place in places if 0 <= place < len(estimates)][:count]
    while len(chosen) < min(count, len(estimates)):
        waits = [boot, *(estimate.mean_wait for estimate in chosen)]
        chosen.append(max(estimates, key=lambda e: min(abs(e.mean_wait - w) for w in waits)))
    return [estimate.setting for estimate in chosen]


def _between(priced: list[Point], reactive: Point, count: int) -> list[Setting]:
    """Return the prices that would fill the widest gaps in the curve, or extend it."""
    curve = sorted((point.setting.wait_cost, point.figures.mean_wait_s) for point in priced)
    gaps = [(high - low, (a * b) ** 0.5) for (a, high), (b, low) in pairwise(curve)]
    gaps.append((reactive.figures.mean_wait_s - curve[0][1], curve[0][0] / 3))
    gaps.append(
        (curve[-1][1] - reactive.figures.mean_wait_s / 20, min(MAX_PRICE, curve[-1][0] * 3))
    )
    known = {point.setting for point in priced}
    settings = (_priced(price) for _, price in sorted(gaps, reverse=True))
    return [setting for setting in settings if setting not in known][:count]


def idle_hours_at(curve: Sequence[tuple[float, float]], wait: float) -> float | None:
    """Return the fewest idle hours that reach `wait`, or None if no point does.

    `curve` holds (idle hours, wait) points, and a mix of two of them counts too.
    """
    enough = [point for point in curve if point[1] <= wait]
    mixes = (
        hours + (other - hours) * (wait - short) / (long - short)
        for hours, short in enough
        for other, long in curve
        if long > wait
    )
    return min((*(hours for hours, _ in enough), *mixes), default=None)
