"""The real `hostler run` as a process, for any forge and provider.

    async with Hostler(tmp_path, forges={...}, providers={...}, pools={...}) as hostler:
        await hostler.start()
        ...
        await hostler.until(lambda: ..., "the jobs to pass")
        await hostler.drained()

Leaving it kills the process and deletes, through the providers, whatever machines are left.
"""

import asyncio
import json
import secrets
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress

import aiohttp
import psutil
from prometheus_client.parser import text_string_to_metric_families

from hostler.adapters import Installation
from hostler.config import assemble, load
from hostler.core.reports import MachineRef
from hostler.errors import AdapterError
from tests.support import SHORT_WAITS, free_port, until

HOSTLER = (sys.executable, "-m", "hostler")
# For a test of a job's workflow or origin, which a poll goes without if the forge is slow.
_WAITS = f"""
from unittest.mock import patch
from hostler.cli import main
for name in {SHORT_WAITS!r}:
    patch(name, 90).start()
main()
"""
WITH_PATIENT_POLLS = (sys.executable, "-c", _WAITS)
TOKEN = "the-api-token-of-the-tests"


def toml(value):
    if isinstance(value, dict):
        pairs = (f"{json.dumps(k)} = {toml(v)}" for k, v in value.items() if v is not None)
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml, value))}]"
    return json.dumps(value, default=str, ensure_ascii=False)


def processes_in(directory):
    """Those whose working directory is under it, or was until it was removed."""
    everyone = psutil.process_iter(["cwd"])
    return [each for each in everyone if (each.info["cwd"] or "").startswith(f"{directory}/")]


class Hostler:
    """`config` is the file's tables, and may be changed before a `start` or `reload`.

    A key that is None is left out: `server={"url": None}` makes machines that cannot call home.
    """

    def __init__(self, directory, *, server=None, program=HOSTLER, **tables):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.path = directory / "hostler.toml"
        self.program = program
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        defaults = {
            "listen": f"127.0.0.1:{self.port}",
            "url": f"https://127.0.0.1:{self.port}",
            "token": TOKEN,
            "name": f"t{secrets.token_hex(3)}",  # keeps tests apart on a shared provider
        }
        self.config = {"server": defaults | (server or {}), **tables}
        self.process = None
        self._log = directory / "hostler.log"
        self._log.touch()
        self._valid = None

    async def __aenter__(self):
        self.http = aiohttp.ClientSession(
            self.url, connector=aiohttp.TCPConnector(force_close=True)
        )
        return self

    async def __aexit__(self, kind, error, trace):
        if error:
            for line in self.log_text.splitlines()[-300:]:
                print(*json.loads(line).values() if line.startswith("{") else [line], sep=" | ")
        try:
            if self.process:
                await self.kill()
            if self._valid:
                await until(self._delete_machines, "the leftover machines to go")
        finally:
            await self.http.close()

    def write(self):
        self.path.write_text("".join(f"{k} = {toml(v)}\n" for k, v in self.config.items()))

    def prepare(self):
        """Write the config, and clean up after whatever runs on it."""
        self.write()
        self._valid = load(self.path)

    def spawn(self):
        """Start it, and do not wait."""
        self.prepare()
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [*self.program, "run", "-c", self.path, "--json"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    async def start(self):
        starts = len(self.logged("started"))
        self.spawn()
        await self.until(lambda: len(self.logged("started")) > starts, "hostler to start")

    async def stop(self, how=signal.SIGTERM):
        """Its exit code."""
        process, self.process = self.process, None
        process.send_signal(how)
        try:
            await until(lambda: process.poll() is not None, "hostler to exit")
        finally:
            process.kill()
        return process.returncode

    async def kill(self):
        await self.stop(signal.SIGKILL)

    async def reload(self, text=None):
        """Send SIGHUP with `config`, or this text, in the file. True if it was taken."""
        before = len(self.logged("config.reloaded", "config.refused"))
        self.write() if text is None else self.path.write_text(text)
        self.process.send_signal(signal.SIGHUP)
        answers = await self.until(
            lambda: self.logged("config.reloaded", "config.refused")[before:], "the reload"
        )
        if taken := answers[0]["kind"] == "config.reloaded":
            self._valid = load(self.path)
        return taken

    async def command(self, *arguments):
        """Run another `hostler` command on the same config."""
        return await asyncio.to_thread(
            subprocess.run,
            [*HOSTLER, "-c", self.path, *arguments],
            capture_output=True,
            text=True,
            timeout=90,
        )

    async def until(self, condition, what="the condition", **patience):
        """`tests.support.until`, but it gives up at once if hostler has died."""

        def watched():
            assert not self.process or self.process.poll() is None, "hostler has exited"
            return condition()

        return await until(watched, what, **{"every": 0.1, **patience})

    @property
    def log_text(self):
        return self._log.read_text()

    def logged(self, *kinds, level=None):
        """The log's entries of these kinds, or of all, over every start."""
        lines = self.log_text.split("\n")[:-1]
        entries = [json.loads(line) for line in lines if line.startswith("{")]
        return [
            entry
            for entry in entries
            if (not kinds or entry.get("kind") in kinds) and level in (None, entry["level"])
        ]

    def warnings(self):
        """The messages of all but those about the config, which tests make hasty on purpose."""
        return [w["message"] for w in self.logged(level="warning") if w["kind"] != "config.warning"]

    async def status(self):
        headers = {"Authorization": f"Bearer {self.config['server']['token']}"}
        async with self.http.get("/api/v1/status", headers=headers, raise_for_status=True) as reply:
            return await reply.json()

    async def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        async with self.http.get("/metrics", raise_for_status=True) as reply:
            families = text_string_to_metric_families(await reply.text())
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    async def machines(self):
        """What the providers say exists. It does not ask hostler, which need not be running."""
        async with self._providers() as providers:
            return [seen for provider in providers for seen in await provider.list()]

    def cache_service(self):
        """The process of its own cache service, if that runs."""
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):  # machines come and go
                if "hostler.caching" in child.cmdline():
                    return child
        return None

    async def drained(self):
        """Wait until the providers have no machine, and hostler believes in none, nor a runner."""

        async def empty():
            status = await self.status()
            return not (status["machines"] or status["runners"] or await self.machines())

        await self.until(empty, "every machine and runner to go")
        assert self.logged(level="error") == []

    async def _delete_machines(self):
        gone = True
        async with self._providers() as providers:
            for provider in providers:
                try:
                    sightings = await provider.list()
                except AdapterError:
                    continue  # a test may have broken it on purpose
                for seen in sightings:
                    gone &= await provider.delete(MachineRef(seen.id, ref=seen.ref))
        return gone

    @asynccontextmanager
    async def _providers(self):
        server = self._valid.server
        setup = assemble(self._valid, Installation(server.name, "000000", server.data_dir))
        try:
            yield setup.providers.values()
        finally:
            for provider in setup.providers.values():
                await provider.close()
