"""Two real replicas on a real PostgreSQL, with local machines.

The time from a signal to the leader, at a seeded moment, until the other has committed a caller's
reservation. The most and the median of 7 rounds.
"""

import asyncio
import random
import signal
import statistics
import tempfile
import time
from pathlib import Path

import hostler
from benchmarks import Result
from tests.e2e.harness import TOKEN, Hostler
from tests.services.postgres import running_postgres

ROUNDS = 7
SIGNALS = {"killed": signal.SIGKILL, "frozen": signal.SIGSTOP, "stopped": signal.SIGTERM}


def run(options):
    results = []
    with running_postgres() as postgres:
        for fate, number in SIGNALS.items():
            with tempfile.TemporaryDirectory() as directory:
                times = asyncio.run(rounds(Path(directory), postgres.new_database(), number))
            measured = f"at most {max(times):.1f} s, median {statistics.median(times):.1f} s"
            results.append(Result(f"the leader is {fate}", measured, "5 s", max(times) < 5))
    return results


async def rounds(directory, state, number):
    tables = {
        "server": {"state": state, "state_key": "ab" * 32, "name": "failover"},
        "providers": {"box": {"kind": "local"}},
        "pools": {"small": {"max_machines": ROUNDS}},
    }
    dice, times = random.Random(1), []
    async with (
        Hostler(directory / "a", **tables) as leader,
        Hostler(directory / "b", **tables) as other,
    ):
        await leader.start()
        for key in range(ROUNDS):
            before, starts = (len(other.logged(kind)) for kind in ("replica.following", "started"))
            other.spawn()
            await other.until(lambda o=other, n=before: o.logged("replica.following")[n:])
            await asyncio.sleep(dice.random())
            leader.process.send_signal(number)
            began = time.monotonic()
            await other.until(lambda o=other, n=starts: o.logged("started")[n:], every=0.01)
            async with hostler.Client(other.url, TOKEN, patience=60) as client:
                await client.pool("small").reserve(str(key))
            times.append(time.monotonic() - began)
            await leader.kill()
            leader, other = other, leader
    return times
