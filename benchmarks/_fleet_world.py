"""A fake forge, a fake provider and thousands of fake guests, around the real `hostler run`."""

import asyncio
import gc
import itertools
import json
import re
import ssl
import subprocess
import sys
import tempfile
import time
from asyncio import sslproto
from collections import defaultdict, deque
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path

import psutil
import tomlkit

from benchmarks import allow_connections
from tests.support import free_port, until

PAGES = {"jobs": 100, "runners": 100, "machines": 1000}  # the most from GitHub, GitLab and EC2
_ORDER = re.compile(r"^order (\w+) (\d+) (\w+) ?(\S*)", re.MULTILINE)
sslproto.SSLProtocol.max_size = 4096  # or this process would take gigabytes
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_TLS.check_hostname, _TLS.verify_mode = False, ssl.CERT_NONE
_TLS.set_ecdh_curve("prime256v1")  # spares this process, which plays every guest


class Call(asyncio.Protocol):
    """One POST on a connection of its own, as curl makes it. The answer is empty if it failed."""

    def __init__(self, path, body):
        head = f"POST {path} HTTP/1.1\r\nHost: h\r\nContent-Length: {len(body)}\r\n\r\n"
        self._request, self._heard = (head + body).encode(), b""
        self.answer = asyncio.get_running_loop().create_future()

    async def send(self, port, tls=None, turn=nullcontext()):  # noqa: B008
        with suppress(OSError):
            loop = asyncio.get_running_loop()
            async with turn:
                transport, _ = await loop.create_connection(
                    lambda: self, "127.0.0.1", port, ssl=tls
                )
            try:
                transport.write(self._request)
                return await self.answer
            finally:
                transport.abort()
        return ""

    def data_received(self, data):
        self._heard += data
        head, _, body = self._heard.partition(b"\r\n\r\n")
        if (length := re.search(rb"Content-Length: (\d+)", head)) and len(body) >= int(length[1]):
            self.end(body.decode() if head.startswith(b"HTTP/1.1 20") else "")

    def connection_lost(self, error):
        self.end("")

    def end(self, answer):
        if not self.answer.done():
            self.answer.set_result(answer)


class Guest:
    def __init__(self, world, name, pool, token):
        self.world, self.name, self.pool = world, name, pool
        self._identity = f"{name} {'a' * 64} {token}"
        self._obeyed, self._tasks, self._call = "- 0", {}, None
        self.runner = self.job = None
        self.told_at = time.monotonic()  # when it last had an event that calls for an action
        self.running = asyncio.create_task(self._run())

    async def _run(self):
        failures = 0
        while True:
            tasks = "".join(f"task {name} {how} \n" for name, how in self._tasks.items())
            self._call = Call("/guest/v1/poll", f"{self._identity}\ndone {self._obeyed}\n{tasks}")
            reply = await self._call.send(self.world.port, self.world.tls, self.world.turn)
            failures = 0 if reply else failures + 1
            if failures:
                await asyncio.sleep(min(failures, 4))
            elif reply.startswith("#hostler unknown"):
                return
            for series, number, verb, task in _ORDER.findall(reply):
                self._obeyed = f"{series} {number}"
                self._obey(verb, task)

    def _obey(self, verb, task):
        if verb == "drop":
            self._tasks.pop(task, None)
        elif verb == "stop" and not self.job:
            self._tasks[task], self.runner = "0 0", None
        elif verb == "start" and task == "p":
            self._tasks[task], self.told_at = "0 0", time.monotonic()
        elif verb == "start" and task not in self._tasks:
            self.runner, self._tasks[task] = task.removeprefix("r."), "0 -"
            self.world.listen(self)

    def report(self, how):
        """Like the real one, it gives up its held poll to report an event."""
        self._tasks[f"r.{self.runner}"] = how
        self._call.end("event")


class World:
    def __init__(self, directory, pools, cap, server):
        self.directory, self.port = directory, free_port()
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
        # Real guests each answer at once. One process cannot, if it begins 10,000 handshakes.
        self.turn = asyncio.Semaphore(128)
        self.tls = None if server.get("plain_http") else _TLS
        address = f"127.0.0.1:{self.port}"
        forge = {"kind": "fake", "url": "http://127.0.0.1:1", "scope": "acme", "poll": "30s"}
        config = {
            "server": {
                "listen": address,
                "url": f"{'https' if self.tls else 'http'}://{address}",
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

    def queue(self, pool):
        job = [str(next(self._numbers)), "queued", pool, ""]
        self.jobs[job[0]] = job
        self._queues[pool].append(job)
        if pool == "spare":
            self._asked_at[pool] = time.monotonic()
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
        self._measure("start", guest.told_at)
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

    def deliver(self, job):
        return Call("/hooks/main", json.dumps(job)).send(self.port)

    def _tell(self, job):
        if self.hooks_on:
            hook = asyncio.create_task(self.deliver(job))
            self._webhooks.add(hook)
            hook.add_done_callback(self._webhooks.discard)

    def _measure(self, kind, since):
        if since is not None:
            self.delays[kind].append(time.monotonic() - since)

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

    def on_create(self, name, pool, token):
        self._measure("create", self._asked_at.pop(pool, None))
        self.machines[name] = Guest(self, name, pool, token)

    def on_exists(self, name):
        return name in self.machines

    def on_delete(self, name):
        if guest := self.machines.pop(name, None):
            self._measure("delete", guest.told_at)
            self.harmed += bool(guest.job)
            guest.running.cancel()
        return True


@asynccontextmanager
async def full_fleet(pools, cap, queued, **server):
    """Every pool is at its cap with a job on each machine, and so many more are queued."""
    allow_connections()
    with tempfile.TemporaryDirectory() as directory:
        world = World(Path(directory), pools, cap, server)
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
                    guest.running.cancel()
