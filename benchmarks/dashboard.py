"""The dashboard and `why` with 10,000 machines.

Method: the real server, runtime, core and store in this process, with a forge and a provider that
answer at once and guests whose reports are posted for them. 10,000 machines in 10 pools run a job
each, of 200 workflows, and 2,000 more jobs wait at the caps. Every range of the charts is full.
A route's figure is the median of 9 requests; the charts' first one sums what the others reuse.
The page is loaded in the real Chromium. It may take 5% of a core, and gives 1% to its reports.
"""

import asyncio
import logging
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from benchmarks import Result
from hostler.core.events import GuestSeen, JobsHinted, RunnerReported
from hostler.core.reports import JobReport, JobState
from hostler.server.app import serve
from hostler.server.dashboard import sign_in_link
from hostler.server.dashboard.series import RANGES, Series
from hostler.store import Store
from tests.runtime import fakes
from tests.services import chromium
from tests.support import until

POOLS, MACHINES, WAITING, WORKFLOWS = 10, 10_000, 2_000, 200
TOKEN = "the-token-of-the-benchmark"
ROUTES = {
    "problems and pools": "dashboard/present",
    "charts, 24 h": "dashboard/past?range=24h",
    "waiting jobs, each with its cause": "dashboard/list?of=waiting",
    "running jobs": "dashboard/list?of=running",
    "machines, filtered": "dashboard/list?of=machines&filter=busy+p3",
    "cost by workflow": "dashboard/report?by=workflow",
    "why, of the last job in line": f"why?subject={MACHINES + WAITING - 1}",
}


def job(number, state=JobState.QUEUED, runner=""):
    flow = number % WORKFLOWS
    labels = frozenset([f"p{number % POOLS}"])
    names = {"repo": f"acme/r{flow // 4}", "workflow": f"w{flow}.yml", "name": f"job {number}"}
    return JobReport(str(number), state, labels, runner, **names)


def write_a_month(location):
    rates = {("seen", ""): 1.0}
    for pool in (f"p{number}" for number in range(POOLS)):
        measures = ("queued", "busy", "idle")
        rates |= {(measure, pool): 1.0 for measure in measures}
        rates |= {("waits", pool, str(bin_)): 1.0 for bin_ in range(60, 100)}
    series, now = Series(), time.time()
    for end in (now - max(step * buckets for step, buckets in RANGES.values()), now):
        series.count(end, rates, {})
    store = Store.open(location)
    store.history.keep_notes(dict(series.unsaved()), now)
    store.close()


async def fill(runtime):
    state = runtime.core.state
    runtime.hub.start_runner = lambda *_: None
    await runtime.submit(JobsHinted("main", tuple(map(job, range(MACHINES + WAITING)))))

    async def all_are(records, stage):
        def there():
            return sum(record.state == stage for record in records.values()) == MACHINES

        await until(there, stage, timeout=600, every=0.5)

    await all_are(state.machines, "booting")
    for machine in state.machines:
        runtime.post(GuestSeen(machine))
    await all_are(state.runners, "starting")
    turns = {f"p{pool}": iter(range(pool, MACHINES, POOLS)) for pool in range(POOLS)}
    for runner in state.runners.values():
        runtime.post(RunnerReported(runner.machine, runner.id, True))
        taken = job(next(turns[runner.pool]), JobState.RUNNING, runner.id)
        runtime.post(JobsHinted("main", (taken,)))
    await all_are(state.runners, "working")


async def time_routes(url):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with aiohttp.ClientSession(url, headers=headers, raise_for_status=True) as http:
        for what, path in ROUTES.items():
            times, used = [], time.process_time()
            for _ in range(9):
                began = time.perf_counter()
                size = len(await (await http.get(f"/api/v1/{path}")).read())
                times.append(1000 * (time.perf_counter() - began))
            took, cpu = statistics.median(times), 1000 * (time.process_time() - used) / len(times)
            measured = f"{took:.0f} ms ({cpu:.0f} of CPU), the first {times[0]:.0f} ms"
            measured += f", {size / 1000:.0f} kB"
            limit = 2000 if "report" in path else 100  # that one reads every live record
            yield Result(what, measured, f"under {limit} ms", took < limit)


async def time_loop(url):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with aiohttp.ClientSession(url, headers=headers, raise_for_status=True) as http:
        asking, longest = asyncio.ensure_future(http.get("/api/v1/dashboard/report?by=job")), 0.0
        while not asking.done():
            began = time.perf_counter()
            await asyncio.sleep(0.005)
            longest = max(longest, 1000 * (time.perf_counter() - began))
        await asking.result().read()
    what = "the event loop's longest pause during a report by job"
    return Result(what, f"{longest:.0f} ms", "under 500 ms", longest < 500)


async def time_page(server):
    async with chromium.browser() as browser:
        page = await browser.new_page()
        began = time.perf_counter()
        await page.goto(f"{sign_in_link(server.app, server.url)}&list=machines")
        for part in ("#demand svg", "#list tbody tr"):
            await page.wait_for_selector(part)
        took = time.perf_counter() - began
        yield Result("from the link to the whole page", f"{took:.2f} s", "under 1 s", took < 1)
        elements = await page.locator("*").count()
        yield Result("elements on the page", f"{elements:,}")
        await page.wait_for_selector("#report dl")
        began, used = time.perf_counter(), time.process_time()
        await asyncio.sleep(60)
        share = (time.process_time() - used) / (time.perf_counter() - began)
        yield Result("hostler's CPU between two reports", f"{share:.1%}", "under 4%", share < 0.04)


async def measure(directory):
    pool = {"forges": ["main"], "providers": ["box"], "max_machines": MACHINES // POOLS}
    config = fakes.config(
        directory,
        server={"listen": "127.0.0.1:0", "url": "http://127.0.0.1:1", "token": TOKEN},
        forges={"main": fakes.forge(poll="1h")},
        providers={"box": {"kind": "fake", "price": 0.1}},
        pools={f"p{n}": pool | {"labels": [f"p{n}"]} for n in range(POOLS)},
    )
    write_a_month(config.server.state)
    async with serve(config) as server:
        await fill(server.runtime)
        results = [result async for result in time_routes(server.url)]
        results.append(await time_loop(server.url))
        if not chromium.program():
            return [*results, Result("the page", "not measured: Chromium is missing")]
        return results + [result async for result in time_page(server)]


def run(options):
    logging.getLogger("hostler").setLevel(logging.ERROR)  # the made-up config draws warnings
    with TemporaryDirectory() as directory:
        return asyncio.run(measure(Path(directory)))
