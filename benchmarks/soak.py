"""200,000 jobs through the real `hostler run` on SQLite, at up to 100 a second.

The world is that of `fleet`, with 20 pools of 10 single-use machines and 1,000 jobs queued. History
is kept for a minute, in place of 30 days. Resident memory and the size of the state's files are
read every 5,000 jobs. They have levelled off if the last quarter's most is within a tenth of the
second quarter's. The pace is fixed since the state holds the last minute's jobs, and would else
follow the speed of the machine.
"""

import asyncio
import gc
import time

from benchmarks import Result
from benchmarks._fleet_world import full_fleet

JOBS, JOBS_A_SECOND, READ_EVERY = 200_000, 100, 5000


def run(options):
    began = time.monotonic()
    readings = asyncio.run(soak())
    results = [Result(f"{JOBS:,} jobs", f"{JOBS / (time.monotonic() - began):.0f} a second")]
    for what, sizes in zip(("memory", "state"), zip(*readings, strict=True), strict=True):
        quarter = len(sizes) // 4
        most = [max(sizes[n * quarter : (n + 1) * quarter]) / 1e6 for n in range(4)]
        measured = f"{', '.join(f'{size:.0f}' for size in most)} MB"
        results.append(Result(f"{what}, by quarter", measured, "level", most[3] < 1.1 * most[1]))
    return results


async def soak():
    readings = []
    async with full_fleet(20, 10, 1000, history="1m") as world:
        gc.enable()
        due = time.monotonic()
        while world.finished < JOBS:
            due = max(due + 1 / JOBS_A_SECOND, time.monotonic() - 1)  # no long rush to catch up
            await asyncio.sleep(due - time.monotonic())
            await world.until(lambda: world.working, "a job to start", every=0.01)
            world.finish()
            if world.finished % READ_EVERY == 0:
                files = (file for file in world.directory.glob("hostler.db*") if file.is_file())
                state = sum(file.stat().st_size for file in files)
                readings.append((world.process.memory_info().rss, state))
                world.delays.clear()
        assert not world.harmed, "a running job was ended"
    return readings
