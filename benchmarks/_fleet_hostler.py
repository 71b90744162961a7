"""`hostler`, with a forge and a provider that ask `_fleet_world` over the Unix socket argv[1]."""

import asyncio
import itertools
import json
import re
import sys
import time
from contextlib import contextmanager
from unittest.mock import patch

from hostler.cli import main
from hostler.config.plugins import Kinds
from hostler.core import reports as r
from hostler.forges.port import Forge, ForgeConfig
from hostler.guest.launch import Launch
from hostler.providers.port import Provider, ProviderConfig, ProviderTraits


class Line:
    """Many calls at once on one connection, a line of JSON each way."""

    def __init__(self):
        self.path, self._writer, self._opening = "", None, asyncio.Lock()
        self._numbers, self._waiting = itertools.count(), {}

    async def ask(self, *words):
        async with self._opening:
            if self._writer is None:
                reader, self._writer = await asyncio.open_unix_connection(self.path, limit=2**24)
                self._hearing = asyncio.create_task(self._hear(reader))
        number = next(self._numbers)
        answer = self._waiting[number] = asyncio.get_running_loop().create_future()
        self._writer.write(json.dumps([number, *words]).encode() + b"\n")
        return await answer

    async def _hear(self, reader):
        async for line in reader:
            number, value = json.loads(line)
            if not (answer := self._waiting.pop(number)).done():
                answer.set_result(value)

    async def pages(self, what, convert):
        found, left = [], await self.ask("begin", what)
        while len(found) < left:
            found += map(convert, await self.ask("page", what))
        return found


world = Line()


def report(row):
    ref, state, label, runner = row
    repo, run = f"acme/{label}", str(int(ref) // 10)
    url = f"https://git.example.org/{repo}/actions/runs/{run}/jobs/{ref}"
    return r.JobReport(
        ref, r.JobState(state), frozenset([label]), runner,
        repo=repo, run=run, workflow="ci.yml", name=f"test ({int(ref) % 10})", url=url,
    )  # fmt: skip


class PlayedForge(Forge):
    Config = ForgeConfig

    def offer(self, pool):
        return frozenset(pool.labels)

    async def demand(self, recheck=()):
        return r.Demand(tuple(await world.pages("jobs", report)), True, True)

    async def job(self, job):
        row = await world.ask("job", job.id)
        return report(row) if row else r.JobReport(job.id, r.JobState.DONE)

    async def runners(self):
        return await world.pages("runners", lambda row: r.RunnerReport(row[0], r.Presence(row[1])))

    async def runner(self, runner, job=None):
        presence = r.Presence(await world.ask("presence", runner.name))
        return presence, job and await self.job(job)

    async def register(self, runner):
        await world.ask("register", runner.name)
        return r.Registration(runner.name, {"token": "t" * 40})

    async def close_door(self, runner):
        return await world.ask("presence", runner.name) != "busy"

    async def deregister(self, runner):
        return await world.ask("deregister", runner.name)

    async def fail_job(self, runner, job):
        return await world.ask("fail_job", job.id)

    def launch(self, runner):
        return Launch(f"exec runner --token {runner.credentials['token']}", "false")

    def webhook(self, headers, body):
        return [report(json.loads(body))]

    async def check(self):
        pass


class PlayedProvider(Provider):
    Config = ProviderConfig
    traits = ProviderTraits(reads_lag=False)

    async def create(self, request):
        token = re.search(r"\b[0-9a-f]{64}\b", request.boot_script)[0]
        await world.ask("create", request.id, request.pool, token, time.monotonic())
        return request.id

    async def list(self):
        return await world.pages("machines", lambda name: r.Sighting(name, r.Power.RUNNING, name))

    async def get(self, machine):
        exists = await world.ask("exists", machine.id)
        return r.Sighting(machine.id, r.Power.RUNNING, machine.id) if exists else None

    async def delete(self, machine):
        return await world.ask("delete", machine.id, time.monotonic())


@contextmanager
def fake_adapters():
    adapters = {"forge": PlayedForge, "provider": PlayedProvider}
    with patch.object(Kinds, "load", lambda kinds, kind: adapters[kinds.noun]):
        yield


if __name__ == "__main__":
    world.path = sys.argv.pop(1)
    with fake_adapters():
        main()
