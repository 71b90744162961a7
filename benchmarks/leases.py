"""Leases over HTTP, from `hostler.Client` to the real process and its SQLite state.

The machines are local ones with real guests, and are warm before the clock starts. The callers
share one process, on the same host. Every answer follows a commit to the disk.
"""

import asyncio
import tempfile
import time
from pathlib import Path

import hostler
from benchmarks import Result, percentile
from tests.e2e.harness import TOKEN
from tests.leasing.support import site

SAMPLES = 1000
CALLERS, MACHINES, SECONDS = 1000, 4, 10


async def acquire_times(pool):
    times = []
    for _ in range(SAMPLES):
        began = time.perf_counter()
        await pool.acquire("alone")
        times.append(time.perf_counter() - began)
        await pool.release("alone")
    return times


async def cycles_a_second(pool):
    began = time.perf_counter()

    async def caller(key):
        cycles = 0
        while time.perf_counter() - began < SECONDS:
            await pool.acquire(key)
            await pool.release(key)
            cycles += 1
        return cycles

    counts = await asyncio.gather(*(caller(f"caller-{n}") for n in range(CALLERS)))
    return sum(counts) / (time.perf_counter() - began)


async def measure(directory):
    settings = {"max_machines": MACHINES, "slots": CALLERS // MACHINES}
    async with site(directory, warm={"min_idle": CALLERS}, **settings) as server:
        await server.start()
        async with hostler.Client(server.url, TOKEN) as client:
            pool = client.pool("small")

            async def warm():
                return (await pool.capacity()).available == CALLERS

            await server.until(warm, "the machines")
            return await acquire_times(pool), await cycles_a_second(pool)


def run(options):
    with tempfile.TemporaryDirectory() as directory:
        times, rate = asyncio.run(measure(Path(directory)))
    p50, p99 = (1000 * percentile(times, share) for share in (0.5, 0.99))
    return [
        Result("acquire a warm slot, p50", f"{p50:.1f} ms"),
        Result("acquire a warm slot, p99", f"{p99:.1f} ms", "under 10 ms", p99 < 10),
        Result(f"cycles a second, {CALLERS:,} callers", f"{rate:,.0f}", "500", rate >= 500),
    ]
