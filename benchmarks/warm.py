"""What less waiting costs with `wait_cost`, as a share of what the best fixed `min_idle` needs.

Ours is replayed through the core at prices on each side of the wait that is asked for, and read
off the line between them. The baselines are estimated, with every setting tuned in hindsight.
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import Result, _warm_bound, percentile
from hostler.core.spec import WarmSpec
from hostler.errors import ConfigError
from hostler.traces.replay.baselines import frontier
from hostler.traces.replay.ledger import JobEntry, Ledger
from hostler.traces.replay.needs import infer
from hostler.traces.replay.settings import Setting
from hostler.traces.replay.specs import DEFAULT_POOL, Timing, one_pool
from hostler.traces.replay.tuning import MAX_PRICE, Study, idle_hours_at
from hostler.traces.trace_file import TraceJob, read_trace, save_trace
from tests.traces.replay.traces import (
    DAY,
    MONDAY,
    SMALL_CAP,
    SMALL_POOL,
    play,
    small_pool_week,
    waits_with_room,
)

USUAL_WEIGHT = WarmSpec().run_weight
HALF, FIFTH = "half the wait", "a fifth of the wait"
LONGEST = "half of each run's longest wait"
BY_RUNS = f"{LONGEST}, with run_weight = 1"
GOALS = {  # the figure, the part of it that is to be left, and `run_weight`
    HALF: ("mean_wait_s", 1 / 2, USUAL_WEIGHT),
    FIFTH: ("mean_wait_s", 1 / 5, USUAL_WEIGHT),
    LONGEST: ("mean_run_wait_s", 1 / 2, USUAL_WEIGHT),
    BY_RUNS: ("mean_run_wait_s", 1 / 2, 1.0),
}
TARGETS = {HALF: 0.12, BY_RUNS: 0.6}  # with a 60 s boot
# Where the search for each goal's price begins. It saves replays, and is no part of the policy.
FIRST_PRICES = {
    ("iree", 60): (4.2, 40, 16, 6),
    ("iree", 24): (6,),
    ("bitcoin", 60): (52, 180, 130, 55),
    ("bitcoin", 24): (6.5,),
    ("kafka", 60): (80, 140, 80, 80),
    ("kafka", 24): (200,),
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
    curves = {"mean_wait_s": [], "mean_run_wait_s": [], "mean_run_delay_s": []}
    scored = [job for job in estimator.jobs if job.queued_at >= estimator.since]
    needs = infer(scored)
    for level in range(estimator.levels()[-1] + 1):
        entries = [
            JobEntry(job, needed, DEFAULT_POOL, 0.0, wait, wait + job.duration)
            for job, needed, wait in zip(scored, needs, estimator.waits(level), strict=True)
        ]
        figures, hours = Ledger(entries, []).figures(), estimator.fixed(level).idle_hours
        for key, curve in curves.items():
            curve.append((hours, getattr(figures, key)))
        if figures.mean_run_wait_s < estimator.timing.boot / 10:
            break
    return curves


def share(hours, of):
    return "not reached" if hours is None or not of else f"{hours / of:.3f} ({hours:,.0f} h)"


def shown(*result):
    print(f"{result[0]}: {result[1]}", flush=True)
    return Result(*result)


def compare(path, boot, goals, anonymous=False):
    trace, study = path.name.partition(".")[0], study_of(path, boot, anonymous)
    name = f"{trace}{' with no run ids' * anonymous}, {boot} s boot"
    fixed, measured, results = fixed_curves(study.estimator()), {}, []
    prices = (9,) if anonymous else FIRST_PRICES.get((trace, boot), (10, 100, 50, 20))
    for goal, price in zip(goals, prices, strict=False):
        key, part, weight = GOALS[goal]
        fleet = study.fleet.warmed(WarmSpec(run_weight=weight), DEFAULT_POOL)
        points = measured.setdefault(weight, {})
        hours = ours(name, replace(study, fleet=fleet), points, key, boot * part, price)
        usual = idle_hours_at(fixed[key], boot * part)
        result = [f"{name}: {goal}", f"{share(hours, usual)}; fixed needs {usual or 0:,.0f} h"]
        if goal in TARGETS and boot == 60 and not anonymous:
            met = hours is not None and hours <= TARGETS[goal] * (usual or 0)
            result += [f"at most {TARGETS[goal]}", met]
        results.append(shown(*result))
    if BY_RUNS in goals:
        results += run_times(name, study, measured, fixed["mean_run_delay_s"])
    return results


def run_times(name, study, measured, fixed):
    """Mostly from the replays that the other goals took, so a closer search might need less."""
    (_, cold), results = fixed[0], []
    for weight, points in measured.items():
        if all(f.mean_run_delay_s < cold / 2 for f in points.values()):
            price = min(points) / 2
            points[price] = study.figures(WarmSpec(wait_cost=price, run_weight=weight))
        curve = [(f.idle_machine_hours, f.mean_run_delay_s) for f in points.values()]
        hours, usual = (idle_hours_at([(0.0, cold), *c], cold / 2) for c in (curve, fixed))
        what = f"{name}: half the {cold:.0f} s that waiting adds to a run, run_weight = {weight:g}"
        results.append(shown(what, share(hours, usual)))
    points = measured[USUAL_WEIGHT]
    price = min(points, key=lambda p: abs(points[p].mean_wait_s - study.timing.boot / 2))
    closed = replace(study, timing=replace(study.timing, closed_loop=True))
    loops = {"open": points[price], "closed": closed.figures(WarmSpec(wait_cost=price))}
    for loop, f in loops.items():
        figure = (
            f"{f.idle_machine_hours:,.0f} idle hours, wait {f.mean_wait_s:.1f} s, run time "
            f"{f.mean_run_time_s:,.0f} s, of which waiting adds {f.mean_run_delay_s:.0f} s"
        )
        results.append(shown(f"{name}: wait_cost {price:g}, {loop} loop", figure))
    return results


def baselines(path):
    estimator, results = study_of(path, 60).estimator(), []
    name, fixed = f"{path.name.partition('.')[0]}, 60 s boot", fixed_curves(estimator)
    gitlab = map(estimator.gitlab, estimator.gitlab_settings())
    for policy, estimates in (("a schedule", estimator.scheduled()), ("GitLab-style", gitlab)):
        hours = idle_hours_at([e[:2] for e in frontier([estimator.fixed(0), *estimates])], 30)
        usual = idle_hours_at(fixed["mean_wait_s"], 30)
        results.append(shown(f"{name}: {HALF} by {policy}", share(hours, usual)))
    bound = _warm_bound.curves(estimator)
    for goal in (HALF, LONGEST):
        key = GOALS[goal][0]
        figure = share(idle_hours_at(bound[key], 30), idle_hours_at(fixed[key], 30))
        results.append(shown(f"{name}: {goal}, knowing every job of a run", figure))
    return results


SCHEDULED = """
server.url = "http://127.0.0.1:8470"
forges.main = { kind = "gitea", url = "http://127.0.0.1:3000", scope = "org:acme", token = "x" }
providers.box.kind = "local"
[pools.small]
labels = ["linux"]
forges = ["main"]
warm.schedule = [{ periods = ["* 9-17 * * mon-fri"], timezone = "Europe/Berlin", min_idle = 3 }]
"""


def quiet_years():
    """The CPU time of whole commands, for two rows four years apart and for two a day apart."""

    def cpu(line, days):
        save_trace([TraceJob(MONDAY, 60), TraceJob(MONDAY + days * DAY, 60)], Path(folder, "t.csv"))
        before = os.times()
        command = [sys.executable, "-m", "hostler", *line.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return sum(os.times()[2:4]) - sum(before[2:4])

    lines = {
        "the forecast": "replay t.csv --wait-cost 5",
        "a schedule": "replay t.csv -c c.toml",
        "tune": "tune t.csv --no-config -j 1 -o r.html",
    }
    with TemporaryDirectory() as folder:
        Path(folder, "c.toml").write_text(SCHEDULED)
        for what, line in lines.items():
            day, years = (min(cpu(line, days) for _ in range(2)) for days in (1, 1461))
            figure = f"{years / day:.2f} times those a day apart ({years:.2f} s)"
            yield Result(
                f"rows four years apart: {what}", figure, "at most 1.5", years <= 1.5 * day
            )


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


def generated():
    return [*small_pool(), *quiet_years()]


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
        return [*generated(), Result("real traces", f"not measured: {cause}")]
    paths = [path for path, flaw in flaws.items() if not flaw]
    left_out = [Result(path.name, f"not measured: {flaw}") for path, flaw in flaws.items() if flaw]
    iree = [path for path in paths if path.name.startswith("iree.")]
    with ProcessPoolExecutor() as cores:
        work = [cores.submit(speed, path) for path in iree]
        work += [cores.submit(compare, path, 60, list(GOALS)) for path in paths]
        work += [cores.submit(compare, path, 24, [HALF]) for path in paths]
        work += [cores.submit(compare, path, 60, [HALF], anonymous=True) for path in iree]
        work += [cores.submit(baselines, path) for path in paths]
        return [*generated(), *(result for each in work for result in each.result()), *left_out]
