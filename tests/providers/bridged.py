"""Engines with real bridges, in a thread that has a network of its own with no way out."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager

from aiohttp import web

from hostler.providers.docker import Docker
from hostler.testing.provider_conformance import Harness
from tests import own_host
from tests.services.engines import running_docker, running_podman

GATEWAY = "172.30.0.1"


class Box(Harness):
    """A provider with no `network`, as users have it."""

    def __init__(self, engine, directory):
        config = engine.provider_config(cloud_role=True)  # which spares a probe
        del config["network"]
        super().__init__(Docker, config, directory)
        self.engine = engine

    def having(self, **keys):
        self.config = {**self.config, **keys}
        return self.provider()

    def networks(self):
        names = {row["Name"] for row in self.engine.call("GET", "/networks")}
        return names - {"bridge", "host", "none", "podman"}

    def address(self, container):
        shown = self.engine.call("GET", f"/containers/{container}/json")
        return next(iter(shown["NetworkSettings"]["Networks"].values()))["IPAddress"]

    def start(self, script, name="", through=None, **host):
        """A container that the provider did not make."""
        engine = through or self.engine
        body = {"Image": engine.image, "Cmd": ["sh", "-c", script], "Tty": True, "HostConfig": host}
        made = engine.call("POST", f"/containers/create?name={name}", body)["Id"]
        engine.call("POST", f"/containers/{made}/start")
        return made

    async def run(self, container, script):
        """What a script prints in a running container."""
        body = {"Cmd": ["/bin/sh", "-c", script], "AttachStdout": True, "Tty": True}
        made = self.engine.call("POST", f"/containers/{container}/exec", body)["Id"]
        path = f"/exec/{made}/start"
        return str(await asyncio.to_thread(self.engine.call, "POST", path, {"Tty": True})).strip()


@contextmanager
def bridged(kind):
    """Yields a function that runs `story(box)` there."""

    def start():
        own_host.move_there()
        if kind == "docker":
            return stack.enter_context(running_docker(bridge=GATEWAY))
        own_host.enter()
        return stack.enter_context(running_podman(subnet="172.31.0.0/24"))

    async def tell(story, directory):
        box = Box(engine, directory)
        try:
            await story(box)
        finally:
            for row in engine.containers():
                engine.call("DELETE", f"/containers/{row['Id']}?force=1&v=1")
            await box.close()
            engine.call("POST", "/networks/prune")

    stack = ExitStack()
    with ThreadPoolExecutor(1) as thread:
        try:
            engine = thread.submit(start).result()
            yield lambda *given: thread.submit(asyncio.run, tell(*given)).result()
        finally:
            thread.submit(stack.close).result()


@asynccontextmanager
async def serving(handler, address, port=0):
    """Yields the port."""
    runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, address, port).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
