"""The real server, runtime, core and store in this process, against the fake Gitea.

Machines are local processes with the real guest. `Cloud` is the local provider with faults to
switch on.
"""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace
from unittest.mock import patch

import aiohttp

from hostler.config import parse
from hostler.config.plugins import Kinds
from hostler.core.reports import MachineRef
from hostler.providers.local import Local
from hostler.server.app import serve
from hostler.testing.fakes.act_runner import runner_program
from hostler.testing.fakes.gitea import FakeGitea
from tests.e2e.harness import TOKEN, toml
from tests.support import free_port, until

READER = "the-read-only-token"
FOR_EVER = "sleep 600"


class Cloud(Local):
    refusal = None  # what `create` raises
    stuck = None  # what `delete` raises
    boot_script = None  # in place of the real one

    async def create(self, request):
        if self.refusal:
            raise self.refusal
        return await super().create(
            replace(request, boot_script=self.boot_script or request.boot_script)
        )

    async def delete(self, machine):
        if self.stuck:
            raise self.stuck
        return await super().delete(machine)


class Scene:
    """`tables` is the config, which may be changed before `running` or `reload`."""

    def __init__(self, directory, gitea):
        self.directory, self.gitea = directory, gitea
        self.url = f"http://127.0.0.1:{free_port()}"
        self.forge = {
            "kind": "gitea",
            "url": gitea.url,
            "scope": "org:acme",
            "token": gitea.token,
            "runner": str(runner_program(directory)),
            "poll": "200ms",
        }
        self.provider = {"kind": "local"}
        self.pool = {"labels": ["linux"], "forges": ["main"], "providers": ["box"]}
        self.tables = {
            "server": {
                "listen": self.url.removeprefix("http://"),
                "url": self.url,
                "token": TOKEN,
                "tokens": {"reader": {"token": READER, "read_only": True}},
            },
            "forges": {"main": self.forge},
            "providers": {"box": self.provider},
            "pools": {"small": self.pool},
        }

    def config(self):
        load = Kinds.load
        with patch.object(Kinds, "load", lambda k, n: Cloud if n == "local" else load(k, n)):
            return parse(self.tables, self.directory, "hostler.toml")

    def config_file(self):
        path = self.directory / "hostler.toml"
        path.write_text("".join(f"{k} = {toml(v)}\n" for k, v in self.tables.items()))
        return str(path)

    @asynccontextmanager
    async def running(self, leave_machines=False):
        headers = {"Authorization": f"Bearer {READER}"}
        providers = {}
        try:
            async with (
                serve(self.config()) as self.server,
                aiohttp.ClientSession(self.url, headers=headers) as self.http,
            ):
                self.runtime = self.server.runtime
                self.state = self.runtime.core.state
                providers = self.runtime.setup.providers
                self.box = providers["box"]
                yield self
        finally:
            for provider in () if leave_machines else providers.values():
                await until(lambda provider=provider: _empty(provider), "the machines to go")

    async def reload(self):
        await self.runtime.reload(self.config())

    async def get(self, path, **query):
        async with self.http.get(f"/api/v1/{path}", params=query) as reply:
            assert reply.status == 200, await reply.text()
            return await reply.json()

    def url_of(self, job):
        return f"{self.gitea.url}/{job.repo}/actions/runs/{job.run_id}/jobs/{job.id}"

    async def why(self, subject):
        """A fake's job is asked about by its URL, as a person would."""
        subject = subject if isinstance(subject, str) else self.url_of(subject)
        return await self.get("why", subject=subject)

    async def seen(self, *jobs):
        await until(lambda: all(f"main/{job.id}" in self.state.jobs for job in jobs), "a poll")

    async def busy(self, **traits):
        """A job that keeps its machine, once hostler knows that it runs."""
        (job,) = self.gitea.queue(**{"run": FOR_EVER, **traits})
        await self.started(job)
        return job

    async def started(self, job):
        await self.seen(job)
        await until(lambda: self.state.jobs[f"main/{job.id}"].state == "running", "it to run")

    def until_told(self, name):
        """Shell for a job that runs until `tell`."""
        return f"until [ -e {self.directory / name} ]; do sleep 0.1; done"

    def tell(self, name):
        (self.directory / name).touch()

    async def ran(self, *jobs):
        done = self.state.forges["main"].done
        await until(lambda: all(f"main/{job.id}" in done for job in jobs), "the jobs to end")
        await until(lambda: not self.state.runners, "their runners to go")
        await self.committed()

    async def committed(self):
        """The state in memory is a commit ahead of the history, which tells of what has ended."""
        await until(lambda: self.runtime._control_loop.idle, "the commit")

    async def problem(self, key, failures=0):
        problems = self.state.problems
        await until(lambda: key in problems and problems[key].failures >= failures, key)


async def _empty(provider):
    provider.stuck = None
    left = await provider.list()
    await asyncio.gather(*(provider.delete(MachineRef(seen.id)) for seen in left))
    return not left


@asynccontextmanager
async def staged(directory):
    async with FakeGitea() as gitea:
        yield Scene(directory, gitea)
