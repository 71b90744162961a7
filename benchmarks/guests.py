"""How quickly a real guest acts, under dash with curl, over TLS.

The hub and its routes run in this process, on loopback, with a home that stores nothing. The
figures are the time from the hub's call to the event, over 50 rounds, and 20 MB of output.
"""

import asyncio
import tempfile
import time
from pathlib import Path

from benchmarks import Result, percentile
from hostler.core.actions import PingGuest
from hostler.core.events import GuestSeen, RunnerReported
from hostler.guest.hub import Timing
from tests.guest.world import Box, Server
from tests.support import until

ROUNDS = 50
MEGABYTES = 20


def run(options):
    return asyncio.run(_real_guest(options.plain_http))


async def _real_guest(plain_http):
    server = Server(tls=not plain_http)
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
