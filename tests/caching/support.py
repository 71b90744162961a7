"""A cache service in the test's process, with jobs whose scopes the test decides."""

import asyncio
import json
import os
import subprocess
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

import aiohttp

from hostler.adapters import CacheScope
from hostler.caching.app import serving
from hostler.caching.protocol import Grant, Query, Settings, credential
from hostler.errors import Unavailable
from tests.support import TOOLS, free_port, need, until

KEY, MB, MAIN = "a" * 64, 2**20, "refs/heads/main"
V1, V2 = "_apis/artifactcache", "twirp/github.actions.results.api.v1.CacheService"
CLIENT = TOOLS / "cache-client/node_modules/@actions/cache/lib/cache.js"


def client_command(*words):
    """The real client. Its last line is its result."""
    need(CLIENT.exists(), "@actions/cache (scripts/services/cache-client.sh)")
    return ["node", str(Path(__file__).with_name("client.mjs")), str(CLIENT), *words]


class Rig:
    def __init__(self, directory):
        self.directory, self.port = directory, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.settings = Settings(
            str(directory / "cache"), 100 * MB, 50 * MB, 86400, "127.0.0.1", self.port
        )
        self.grants, self.hostler_is_up = {}, True
        self._service = AsyncExitStack()

    async def __aenter__(self):
        self.http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True))
        return self

    async def __aexit__(self, *_):
        await self.http.close()
        await self.stop()

    async def start(self, **settings):
        await self.stop()
        self.settings = replace(self.settings, **settings)
        self.cache = await self._service.enter_async_context(serving(self.settings, KEY, self._ask))

    async def stop(self):
        await self._service.aclose()

    async def _ask(self, runner):
        if not self.hostler_is_up:
            raise Unavailable("down")
        return self.grants.get(runner)

    def job(self, repo="acme/app", ref=MAIN, base=""):
        runner = f"runner-{os.urandom(4).hex()}"
        self.grants[runner] = Grant("forge", CacheScope(repo, repo, ref, MAIN, base), self.url)
        return Job(self, runner)

    def stored(self, repo=""):
        return sorted(entry.key for entry in self.cache.answer(Query(repo=repo)).entries)

    def files(self):
        """Of entries, their records and uploads."""
        home = Path(self.settings.path)
        return [*home.glob("entries/*"), *home.glob("hostler-uploads/*")]

    async def settled(self):
        await until(lambda: not self.cache._tasks, "the store", every=0.005)


class Job:
    """Calls as the protocols' descriptions say. `real` runs the real client."""

    def __init__(self, rig, runner):
        self.rig, self.runner, self.credential = rig, runner, credential(KEY, runner)
        self.base, self.headers = f"{rig.url}/runners/{self.credential}", {}

    async def call(self, method, path, headers=None, **options):
        url = path if "://" in path else f"{self.base}/{path}"
        headers = self.headers | (headers or {})
        async with self.rig.http.request(method, url, headers=headers, **options) as reply:
            body = await reply.read()
        return reply.status, json.loads(body) if "json" in reply.content_type else body

    async def reserve(self, key, version="v"):
        return await self.call("POST", f"{V1}/caches", json={"key": key, "version": version})

    async def piece(self, number, start, data):
        span = {"Content-Range": f"bytes {start}-{start + len(data) - 1}/*"}
        return (await self.call("PATCH", f"{V1}/caches/{number}", span, data=data))[0]

    async def commit(self, number, size):
        return (await self.call("POST", f"{V1}/caches/{number}", json={"size": size}))[0]

    async def save(self, key, data=b"data", version="v"):
        """The status that it ends with: 204 for success."""
        status, reply = await self.reserve(key, version)
        if status == 201 and (status := await self.piece(reply["cacheId"], 0, data)) == 204:
            return await self.commit(reply["cacheId"], len(data))
        return status

    async def look_up(self, keys, version="v"):
        return await self.call("GET", f"{V1}/cache", params={"keys": keys, "version": version})

    async def restore(self, keys, version="v"):
        status, reply = await self.look_up(keys, version)
        return (await self.call("GET", reply["archiveLocation"]))[1] if status == 200 else None

    async def gitlab(self, method, key, **options):
        signed = {"X-Amz-Credential": f"{self.credential}/20260101/us-east-1/s3/aws4_request"}
        url = f"{self.rig.url}/gitlab/project/1/{key}"
        return await self.call(method, url, params=signed, **options)

    async def register(self, token, repo="any/thing"):
        """As Gitea's runner does."""
        secret = {"Authorization": f"Bearer {self.credential}"}
        body = {"token": token, "repo": repo}
        return await self.call("POST", f"{self.rig.url}/_internal/register", secret, json=body)

    @property
    def deps(self):
        (folder := self.rig.directory / self.runner / "deps").mkdir(parents=True, exist_ok=True)
        return folder

    async def real(self, version, *words):
        """The result and the output."""
        await self.register(token := f"token-of-{self.runner}")
        home = self.deps.parent
        env = {"PATH": os.environ["PATH"], "ACTIONS_RUNTIME_TOKEN": token}
        env |= {"RUNNER_TEMP": str(home / "temp"), "GITHUB_WORKSPACE": str(home)}
        if version == 1:
            env["ACTIONS_CACHE_URL"] = f"{self.rig.url}/"
        else:
            env |= {"ACTIONS_RESULTS_URL": self.rig.url, "ACTIONS_CACHE_SERVICE_V2": "true"}
        said = await asyncio.to_thread(
            subprocess.check_output, client_command(*words), cwd=home, env=env, text=True
        )
        return json.loads(said.splitlines()[-1]), said
