"""What less waiting costs with `wait_cost`, as a share of what the best fixed `min_idle` needs.

Ours is replayed through the core at prices on each side of the wait that is asked for, and read
off the line between them. The baselines are estimated, with every setting tuned in hindsight.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from math import ceil

from benchmarks import Result, percentile
from hostler.errors import ConfigError
from hostler.traces.replay.baselines import frontier
from hostler.traces.replay.ledger import JobEntry, Ledger
from hostler.traces.replay.needs import Needs
from hostler.traces.replay.settings import Setting
from hostler.traces.replay.specs import DEFAULT_POOL, Timing, one_pool
from hostler.traces.replay.tuning import MAX_PRICE, Study, idle_hours_at
from hostler.traces.trace_file import read_trace
from tests.traces.replay.traces import (
    DAY,
    SMALL_CAP,
    SMALL_POOL,
    play,
    small_pool_week,
    waits_with_room,
)

TARGETS = {"iree": 0.08, "bitcoin": 0.34, "kafka": 0.64}
GOALS = {
    "half the wait": ("mean_wait_s", 1 / 2),
    "a fifth of the wait": ("mean_wait_s", 1 / 5),
    "half of each run's longest wait": ("mean_run_wait_s", 1 / 2),
}
# Where the search for each goal's price begins. It saves replays, and is no part of the policy.
FIRST_PRICES = {
    ("iree", 60): (4.2, 42, 19),
    ("iree", 24): (6, 80, 45),
    ("bitcoin", 60): (52, 220, 160),
    ("bitcoin", 24): (6.5, 220, 220),
    ("kafka", 60): (80, 140, 80),
    ("kafka", 24): (200, 350, 200),
}
STRIDE = 1.3


def study_of(path, boot, anonymous=False):
    jobs = read_trace(path)
    if anonymous:
        jobs = [job._replace(labels=(), run="", workflow="", name="") for job in jobs]
    days = 7 if jobs[-1].queued_at - jobs[0].queued_at > 21 * DAY else 4
    return Study(jobs, one_pool(), DEFAULT_POOL, Timing(boot=boot), days * DAY)


def ours(name, study, measured, key, wait, price):
    """Add to `measured` until two prices that are close together lie on each side of that wait."""
    stride = STRIDE
    while True:
        low = max((p for p in measured if getattr(measured[p], key) > wait), default=0)
        high = min((p for p in measured if p > low), default=None)
        if (high and high <= max(low * STRIDE * 1.1, 0.1)) or low >= MAX_PRICE:
            curve = [(f.idle_machine_hours, getattr(f, key)) for f in measured.values()]
            return idle_hours_at([(0.0, study.timing.boot), *curve], wait)
        if not low < price < (high or MAX_PRICE):
            price = low * stride if price <= low else high / stride
            stride *= STRIDE
            if low and high and not low < price < high:
                price = (low * high) ** 0.5
        price = float(f"{min(price, MAX_PRICE):.3g}")
        began = time.process_time()
        found = measured[price] = study.measure(Setting("wait_cost", wait_cost=price)).figures
        print(
            f"{name}, wait_cost {price:g}: {found.idle_machine_hours:,.0f} idle hours, "
            f"wait {found.mean_wait_s:.1f} s, run's longest {found.mean_run_wait_s:.1f} s "
            f"({time.process_time() - began:.0f} s of CPU)",
            flush=True,
        )


def fixed_curves(estimator):
    curves = {"mean_wait_s": [], "mean_run_wait_s": []}
    scored = [job for job in estimator.jobs if job.queued_at >= estimator.since]
    for level in range(estimator.levels()[-1] + 1):
        waits = zip(scored, estimator.waits(level), strict=True)
        entries = [JobEntry(job, Needs(0), DEFAULT_POOL, 0.0, wait) for job, wait in waits]
        figures, hours = Ledger(entries, []).figures(), estimator.fixed(level).idle_hours
        for key, curve in curves.items():
            curve.append((hours, getattr(figures, key)))
        if figures.mean_run_wait_s < estimator.timing.boot / 10:
            break
    return curves


def share(hours, of):
    return "not reached" if hours is None or not of else f"{hours / of:.3f} ({hours:,.0f} h)"


def compare(path, boot, anonymous=False, goals=tuple(GOALS)):
    trace, study = path.name.partition(".")[0], study_of(path, boot, anonymous)
    name = f"{trace}{' with no run ids' * anonymous}, {boot} s boot"
    fixed, measured, results = fixed_curves(study.estimator()), {}, []
    prices = dict(zip(GOALS, FIRST_PRICES.get((trace, boot), (10, 100, 100)), strict=True))
    for goal in goals:
        key, part = GOALS[goal]
        hours = ours(name, study, measured, key, boot * part, 10 if anonymous else prices[goal])
        usual = idle_hours_at(fixed[key], boot * part)
        figure = f"{share(hours, usual)}; fixed needs {usual or 0:,.0f} h"
        if (goal, boot, anonymous) == ("half the wait", 60, False) and trace in TARGETS:
            met = hours is not None and hours <= TARGETS[trace] * (usual or 0)
            results.append(Result(f"{name}: {goal}", figure, f"at most {TARGETS[trace]}", met))
        else:
            results.append(Result(f"{name}: {goal}", figure))
        print(f"{results[-1].what}: {figure}", flush=True)
    return results


def baselines(path):
    estimator, results = study_of(path, 60).estimator(), []
    usual = idle_hours_at(fixed_curves(estimator)["mean_wait_s"], 30)
    gitlab = map(estimator.gitlab, estimator.gitlab_settings())
    for name, estimates in (("a schedule", estimator.scheduled()), ("GitLab-style", gitlab)):
        hours = idle_hours_at([e[:2] for e in frontier([estimator.fixed(0), *estimates])], 30)
        what = f"{path.name.partition('.')[0]}, 60 s boot: half the wait by {name}"
        results.append(Result(what, share(hours, usual)))
        print(f"{what}: {results[-1].measured}", flush=True)
    return results


def speed(path):
    jobs, took = read_trace(path), []
    span = ceil((jobs[-1].queued_at - jobs[0].queued_at) / DAY) * DAY
    for copies in (1, 10):
        longer = [
            job._replace(queued_at=job.queued_at + copy * span, run=f"{copy}/{job.run}")
            for copy in range(copies)
            for job in jobs
        ]
        began = time.process_time()
        play(longer, wait_cost=FIRST_PRICES["iree", 60][0]).figures()
        took.append(time.process_time() - began)
        print(f"iree, {copies} times over: {took[-1]:.0f} s of CPU", flush=True)
    once, times = took[0], took[1] / took[0]
    return [
        Result("iree: one replay with wait_cost", f"{once:.0f} s", "under 60 s", once < 60),
        Result("iree: ten times its length", f"{times:.1f} times that", "at most 12", times <= 12),
    ]


def counting_busy_as_spare(jobs, boot, poll):
    """The waits under a scaler that, at each poll, makes machines up to the jobs queued."""
    coming, queued, waits = list(reversed(jobs)), [], []
    ready_at, ends_at, now = [], [], jobs[0].queued_at
    while coming or queued:
        while coming and coming[-1].queued_at <= now:
            queued.append(coming.pop())
        ends_at = [at for at in ends_at if at > now]
        if (now - jobs[0].queued_at) % poll == 0:
            missing = min(len(queued), SMALL_CAP) - len(ready_at) - len(ends_at)
            ready_at += [now + boot] * missing
        while queued and ready_at and ready_at[0] <= now:
            job, _ = queued.pop(0), ready_at.pop(0)
            waits.append(now - job.queued_at)
            ends_at.append(now + job.duration)
        now += 1
    return waits


def small_pool():
    jobs, limit = small_pool_week(), sum(SMALL_POOL.values())
    ledger = play(jobs, fleet=one_pool(SMALL_CAP), **SMALL_POOL)
    theirs = percentile(counting_busy_as_spare(jobs, **SMALL_POOL), 0.9)
    longest = max(waits_with_room(ledger, SMALL_CAP))
    return [
        Result("small pool: p90 wait, counting busy machines as spare", f"{theirs:.0f} s"),
        Result("small pool: p90 wait, hostler", f"{ledger.figures().p90_wait_s:.0f} s"),
        Result(
            "small pool: longest wait with room under the cap",
            f"{longest:.0f} s",
            f"at most {limit:.0f} s",
            longest <= limit,
        ),
    ]


def flaw_of(path):
    try:
        study = study_of(path, 60)
    except ConfigError as error:
        return str(error)
    if study.jobs[-1].queued_at - study.jobs[0].queued_at <= study.learning:
        return f"it ends within the {study.learning / DAY:g} days of learning"
    return None


def run(options):
    folder = options.traces
    flaws = {path: flaw_of(path) for path in sorted(folder.glob("*.csv*"))} if folder else {}
    if not flaws:
        cause = f"no *.csv or *.csv.gz in {folder}" if folder else "give --traces FOLDER"
        return [*small_pool(), Result("real traces", f"not measured: {cause}")]
    paths = [path for path, flaw in flaws.items() if not flaw]
    left_out = [Result(path.name, f"not measured: {flaw}") for path, flaw in flaws.items() if flaw]
    iree = [path for path in paths if path.name.startswith("iree.")]
    with ProcessPoolExecutor() as cores:
        work = [cores.submit(speed, path) for path in iree]
        work += [cores.submit(compare, path, boot) for boot in (60, 24) for path in paths]
        work += [cores.submit(compare, path, 60, True, ["half the wait"]) for path in iree]
        work += [cores.submit(baselines, path) for path in paths]
        return [*small_pool(), *(result for each in work for result in each.result()), *left_out]
