"""The real `hostler run` on SQLite, with a fake fleet in this process.

The forge and the provider are minimal adapters that call this process, which also sends a webhook
for each change of a job, and calls as every guest does: one TLS connection for its download, one
for its polls, and a new one for each event that cuts a poll short. It runs once with hostler's own
TLS, and once behind a real nginx with the manual's config. The figures are of hostler's process.
Jobs are listed every 30 s, and machines and runners at the default intervals. A page holds 100 jobs
or runners, or 1,000 machines, and comes with no delay.

Each pool is at its cap of 50 single-use machines, each with a job, and has 250 more queued.

- Idle: CPU time over 60 s in which no job ends, 45 s after the fleet is full. Lists go on.
- Busy: for 90 s, 17 jobs end each second, as if each of 10,000 lasted ten minutes, and as many
  are queued. The delays are timed here, so they hold any time that hostler did not listen: from a
  runner's exit to its machine's `delete`; from a guest's first call to its order to start a
  runner; and, once a second, from a webhook for a pool with room to its `create`.
- The cost of a job, which is about ten events: the CPU time of that, less the idle share.
- Restart: from starting a process after SIGKILL, while all guests call again, to its `create` for
  a job whose webhook is sent until it is taken. That is in a pool with room: those with stored jobs
  also wait for the first list of jobs, for at most 10 s.
"""

import asyncio
import time
from dataclasses import dataclass

from benchmarks import Result, allow_connections, percentile
from benchmarks._fleet_world import full_fleet

CAP, QUEUED_IN_EACH = 50, 250
REST, IDLE, BUSY, AFTERWARDS, JOBS_A_SECOND = 45, 60, 90, 20, 17


@dataclass
class Figures:
    idle_share: float
    job_cost: float
    delays: list[float]
    megabytes: float
    restart: float
    all_back: float
    harmed: int


def run(options):
    if allow_connections() < 12_000:
        return [Result("10,000 machines", "not measured: too few open files are allowed")]
    small, own = (asyncio.run(measure(pools)) for pools in (20, 200))
    cost = own.job_cost / small.job_cost
    costs = f"{cost:.2f} times: {1000 * small.job_cost:.1f} to {1000 * own.job_cost:.1f} ms"
    return [
        *results("TLS", own),
        *results("nginx", asyncio.run(measure(200, nginx=True))),
        Result("a job's cost, from 1,000 machines", costs, "at most 1.5", cost <= 1.5),
    ]


def results(path, figures):
    p99, median = (1000 * percentile(figures.delays, share) for share in (0.99, 0.5))
    delay = f"p99 {p99:.0f} ms, median {median:.0f} ms, most {1000 * max(figures.delays):.0f} ms"
    memory, idle, restart = figures.megabytes, figures.idle_share, figures.restart
    return [
        Result(f"{path}: event to action", delay, "p99 under 100 ms", p99 < 100),
        Result(f"{path}: peak memory", f"{memory:.0f} MB", "under 600", memory < 600),
        Result(f"{path}: idle", f"{idle:.1%} of a core", "under 25%", idle < 0.25),
        Result(f"{path}: restart, first machine", f"{restart:.1f} s", "within 5 s", restart < 5),
        Result(f"{path}: restart, every guest back", f"{figures.all_back:.1f} s"),
        Result(f"{path}: jobs ended", str(figures.harmed), "none", not figures.harmed),
    ]


async def measure(pools, nginx=False):
    async with full_fleet(pools, CAP, pools * QUEUED_IN_EACH, nginx) as world:
        await asyncio.sleep(REST)
        before = world.cpu()
        await asyncio.sleep(IDLE)
        idle_share = (world.cpu() - before) / IDLE
        before = world.cpu()
        await work(world, BUSY)
        job_cost = (world.cpu() - before - idle_share * BUSY) / world.finished
        delays = [delay for some in world.delays.values() for delay in some]
        megabytes = world.peak_megabytes()
        first, all_back = await restart(world)
        await asyncio.sleep(AFTERWARDS)
        megabytes = max(megabytes, world.peak_megabytes())
        return Figures(idle_share, job_cost, delays, megabytes, first, all_back, world.harmed)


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
    """Return the seconds until the first create, and until every guest has a poll held again."""
    world.kill_hostler()
    world.delays.clear()
    await asyncio.sleep(1)
    job = world.jobs[world.queue("spare", tell=False)]
    world.start_hostler()
    # From a thread, since this loop is about to be busy with the guests' handshakes.
    began = time.monotonic()
    await asyncio.to_thread(world.deliver_until_taken, job)
    await world.until(lambda: world.delays["create"], "a create")
    await world.until(lambda: world.process.num_fds() > len(world.machines), "the guests", 0.5)
    return world.delays["create"][0], time.monotonic() - began
