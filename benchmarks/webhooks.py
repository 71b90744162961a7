"""Signed GitHub webhooks into the real `hostler run`, which is held to one core, with SQLite.

Each job sends `queued`, then `in_progress` and `completed` two and four seconds later, from one of
500 repositories. The bodies are the fake's, with steps added up to 12 kB, a little over
GitHub's largest example. Every job fits a pool, whose cap is 0 so that no machine shares the
core. Deliveries leave on a fixed timetable, each on a new connection as GitHub's do, and their
time runs from when they were due. An answer follows the durable commit. Afterwards hostler is
killed, and the jobs are counted in its state file.
"""

import asyncio
import gc
import json
import os
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from benchmarks import Result, percentile
from hostler.testing.fakes.github import FakeGitHub, signed
from hostler.testing.fakes.github.shapes import Shapes
from hostler.testing.fakes.github.switches import Switches
from hostler.testing.fakes.github.world import World
from tests.e2e.harness import HOSTLER, Hostler

RATE, SECONDS, REPOS, BODY_BYTES = 1000, 15, 500, 12_000
JOBS = RATE * SECONDS // 3
STAGE_APART = 2 * RATE // 3  # in jobs
SECRET = "the-secret-of-the-benchmark"


def run(options):
    with tempfile.TemporaryDirectory() as directory:
        return asyncio.run(measure(Path(directory)))


def deliveries():
    """Whole HTTP requests, in the order in which they are sent."""
    world = World(time.time, Switches())
    shapes, timetable = Shapes(world), []
    for number in range(JOBS):
        job = world.queue(["linux"], repo=f"acme/r{number % REPOS}")
        timetable.append((number, request(shapes.event("queued", job))))
        world.take(world.register("orgs/acme", f"runner-{number}", ["linux"]))
        timetable.append((number + STAGE_APART, request(shapes.event("in_progress", job))))
        world.finish(job)
        timetable.append((number + 2 * STAGE_APART, request(shapes.event("completed", job))))
    return [sent for _, sent in sorted(timetable, key=lambda entry: entry[0])]


def request(payload):
    step = {"name": "Run tests", "status": "queued", "conclusion": None, "number": 1}
    step |= {"started_at": None, "completed_at": None}
    room = BODY_BYTES - len(json.dumps(payload, separators=(",", ":")))
    payload["workflow_job"]["steps"] = [step] * (room // len(json.dumps(step, separators=",:")))
    headers, body = signed(payload, SECRET)
    headers |= {"host": "hostler", "connection": "close", "content-length": len(body)}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"POST /hooks/main HTTP/1.1\r\n{head}\r\n".encode() + body


class Sender(asyncio.Protocol):
    """As little client as can be, since it shares the host."""

    def __init__(self, sent, due, answers):
        self.sent, self.due, self.answers = sent, due, answers

    def connection_made(self, transport):
        transport.write(self.sent)

    def data_received(self, data):
        if data.startswith(b"HTTP/1.1 "):
            self.answers.append((int(data[9:12]), time.monotonic() - self.due))


async def send(port, requests):
    loop, answers, connecting = asyncio.get_running_loop(), [], set()
    began = time.monotonic()
    for number, sent in enumerate(requests):
        due = began + number / RATE
        await asyncio.sleep(due - time.monotonic())
        sender = Sender(sent, due, answers)
        task = loop.create_task(loop.create_connection(lambda s=sender: s, "127.0.0.1", port))
        connecting.add(task)
        task.add_done_callback(connecting.discard)
    deadline = time.monotonic() + 10  # GitHub's own
    while len(answers) < len(requests) and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
    return answers


@contextmanager
def a_core_to_itself(process):
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    for thread in process.threads():
        os.sched_setaffinity(thread.id, {max(cores)})
    os.sched_setaffinity(0, cores - {max(cores)} or cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


async def measure(directory, program=HOSTLER):
    requests = deliveries()
    gc.freeze()
    async with FakeGitHub() as github:
        forge = {"kind": "github", "url": github.url, "scope": "org:acme", "token": github.token}
        forge |= {"webhook_secret": SECRET, "runner": "/opt/runner"}
        for number in range(REPOS):
            github.world.add_repo(f"acme/r{number}")
        async with Hostler(
            directory,
            program=program,
            forges={"main": forge},
            providers={"box": {"kind": "local"}},
            pools={"small": {"labels": ["linux"], "forges": ["main"], "max_machines": 0}},
        ) as hostler:
            await hostler.start()
            process = psutil.Process(hostler.process.pid)
            before = sum(process.cpu_times()[:2])
            with a_core_to_itself(process):
                answers = await send(hostler.port, requests)
            cost = 1000 * (sum(process.cpu_times()[:2]) - before) / len(requests)
    with closing(sqlite3.connect(directory / "hostler.db")) as state:
        done = "SELECT count(*) FROM jobs WHERE json_extract(data, '$.conclusion') = 'success'"
        (stored,) = state.execute(done).fetchone()
    accepted = sum(status == 202 for status, _ in answers)
    delays = [1000 * delay for _, delay in answers]
    p99, size = percentile(delays, 0.99), statistics.mean(map(len, requests)) / 1000
    return [
        Result(
            f"{RATE} webhooks a second of {size:.0f} kB, for {SECONDS} s",
            f"{accepted} of {len(requests)} accepted; {stored} of {JOBS} jobs stored as done",
            "none lost",
            (accepted, stored) == (len(requests), JOBS),
        ),
        Result(
            "time to the answer",
            f"p99 {p99:.0f} ms, median {statistics.median(delays):.1f} ms",
            "p99 under 50 ms",
            p99 < 50,
        ),
        Result("CPU for each", f"{cost:.2f} ms"),
    ]
