"""Adapters that do as a test says. `behave[method]` is an error to raise, or seconds to take."""

import asyncio
from unittest.mock import patch

from hostler.config import parse
from hostler.config.plugins import Kinds
from hostler.core.reports import (
    Demand,
    JobReport,
    JobState,
    Power,
    Presence,
    Registration,
    Sighting,
)
from hostler.errors import BadPayload, BadSignature
from hostler.forges.port import Forge, ForgeConfig, ForgeTraits
from hostler.guest.launch import Launch
from hostler.providers.port import Provider, ProviderConfig, ProviderTraits

HOOK_SECRET = "the-hook-secret"


class Scripted:
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.behave = {}
        self.calls = []

    async def do(self, method, answer=None):
        self.calls.append(method)
        behaviour = self.behave.get(method, 0)
        if isinstance(behaviour, BaseException):
            raise behaviour
        await asyncio.sleep(behaviour)
        return answer

    async def check(self):
        await self.do("check")

    async def watch(self, notify):
        self.notify = notify
        await self.do("watch")

    async def close(self):
        await self.do("close")


class FakeProvider(Scripted, Provider):
    Config = ProviderConfig
    traits = ProviderTraits(concurrency=2, timeout=30)

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.made = {}

    async def create(self, request):
        await self.do("create")
        self.made[request.id] = request
        return f"ref-{request.id}"

    async def list(self):
        return await self.do("list", [Sighting(name, Power.RUNNING) for name in self.made])

    async def get(self, machine):
        return await self.do(
            "get", Sighting(machine.id, Power.RUNNING) if machine.id in self.made else None
        )

    async def delete(self, machine):
        await self.do("delete")
        self.made.pop(machine.id, None)
        return True


class FakeForge(Scripted, Forge):
    Config = ForgeConfig
    traits = ForgeTraits(concurrency=2, timeout=30)

    def offer(self, pool):
        return frozenset(pool.labels)

    async def demand(self, recheck=()):
        return await self.do("demand", Demand())

    async def job(self, job):
        return await self.do("job")

    async def runners(self):
        return await self.do("runners", [])

    async def runner(self, runner, job=None):
        return await self.do("runner", (Presence.IDLE, None))

    async def register(self, runner):
        return await self.do("register", Registration("1", {"token": "a-runners-own-token"}))

    async def close_door(self, runner):
        return await self.do("close_door", True)

    async def deregister(self, runner):
        return await self.do("deregister", True)

    async def fail_job(self, runner, job):
        return await self.do("fail_job", True)

    def launch(self, runner):
        return Launch("exec the-runner", "false")

    def webhook(self, headers, body):
        """A body is "SCOPE ID", and its signature is the secret itself."""
        if headers.get("x-signature") != self.config.webhook_secret.get_secret_value():
            raise BadSignature("the signature does not match")
        if not body.isascii() or body.count(b" ") != 1:
            raise BadPayload("it is not two words")
        scope, job = body.decode().split(" ")
        if scope != self.config.scope:
            return None
        return [JobReport(job, JobState.QUEUED, frozenset(["linux"]))]


def config(directory, **tables):
    """A real config, whose forges and providers are the fakes above."""
    fakes = {"forge": FakeForge, "provider": FakeProvider}
    data = {
        "server": {"listen": "127.0.0.1:0", "url": "http://127.0.0.1:1"},
        "forges": {"main": forge()},
        "providers": {"box": {"kind": "fake"}},
        "pools": {"small": {"labels": ["linux"], "forges": ["main"], "providers": ["box"]}},
    }
    with patch.object(Kinds, "load", lambda kinds, kind: fakes[kinds.noun]):
        return parse(data | tables, directory, "hostler.toml")


def forge(**keys):
    table = {"kind": "fake", "url": "http://127.0.0.1:1", "scope": "one"}
    return table | {"webhook_secret": HOOK_SECRET, **keys}
