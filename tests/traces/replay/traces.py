"""Generated histories, and a short way to replay them."""

import random

from hostler.core.spec import WarmRule, WarmSpec
from hostler.traces.replay.specs import DEFAULT_POOL, Timing, one_pool
from hostler.traces.replay.world import replay
from hostler.traces.trace_file import TraceJob

MONDAY = 1_767_571_200.0  # 2026-01-05 00:00 UTC
HOUR, DAY = 3600.0, 86400.0


def in_order(jobs):
    return [job._replace(row=row) for row, job in enumerate(sorted(jobs))]


def staged(runs, *, wave=6, first=0, workflow="CI", build="build", jitter=0.0, seed=0):
    """A run every hour or so: a build on a hosted runner, and 300 s later a wave of tests."""
    dice, jobs = random.Random(seed), []
    for run in range(first, first + runs):
        at, took = MONDAY + run * HOUR + dice.randrange(1200), 300 + round(dice.gauss(0, jitter))
        jobs.append(TraceJob(at, took - 2, ("hosted",), str(run), workflow, build))
        jobs += [
            TraceJob(at + took, 100, ("linux",), str(run), workflow, f"test {number}")
            for number in range(wave)
        ]
    return in_order(jobs)


def office(days, a_day, *, together=0.0, median=90, seed=0):
    """Single jobs from 9 to 17 on weekdays. A share of them brings another in the same second."""
    dice, jobs = random.Random(seed), []
    for day in (day for day in range(days) if day % 7 < 5):
        times = []
        while len(times) < a_day:
            at = MONDAY + day * DAY + 9 * HOUR + dice.randrange(8 * 3600)
            times += [at] * (1 + (dice.random() < together))
        jobs += [TraceJob(at, round(median * dice.lognormvariate(0, 0.5))) for at in times[:a_day]]
    return in_order(jobs)


def play(jobs, *, min_idle=0, wait_cost=0.0, fleet=None, watch=None, **timing):
    warm = WarmSpec(WarmRule(min_idle), wait_cost=wait_cost)
    return replay(jobs, (fleet or one_pool()).warmed(warm, DEFAULT_POOL), Timing(**timing), watch)


SMALL_POOL = {"boot": 24.0, "poll": 10.0}
SMALL_CAP = 4


def small_pool_week():
    """345 jobs, as long as makes a scaler that counts busy machines give a p90 of about 137 s."""
    return office(7, 69, together=0.4, median=132)


def waits_with_room(ledger, cap):
    """Of the jobs that found a place under the cap, for themselves and for all ahead of them."""
    holders = [(m.first_job.job.queued_at, m.deleted) for m in ledger.machines]
    return [
        entry.started - entry.job.queued_at
        for entry in ledger.jobs
        if sum(queued <= entry.job.queued_at < gone for queued, gone in holders) <= cap
    ]
