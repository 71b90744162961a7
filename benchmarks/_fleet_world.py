"""A fake forge, a fake provider and thousands of fake guests, around the real `hostler run`."""

import asyncio
import gc
import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict, deque
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path

import psutil
import tomlkit

from benchmarks import allow_connections
from benchmarks._fleet_guests import TLS, Curl, Guest
from tests.server.ports import PrivateCa
from tests.services.nginx import running_nginx
from tests.support import free_port, until

PAGES = {"jobs": 100, "runners": 100, "machines": 1000}  # the most from GitHub, GitLab and EC2


class World:
    def __init__(self, directory, pools, cap, nginx, server):
        self.directory, self.port = directory, free_port()
        self.guests_port = free_port() if nginx else self.port
        self.pools = [f"p{number}" for number in range(pools)]
        self.jobs, self.machines, self.runners = {}, {}, {}
        self.working = {}  # guests by job, the oldest first
        self.delays = defaultdict(list)  # from an event to its action, by kind
        self.finished = self.harmed = 0
        self.hooks_on = False
        self.process = None
        self._queues, self._listening = defaultdict(deque), defaultdict(deque)
        self._numbers, self._lists, self._webhooks = itertools.count(1), {}, set()
        self._asked_at = {}
        forge = {"kind": "fake", "url": "http://127.0.0.1:1", "scope": "acme", "poll": "30s"}
        config = {
            "server": {
                "listen": f"127.0.0.1:{self.port}",
                "url": f"https://127.0.0.1:{self.guests_port}",
                "trusted_proxies": ["127.0.0.1"] if nginx else [],
                **server,
            },
            "forges": {"main": forge},
            "providers": {"box": {"kind": "fake"}},
            "pools": {
                name: {"labels": [name], "forges": ["main"], "max_machines": cap}
                for name in (*self.pools, "spare")
            },
        }
        (directory / "hostler.toml").write_text(tomlkit.dumps(config))

    def start_hostler(self):
        program = sys.executable, "-m", "benchmarks._fleet_hostler", self.directory / "socket"
        command = *program, "run", "-c", self.directory / "hostler.toml", "--json"
        self.process = psutil.Popen(command, stderr=subprocess.DEVNULL)

    def kill_hostler(self):
        self.process.kill()
        self.process.wait()

    def cpu(self):
        return sum(self.process.cpu_times()[:2])

    def peak_megabytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6

    async def until(self, condition, what, every=0.1):
        def watched():
            assert self.process.poll() is None, "hostler has exited"
            return condition()

        await until(watched, what, timeout=900, every=every)

    def queue(self, pool, tell=True):
        job = [str(next(self._numbers)), "queued", pool, ""]
        self.jobs[job[0]] = job
        self._queues[pool].append(job)
        if pool == "spare":
            self._asked_at[pool] = time.monotonic()
        if tell:
            self._tell(job)
        self._assign(pool)
        return job[0]

    def finish(self, job=None):
        """By default the oldest. Its pool gets another job, so the queue keeps its length."""
        guest = self.working.pop(job or next(iter(self.working)))
        job, guest.job, guest.told_at = self.jobs.pop(guest.job), None, time.monotonic()
        self.runners.pop(guest.runner, None)
        guest.report("1 0")
        self._tell([job[0], "done", *job[2:]])
        self.finished += 1
        if guest.pool != "spare":
            self.queue(guest.pool)

    def listen(self, guest):
        self._measure("start", guest.told_at, time.monotonic())
        self._listening[guest.pool].append(guest)
        self._assign(guest.pool)

    def _assign(self, pool):
        while self._queues[pool] and self._listening[pool]:
            guest = self._listening[pool].popleft()
            if guest.runner in self.runners and guest.name in self.machines:
                job = self._queues[pool].popleft()
                job[1], job[3], guest.job = "running", guest.runner, job[0]
                self.runners[guest.runner], self.working[job[0]] = "busy", guest
                guest.report("1 -")
                self._tell(job)

    async def deliver(self, job):
        """Send a webhook. A forge cannot verify hostler's own certificate, but a proxy's."""
        curl = Curl(self.guests_port, None if self.guests_port == self.port else TLS)
        try:
            return await curl.post("/hooks/main", json.dumps(job))
        finally:
            curl.kill()

    def deliver_until_taken(self, job):
        port = self.guests_port
        while True:
            plain = port == self.port
            http = (
                HTTPConnection("127.0.0.1", port)
                if plain
                else HTTPSConnection("127.0.0.1", port, context=TLS)
            )
            with closing(http), suppress(OSError):
                http.request("POST", "/hooks/main", json.dumps(job))
                if http.getresponse().status == 202:
                    return
            time.sleep(0.05)

    def _tell(self, job):
        if self.hooks_on:
            hook = asyncio.create_task(self.deliver(job))
            self._webhooks.add(hook)
            hook.add_done_callback(self._webhooks.discard)

    def _measure(self, kind, since, at):
        if since is not None:
            self.delays[kind].append(at - since)

    # What the adapters ask.

    async def serve(self, reader, writer):
        with suppress(ConnectionError):
            async for line in reader:
                number, method, *words = json.loads(line)
                answer = getattr(self, f"on_{method}")(*words)
                writer.write(json.dumps([number, answer]).encode() + b"\n")

    def on_begin(self, what):
        rows = {"jobs": self.jobs.values(), "runners": self.runners.items()}
        rows = list(rows.get(what, self.machines))
        self._lists[what] = iter(rows)
        return len(rows)

    def on_page(self, what):
        return list(itertools.islice(self._lists[what], PAGES[what]))

    def on_job(self, job):
        return self.jobs.get(job)

    def on_presence(self, runner):
        return self.runners.get(runner, "spent")

    def on_register(self, runner):
        self.runners[runner] = "idle"

    def on_deregister(self, runner):
        presence = self.runners.pop(runner, None)
        self.harmed += presence == "busy"
        return presence == "idle"

    def on_fail_job(self, job):
        self.harmed += job in self.jobs
        return True

    def on_create(self, name, pool, token, at):
        self._measure("create", self._asked_at.pop(pool, None), at)
        self.machines[name] = Guest(self, name, pool, token)

    def on_exists(self, name):
        return name in self.machines

    def on_delete(self, name, at):
        if guest := self.machines.pop(name, None):
            self._measure("delete", guest.told_at, at)
            self.harmed += bool(guest.job)
            guest.power_off()
        return True


@asynccontextmanager
async def full_fleet(pools, cap, queued, nginx=False, **server):
    """Every pool is at its cap with a job on each machine, and so many more are queued."""
    allow_connections()
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        world = World(Path(directory), pools, cap, nginx, server)
        if nginx:
            certificate = PrivateCa(Path(directory)).issue()
            stack.enter_context(running_nginx(world.guests_port, world.port, **certificate))
        for number in range(pools * cap + queued):
            world.queue(world.pools[number % pools])
        gc.disable()  # our own pauses would be taken for hostler's
        async with await asyncio.start_unix_server(world.serve, f"{directory}/socket"):
            world.start_hostler()
            try:
                await world.until(lambda: len(world.working) == pools * cap, "a full fleet")
                world.hooks_on = True
                yield world
            finally:
                world.kill_hostler()
                gc.enable()
                for guest in world.machines.values():
                    guest.power_off()
