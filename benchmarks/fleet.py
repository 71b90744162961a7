"""The real `hostler run` on SQLite, with a fake fleet in this process.

The forge and the provider are minimal adapters that call this process, which also sends a webhook
for each change of a job, and polls as every guest on a new TLS connection each time, like curl.
Jobs are listed every 30 s, and machines and runners at the default intervals. A page holds 100 jobs
or runners, or 1,000 machines, and comes with no delay.

Each pool is at its cap of 50 single-use machines, each with a job, and has 250 more queued.

- Idle: CPU time over 60 s in which no job ends, a minute after the fleet is full. Lists go on.
- Busy: for 90 s, 17 jobs end each second, as if each of 10,000 lasted ten minutes, and as many
  are queued. The delays are timed here, so they hold any time that hostler did not listen: from a
  runner's exit to its machine's `delete`; from a guest's first call to its order to start a
  runner; and, once a second, from a webhook for a pool with room to its `create`.
- The cost of a job, which is about ten events: the CPU time of that, less the idle share.
- Restart: from starting a process after SIGKILL, while the guests call again, to its `create` for
  a job whose webhook is sent until it is taken. That is in a pool with room: those with stored jobs
  also wait for the first list of jobs, for at most 10 s.
"""

import asyncio
import time
from dataclasses import dataclass

from benchmarks import Result, allow_connections, percentile
from benchmarks._fleet_world import full_fleet

CAP, QUEUED_IN_EACH = 50, 250
REST, IDLE, BUSY, JOBS_A_SECOND = 60, 60, 90, 17


@dataclass
class Figures:
    idle_share: float
    job_cost: float
    delays: list[float]
    megabytes: float
    restart: float


def run(options):
    if allow_connections() < 12_000:
        return [Result("10,000 machines", "not measured: too few open files are allowed")]
    small, large = (asyncio.run(measure(pools, options.plain_http)) for pools in (20, 200))
    p99, median = (1000 * percentile(large.delays, share) for share in (0.99, 0.5))
    cost, memory = large.job_cost / small.job_cost, large.megabytes / small.megabytes
    delay = f"p99 {p99:.0f} ms, median {median:.0f} ms, most {1000 * max(large.delays):.0f} ms"
    costs = f"{cost:.2f} times: {1000 * small.job_cost:.1f} to {1000 * large.job_cost:.1f} ms"
    idle = large.idle_share
    return [
        Result("event to action", delay, "p99 under 100 ms", p99 < 100),
        Result("peak memory", f"{large.megabytes:.0f} MB", "under 500", large.megabytes < 500),
        Result("back at work", f"{large.restart:.1f} s", "within 5 s", large.restart < 5),
        Result("10,000 guests, idle", f"{idle:.1%} of a core", "under 25%", idle < 0.25),
        Result("a job's cost, from 1,000 machines", costs, "at most 1.5", cost <= 1.5),
        Result("memory, from 1,000 machines", f"{memory:.1f} times", "at most 10", memory <= 10),
    ]


async def measure(pools, plain_http=False):
    async with full_fleet(pools, CAP, pools * QUEUED_IN_EACH, plain_http=plain_http) as world:
        await asyncio.sleep(REST)
        before = world.cpu()
        await asyncio.sleep(IDLE)
        idle_share = (world.cpu() - before) / IDLE
        before = world.cpu()
        await work(world, BUSY)
        job_cost = (world.cpu() - before - idle_share * BUSY) / world.finished
        delays = [delay for some in world.delays.values() for delay in some]
        figures = Figures(
            idle_share, job_cost, delays, world.peak_megabytes(), await restart(world)
        )
        assert not world.harmed, "a running job was ended"
        return figures


async def work(world, seconds):
    world.delays.clear()
    began, probe = time.monotonic(), None
    for tick in range(seconds * JOBS_A_SECOND):
        await asyncio.sleep(began + tick / JOBS_A_SECOND - time.monotonic())
        world.finish()
        if tick % JOBS_A_SECOND == 0 and probe is None:
            probe = world.queue("spare")
        elif probe in world.working:
            probe = world.finish(probe)


async def restart(world):
    world.kill_hostler()
    world.delays.clear()
    await asyncio.sleep(1)
    job = world.jobs[world.queue("spare")]
    began = time.monotonic()
    world.start_hostler()
    while not await world.deliver(job):
        await asyncio.sleep(0.05)
    await world.until(lambda: world.delays["create"], "a create", every=0.02)
    return time.monotonic() - began
