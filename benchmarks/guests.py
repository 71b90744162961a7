"""What guests cost hostler, and how quickly a real one acts.

The hub and its routes run in this process, on loopback, with a home that stores nothing.

Idle guests: a second process plays 10,000 guests. Like curl, each opens a new connection for every
poll. The figure is this process's CPU time over the 50 s in which every first poll is answered and
repeated, which is a little more than the steady share.

A real guest under dash with curl: the time from the hub's call to the event, over 50 rounds, and
20 MB of a command's output.
"""

import asyncio
import multiprocessing
import resource
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import Result, percentile
from hostler.core.actions import PingGuest
from hostler.core.events import GuestLost, GuestSeen, RunnerReported
from hostler.guest.hub import Timing
from tests.guest.world import Box, Server
from tests.support import until

GUESTS = 10_000
ROUNDS = 50
MEGABYTES = 20


def run(options):
    return asyncio.run(_idle_guests()) + asyncio.run(_real_guest())


def _allow_connections():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return hard


def _play(port, tokens):
    async def guest(number, machine, token):
        body = f"{machine} {'a' * 64} {token}\ndone - 0\ntask p 0 0 \n"
        head = f"POST /guest/v1/poll HTTP/1.1\r\nHost: h\r\nContent-Length: {len(body)}\r\n\r\n"
        await asyncio.sleep(number / 1000)
        while True:
            with suppress(OSError, EOFError):
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
                writer.write((head + body).encode())
                await reader.readuntil(b"#end\n")
                writer.close()

    async def fleet():
        await asyncio.gather(*(guest(n, *pair) for n, pair in enumerate(tokens.items())))

    asyncio.run(fleet())


async def _idle_guests():
    what, target = f"{GUESTS:,} idle guests", "under 25% of a core"
    if _allow_connections() < GUESTS + 1000:
        return [Result(what, "not measured: too few open files are allowed", target)]
    server, timing = Server(), Timing()
    await server.start(timing)
    for number in range(GUESTS):
        server.home.add(f"idle-{number}")
    tokens = {name: server.hub.boot_token(name) for name in server.home.machines if name != "m1"}
    player = multiprocessing.get_context("spawn").Process(target=_play, args=(server.port, tokens))
    memory = psutil.Process().memory_info().rss
    player.start()
    try:
        await until(lambda: server.polls_held >= GUESTS, "every guest's poll")
        began = time.process_time()
        await asyncio.sleep(timing.hold)
        share = (time.process_time() - began) / timing.hold
        memory = psutil.Process().memory_info().rss - memory
        polls, lost = server.replies.total(), len(server.home.all(GuestLost))
    finally:
        player.kill()
        player.join()
        await server.stop()
    measured = f"{share:.1%} of a core, {memory / 1e6:.0f} MB; {polls:,} polls, {lost} lost"
    return [Result(what, measured, target, share < 0.25 and polls >= GUESTS and not lost)]


async def _real_guest():
    server = Server()
    await server.start(Timing())

    async def rounds(what, act, answers):
        times = []
        for number in range(ROUNDS):
            await asyncio.sleep(0.05)  # so that the order finds a held poll
            server.home.events.clear()
            began = time.perf_counter()
            act(number)
            await until(lambda: any(map(answers, server.home.events)), what, every=0.001)
            times.append(1000 * (time.perf_counter() - began))
        return Result(what, f"median {percentile(times, 0.5):.0f} ms, most {max(times):.0f} ms")

    with tempfile.TemporaryDirectory() as directory:
        box = Box(Path(directory), "dash")
        try:
            await box.ready(server)
            ping = await rounds(
                "a ping, there and back",
                lambda _: server.hub.ping(PingGuest("", "m1")),
                lambda event: isinstance(event, GuestSeen),
            )
            runner = await rounds(
                "a runner that exits at once, from its start to its reported exit",
                lambda number: server.start_runner("true", f"r{number}"),
                lambda event: isinstance(event, RunnerReported) and event.exit_code == 0,
            )
            began, size = time.perf_counter(), 0
            script = f"head -c {MEGABYTES}000000 /dev/zero"
            async with server.hub.execute("m1", 0, "lease", script) as execution:
                async for _, data in execution.output():
                    size += len(data)
            speed = size / 1e6 / (time.perf_counter() - began)
        finally:
            await box.power_off()
            await server.stop()
    return [ping, runner, Result("a command's output", f"{speed:.1f} MB/s")]
