"""The fake for GitHub on the tests' host, and what its real runner needs there."""

import asyncio
import io
import json
import secrets
import tarfile
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import TestServer

from hostler.forges.github import GitHub
from hostler.testing.fakes.github import FakeGitHub
from tests.e2e.harness import Hostler
from tests.real.host import GATEWAY, JOB_IMAGE
from tests.real.one_line import one_line
from tests.support import until

# Like GitHub's own: an ordinary user with sudo, the runner in its home, and no other Node.
_RUNNER_IMAGE = f"""\
FROM {JOB_IMAGE}
ENV RUNNER_MANUALLY_TRAP_SIG=1 ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT=1
RUN useradd -m -u 1001 -G sudo runner && rm /usr/local/bin/node \\
 && echo '%sudo ALL=(ALL:ALL) NOPASSWD:ALL' >/etc/sudoers
WORKDIR /home/runner
COPY --chown=runner:runner runner .
USER runner
"""
_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


class Site:
    def __init__(self, github, host, directory):
        self.github, self.world, self.host, self._directory = github, github.world, host, directory

    def one_line(self, *flags):
        address, token = f"{self.github.url}/acme", self.github.token
        return one_line(self.host, self._directory, address, token, *flags)

    def hostler(self, pools, *, calls_home=True, **forge):
        """From a config file, whose `pools` are each labelled with their own name."""
        main = {"kind": "github", "url": self.github.url, "scope": "org:acme", "settle": "5s"}
        usual = {"forges": ["main"], "image": GitHub.usual.image, "max_machines": 1}
        made = Hostler(
            self._directory / secrets.token_hex(3),
            forges={"main": main | {"token": self.github.token, "plain_http": True, **forge}},
            providers={"box": {"kind": "docker", "host": self.host.engine.host, "poll": "1s"}},
            pools={name: {"labels": [name], **usual, **keys} for name, keys in pools.items()},
        )
        url = f"https://{GATEWAY}:{made.port}" if calls_home else None
        made.config["server"] |= {"listen": f"0.0.0.0:{made.port}", "url": url}
        return made

    async def ended(self, *jobs):
        await until(lambda: all(job.conclusion for job in jobs), "the jobs to end", timeout=200)
        return [job.conclusion for job in jobs]


@asynccontextmanager
async def site_on(host, runner, directory):
    await asyncio.to_thread(host.build, GitHub.usual.image, _RUNNER_IMAGE, runner=runner)
    async with FakeGitHub(host=GATEWAY) as github:
        try:
            yield Site(github, host, directory)
        finally:
            for job in github.world.jobs.values():
                print(f"--- {job.name} {job.labels}: {job.conclusion}\n{job.log}")


@asynccontextmanager
async def registry(host):
    """Answers pulls of localhost/NAME, on which the runner insists, with the local image."""

    async def manifest(request):
        image = host.engine.call("GET", f"/images/localhost/{request.match_info['name']}:1/json")
        kind = "application/vnd.docker.container.image.v1+json"
        config = {"mediaType": kind, "size": 1, "digest": image["Id"]}
        body = {"schemaVersion": 2, "mediaType": _MANIFEST, "config": config, "layers": []}
        return web.Response(body=json.dumps(body).encode(), content_type=_MANIFEST)

    async def hello(_):
        return web.json_response({})

    app = web.Application()
    app.add_routes([web.get("/v2/", hello), web.get("/v2/{name}/manifests/{tag}", manifest)])
    async with TestServer(app, host="127.0.0.1", port=80):
        yield


def release_of(runner):
    """As GitHub packs it, but without the Node that only actions need."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        archive.add(runner, ".", filter=lambda each: None if "externals/" in each.name else each)
    return packed.getvalue()
