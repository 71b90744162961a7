"""What it costs to measure a job, as a share of one core. It needs root and Docker.

Each figure is the CPU time that is used while a job sleeps for a minute:

- On a machine: by a connected guest's processes and their children, under dash. This host stands
  for the machine, and the guest reads its /proc.
- In a container: by the whole container of an agentless guest, under busybox. A second
  run has 20,000 files in its workspace, which the guest adds up.
- Beside the machine: by the relay, dockerd, containerd and its shim, for one container, less what
  those use while a container runs that the relay does not know of.

A job that runs in a container beside its machine costs both that and the machine's own share.
"""

import asyncio
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import Result
from hostler.core.events import RunnerReported
from tests.e2e.machines.test_relay import create, relayed
from tests.e2e.machines.test_usage import start_job
from tests.guest.world import Box, Server
from tests.services.engines import running_docker

SECONDS = 60
SETTLE = 10
MANY_FILES = "seq 20000 | xargs touch"


def run(options):
    shares = {"on a machine": asyncio.run(_on_a_machine())}
    with running_docker() as engine:
        shares["in a container"] = _in_a_container(engine, "true")
        shares["in a container, with many files"] = _in_a_container(engine, MANY_FILES)
        shares["beside the machine"] = _beside(engine)
    shares["the last two together"] = sum(list(shares.values())[-2:])
    return [
        Result(what, f"{share:.2%}", "under 1%", share < 0.01) for what, share in shares.items()
    ]


def _share(cpu_time):
    time.sleep(SETTLE)
    before = cpu_time()
    time.sleep(SECONDS)
    used = cpu_time() - before
    assert used > 0, "nothing was measuring"
    return used / SECONDS


def _cpu_time(processes):
    total = 0.0
    for process in processes:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


async def _on_a_machine():
    server = Server()
    await server.start()
    with tempfile.TemporaryDirectory() as directory:
        box = Box(Path(directory), "dash")
        try:
            await box.ready(server)
            server.start_runner("touch job; sleep 600")
            await server.home.hears(RunnerReported, had_job=True)
            return await asyncio.to_thread(_share, lambda: _cpu_time(box.processes()))
        finally:
            await box.power_off()
            await server.stop()


def _in_a_container(engine, first):
    made = start_job(engine, f"{first} && sleep 600")
    stats = f"/containers/{made}/stats?stream=0&one-shot=1"
    try:
        return _share(
            lambda: engine.call("GET", stats)["cpu_stats"]["cpu_usage"]["total_usage"] / 1e9
        )
    finally:
        engine.call("DELETE", f"/containers/{made}?force=1")


def _beside(engine):
    def share_with_a_container_on(either):
        made = create(either, NetworkMode="none")
        either.call("POST", f"/containers/{made}/start")
        home = str(engine.socket.parent)  # which each of them has among its arguments
        everything = psutil.process_iter(["cmdline"])
        ours = [each for each in everything if home in " ".join(each.info["cmdline"] or ())]
        try:
            return _share(lambda: _cpu_time(ours))
        finally:
            either.call("DELETE", f"/containers/{made}?force=1")

    with relayed(engine, "runner") as (seen, _):
        idle = share_with_a_container_on(engine)
        return share_with_a_container_on(seen) - idle
