"""Adapters before a fake GitHub, on one clock that a test can move."""

import asyncio
import itertools
import time
from dataclasses import replace
from functools import cache

from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import rsa

from hostler.adapters import Installation, Notes, PoolView
from hostler.core.reports import RunnerRef
from hostler.errors import AdapterError, BadSignature
from hostler.forges.github import GitHub
from tests.support import until

SECRET = "the-webhook-secret"
SMALL = PoolView("small", ("Linux", "x64"))


class Clock:
    def __init__(self):
        self.ahead = 0.0

    def __call__(self):
        return time.time() + self.ahead

    def advance(self, seconds):
        self.ahead += seconds


@cache
def key_pair(_which=0):
    key = rsa.generate_private_key(65537, 2048)
    private = pem.Encoding.PEM, pem.PrivateFormat.TraditionalOpenSSL, pem.NoEncryption()
    public = pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo
    return key.private_bytes(*private).decode(), key.public_key().public_bytes(*public).decode()


def pool(name, *labels, max_runners=10, **options):
    return PoolView(name, labels, max_runners=max_runners, options=GitHub.PoolOptions(**options))


def on_menu(view, label):
    """The view that the config adds for one entry of a pool's menu."""
    return replace(view, name=f"{view.name}[{label} (menu)]", labels=(label,), menu_of=view.name)


class Watch:
    """Runs `watch` as the runtime does, and keeps what it emits."""

    def __init__(self, forge):
        self.waiting, self.jobs, self.errors = {}, {}, []
        self.storing = asyncio.Event()
        self.storing.set()
        self.emitted = 0
        self.task = asyncio.create_task(self._run(forge))

    async def _run(self, forge):
        while True:
            try:
                return await forge.watch(self._emit)
            except AdapterError as error:
                self.errors.append(error)
                await asyncio.sleep(0.02)

    async def _emit(self, event):
        self.emitted += 1
        await self.storing.wait()
        self.waiting |= event.waiting
        self.jobs |= {job.id: job for job in event.jobs}

    async def counts(self, *counts):
        await until(lambda: sorted(self.waiting.values()) == [*counts], counts, every=0.005)

    async def stop(self):
        self.task.cancel()
        await asyncio.wait([self.task])
        assert self.task.cancelled() or self.task.result() is None


class Stage:
    def __init__(self, github, clock, directory):
        self.github, self.clock, self.directory = github, clock, directory
        self.world, self.switches = github.world, github.switches
        self.heard = []
        self.notes = Notes()  # which outlive a crash
        self._forges, self._watches = [], []
        self._numbers = itertools.count(1)

    def forge(self, *pools, **keys):
        """In webhook mode unless the keys say otherwise. A key that is None is left out."""
        usual = {
            "kind": "github",
            "url": self.github.url,
            "scope": "org:acme",
            "token": self.github.token,
            "webhook_secret": SECRET,
            "runner": "/opt/runner",
        }
        config = GitHub.Config(**{k: v for k, v in (usual | keys).items() if v is not None})
        installation = Installation("hostler", "abc123", self.directory, notes=self.notes)
        views = {view.name: view for view in pools or [SMALL]}
        self._forges.append(GitHub("main", config, installation, views, clock=self.clock))
        return self._forges[-1]

    def app(self, *owners):
        """Install an App, and give the keys for it."""
        private, self.github.gateway.app_keys["7"] = key_pair()
        for owner in owners or ["acme"]:
            self.github.gateway.install(owner)
        return {"token": None, "app_id": 7, "private_key": private}

    def hook(self, forge, scope="orgs/acme"):
        """Deliver straight to the adapter. What it makes of each delivery goes to `heard`."""

        def receive(headers, body):
            try:
                self.heard.extend(forge.webhook(headers, body) or ())
            except BadSignature:
                return 401
            return 202

        return self.github.webhooks.add(scope, "http://127.0.0.1/hooks/main", SECRET, receive)

    def watch(self, forge, advertises=True):
        for view in forge.pools.values() if advertises else ():
            forge.advertise(view.name, view.max_runners)
        self._watches.append(Watch(forge))
        return self._watches[-1]

    def add_repos(self, count):
        for number in range(count):
            self.world.add_repo(f"acme/r{number}")

    async def register(self, forge, pool="small", labels=frozenset()):
        runner = RunnerRef(f"hostler-abc123-{next(self._numbers)}", pool, labels=labels)
        made = await forge.register(runner)
        return replace(runner, ref=made.ref, credentials=made.credentials)

    def take(self, runner):
        return self.world.take(self.world.named(runner.name))

    def requests(self, part="", method=None):
        log = self.github.gateway.log
        return [e for e in log if part in e.path and method in (None, e.method)]

    async def close(self):
        for watch in self._watches:
            await watch.stop()
        for forge in self._forges:
            await forge.close()


def states(jobs):
    return {int(job.id): job.state.value for job in jobs}
