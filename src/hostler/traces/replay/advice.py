"""Chooses the point that `tune` recommends, and says what keeps warm machines from helping."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from hostler.explain.words import count, duration
from hostler.traces.replay.ledger import Figures
from hostler.traces.replay.tuning import Point, Study

WORTHWHILE = 0.1  # the least share of the mean wait that is worth a spare
NEARLY = 0.9  # of the most that any point saves
ENOUGH_DAYS, ENOUGH_JOBS = 7, 100


def best(points: Sequence[Point]) -> Point:
    """Return the point of any policy with the fewest idle hours that halves the mean wait.

    If none does, return the one that saves nearly as much as any, if that is worth having. The
    first point has no spares.
    """
    wait = points[0].figures.mean_wait_s
    most = wait - min(point.figures.mean_wait_s for point in points)
    if most <= wait * WORTHWHILE:
        return points[0]
    goal = wait / 2 if most >= wait / 2 else wait - most * NEARLY
    enough = (point for point in points if point.figures.mean_wait_s <= goal)
    return min(enough, key=lambda p: (p.figures.idle_machine_hours, p.figures.mean_wait_s))


def verdict(chosen: Point, reactive: Point, current: Figures | None) -> str:
    """`current` is for the pool's present setting, if that keeps spares."""
    before, after = reactive.figures, chosen.figures
    if chosen is reactive:
        text = f"Keep no spares: no setting shortens the mean wait of {_wait(before)} by a tenth."
    else:
        text = (
            f"{chosen.setting.label}. It cuts the mean wait from {_wait(before)} with no spares "
            f"to {_wait(after)}, for {_bill(after, before)}."
        )
    if current:
        text += f" Your present setting gives {_wait(current)}, for {_bill(current, before)}."
    return text


def _wait(figures: Figures) -> str:
    return f"{figures.mean_wait_s:,.1f} s"


def _bill(figures: Figures, reactive: Figures) -> str:
    more = figures.machine_hours / reactive.machine_hours - 1 if reactive.machine_hours else 0.0
    return f"{abs(more):,.0%} {'fewer' if more < 0 else 'more'} machine hours"


def reasons(study: Study, points: Sequence[Point]) -> Iterator[str]:
    """Yield what limits the gain, or makes the figures unsafe to rely on."""
    reactive, timing = points[0].figures, study.timing
    halved = min(point.figures.mean_wait_s for point in points) <= reactive.mean_wait_s / 2
    yield from _caps(study, reactive, halved)
    if reactive.killed_jobs:
        yield (
            f"{reactive.killed_jobs:,} of {reactive.jobs:,} jobs ran past the pool's "
            "max_job_time and were killed, so the figures leave out the rest of their time."
        )
    if not halved and (fixed := timing.poll / 2 + timing.start) > reactive.mean_wait_s / 4:
        yield (
            f"About {fixed:g} s of each wait is the poll and the runner's start, which no spare "
            "machine shortens. A webhook and `listening = true` do."
        )
    span = study.jobs[-1].queued_at - study.jobs[0].queued_at - study.learning
    if span < (ENOUGH_DAYS - 1) * 86400 or reactive.jobs < ENOUGH_JOBS:
        yield (
            f"The history is too short to rely on: {count(reactive.jobs, 'job')} in "
            f"{duration(span)}. The forecast has had little to learn from, and the first jobs find "
            f"no spare. Tune again with {ENOUGH_DAYS} days and {ENOUGH_JOBS} jobs or more."
        )


def _caps(study: Study, reactive: Figures, halved: bool) -> Iterator[str]:
    timing, pool = study.timing, study.fleet.spec.pools[study.pool]
    room, cap = study.fleet.cap(study.pool)
    # With room to spare, no job waits for longer than a machine takes.
    beyond = reactive.mean_wait_s - (timing.boot + timing.start + timing.poll)
    is_held = beyond > reactive.mean_wait_s * WORTHWHILE
    changes = sorted(
        change
        for job in study.estimator().jobs
        for change in ((job.queued_at, 1), (job.queued_at + timing.boot + job.duration, -1))
    )
    peak = max(accumulate(step for _, step in changes))
    held = f"{beyond:,.0f} s of the mean wait is for room, which no spare shortens"
    if peak > room and (is_held or not halved):
        opening = "The cap adds to the wait" if halved else "The cap is the cause"
        yield (
            f"{opening}: {cap} allows {count(room, 'job')} at once, and the trace has up to "
            f"{peak:,}. {f'About {held}. ' * is_held}Raise it, and tune again."
        )
    elif is_held:
        limits = {"daily_budget": pool.daily_budget, "create_rate": pool.create_rate}
        own = [f"the pool's {key}" for key, value in limits.items() if value]
        causes = " or ".join([*own, "a provider's or forge's cap"])
        yield f"About {held}. The cause is {causes}."
