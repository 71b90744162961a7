"""The real `hostler run`, with SQLite and local machines, against a real Gitea on this host.

- Webhook to create: 100 one-job workflows are dispatched, each once the one before has its
  machine, and all really run. Polling is off. The clock starts when a relay in front of hostler
  has Gitea's `queued` delivery, and stops when the provider's `create` is entered. So it holds the
  HTTP request, the signature, the plan and the durable commit.
- Without webhooks: 15 such jobs at seeded moments, with a poll of 1 s. The clock starts when
  Gitea has answered the dispatch, at which point the job is listed. "The read" is the mean time of
  hostler's reads of Gitea's jobs in that run.
- Burst: one matrix of 100 with webhooks, a poll of 1 s and a cap of 200. Creates are counted
  once every job is green and every machine is gone.
- Idle: default intervals, no job. Resident memory, and CPU time over 30 s after 5 s of rest.
- Help: the median of 11 runs of the installed command.
"""

import asyncio
import base64
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import Result, percentile
from tests.e2e.project import Project
from tests.e2e.relay import relay
from tests.services.gitea import program, running_gitea, workflow

HOOKED, POLLED, BURST, IDLE_SECONDS = 100, 15, 100, 30


def run(options):
    results = [help_time()]
    if not program():
        return [*results, Result("everything else", "not measured: gitea is missing")]
    with running_gitea() as gitea, tempfile.TemporaryDirectory() as directory:
        for measure in (idle, webhook_to_create, poll_to_create, burst):
            results += asyncio.run(measure(Timed(gitea, Path(directory, measure.__name__))))
    return results


class Timed(Project):
    def timed_hostler(self, poll):
        (self.directory / "creates").touch()
        script = Path(__file__).with_name("_timed_hostler.py")
        return self.hostler(
            forge={"poll": poll, "runner_config": None},
            pool={"max_machines": 200, "grace": None, "idle_confirmation": None},
            program=(sys.executable, script, self.directory / "creates"),
        )

    def creates(self):
        return [float(line) for line in (self.directory / "creates").read_text().split("\n")[:-1]]

    def add_workflows(self, count, jobs=1):
        """One file for each, since a dispatch cancels the earlier run of its workflow."""
        text = json.dumps(json.loads(workflow(jobs, [self.label])) | {"on": "workflow_dispatch"})
        file = {"operation": "create", "content": base64.b64encode(text.encode()).decode()}
        files = [file | {"path": f".gitea/workflows/{n}.yml"} for n in range(count)]
        self.gitea.api("POST", f"/repos/{self.repo}/contents", {"files": files})

    async def start_workflow(self, number):
        route = f"/repos/{self.repo}/actions/workflows/{number}.yml/dispatches"
        await asyncio.to_thread(self.gitea.api, "POST", route, {"ref": "main"})

    async def dispatch(self, hostler, number):
        """When Gitea had the job, and when its create began."""
        await self.start_workflow(number)
        queued_at = time.monotonic()
        created = await hostler.until(lambda: self.creates()[number:], "a create", every=0.02)
        return queued_at, created[0]


async def webhook_to_create(project):
    project.add_workflows(HOOKED)
    hostler = project.timed_hostler(poll="1h")
    async with hostler, relay(f"{hostler.url}/hooks/main") as between:
        await hostler.start()
        await project.hook(between.url)
        created = [(await project.dispatch(hostler, n))[1] for n in range(HOOKED)]
        webhooks = [d.at for d in between.deliveries if json.loads(d.body)["action"] == "queued"]
    delays = [1000 * (create - hook) for hook, create in zip(webhooks, created, strict=True)]
    assert min(delays) > 0, "a machine was made before its webhook came"
    p99 = percentile(delays, 0.99)
    measured = f"p99 {p99:.0f} ms, median {statistics.median(delays):.1f} ms"
    return [Result("webhook to create", measured, "p99 under 100 ms", p99 < 100)]


async def poll_to_create(project):
    project.add_workflows(POLLED)
    dice, delays = random.Random(1), []
    async with project.timed_hostler(poll="1s") as hostler:
        await hostler.start()
        for number in range(POLLED):
            await asyncio.sleep(dice.random())
            queued_at, created_at = await project.dispatch(hostler, number)
            delays.append(created_at - queued_at)
        reads = "hostler_call_duration_seconds"
        read = await hostler.metric(f"{reads}_sum", call="demand")
        read /= await hostler.metric(f"{reads}_count", call="demand")
    measured = f"at most {max(delays):.2f} s, median {statistics.median(delays):.2f} s"
    target = f"under 1 s + the read ({read:.2f} s) + 0.2 s"
    return [Result("queued to create, no webhooks", measured, target, max(delays) < 1.2 + read)]


async def burst(project):
    async with project.timed_hostler(poll="1s") as hostler:
        await hostler.start()
        await project.hook(f"{hostler.url}/hooks/main")
        await project.push(BURST)
        await project.passed(hostler, BURST)
    made = project.creates()
    measured = f"{len(made)} machines, in {made[-1] - made[0]:.1f} s"
    return [Result(f"a burst of {BURST} jobs", measured, f"exactly {BURST}", len(made) == BURST)]


async def idle(project):
    async with project.hostler(forge={"poll": None}) as hostler:
        await hostler.start()
        process = psutil.Process(hostler.process.pid)
        await asyncio.sleep(5)
        before = sum(process.cpu_times()[:2])
        await asyncio.sleep(IDLE_SECONDS)
        share = 100 * (sum(process.cpu_times()[:2]) - before) / IDLE_SECONDS
        megabytes = process.memory_info().rss / 1e6
    return [
        Result("idle memory", f"{megabytes:.0f} MB", "under 100 MB", megabytes < 100),
        Result("idle CPU", f"{share:.2f}% of a core", "under 0.5%", share < 0.5),
    ]


def help_time():
    def once():
        began = time.perf_counter()
        command = [Path(sys.executable).with_name("hostler"), "--help"]
        subprocess.run(command, check=True, capture_output=True)
        return 1000 * (time.perf_counter() - began)

    median = statistics.median(once() for _ in range(11))
    return Result("hostler --help", f"{median:.0f} ms", "under 200 ms", median < 200)
