"""The fake server: the REST API, the runners' API, webhooks and faults."""

import asyncio
import shlex
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from email.utils import formatdate
from pathlib import Path
from typing import Self

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler

from hostler.testing.fakes.gitlab import shapes
from hostler.testing.fakes.gitlab.responses import RateLimit, Refusal
from hostler.testing.fakes.gitlab.rest import RestApi
from hostler.testing.fakes.gitlab.runner_api import RunnerApi
from hostler.testing.fakes.gitlab.world import Job

Intercept = Callable[[web.Request], web.Response | None]
MAX_UPLOAD = 100 * 1024 * 1024


def install_runner(path: Path, check_interval: float = 0.1) -> Path:
    """Write a program that behaves like gitlab-runner, which asks for jobs only every 3 s."""
    command = [sys.executable, "-IS", str(Path(__file__).with_name("runner.py"))]
    path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} {check_interval} "$@"\n')
    path.chmod(0o755)
    return path


class FakeGitLab(RestApi, RunnerApi):
    """The server. Use it as `async with FakeGitLab() as gitlab`. `token` is an administrator's."""

    def __init__(self, address: str = "127.0.0.1") -> None:
        super().__init__()
        self._address = address
        self.url = ""
        self.token = self.add_user().token
        self.api_limit: RateLimit | None = None
        self.requests: list[str] = []  # of the REST API, as "GET /projects/1/jobs"
        self.intercept: Intercept | None = None  # sees those first, and may answer instead
        self.stalled: dict[str, asyncio.Event] = {}  # by path: what its requests wait for
        self.files: dict[str, bytes] = {}  # served under /downloads/
        self.bucket: dict[str, bytes] = {}  # the S3 bucket `cache`, which checks no signature
        self._deliveries: set[asyncio.Task[None]] = set()
        api = web.Application(middlewares=[self._gate])
        api.add_routes(self.rest_routes())
        api.add_routes(self.runner_routes())
        app = web.Application(client_max_size=MAX_UPLOAD)
        app.router.add_get("/downloads/{path:.+}", self._download)
        app.router.add_route("*", "/cache/{key:.+}", self._bucket)
        app.add_subapp("/api/v4", api)
        self.repositories.add_routes(app)
        self._server = web.AppRunner(app, access_log=None, shutdown_timeout=1)

    async def __aenter__(self) -> Self:
        await self._server.setup()
        await web.TCPSite(self._server, self._address, 0).start()
        self.url = self.external_url = f"http://{self._address}:{self._server.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        self.on_change.clear()
        for delivery in self._deliveries:
            delivery.cancel()
        await asyncio.gather(*self._deliveries, return_exceptions=True)
        await self._server.cleanup()

    @staticmethod
    def hook(job: Job, secret: str) -> tuple[dict[str, str], shapes.Json]:
        """Return the headers and body of the webhook for a job's present state."""
        headers = {
            "X-Gitlab-Event": "Job Hook",
            "X-Gitlab-Token": secret,
            "X-Gitlab-Webhook-UUID": str(uuid.uuid4()),
        }
        return headers, shapes.job_hook(job)

    def send_hooks(self, url: str, secret: str) -> None:
        """From now on, deliver each change of a job once, and never again if that fails."""

        async def deliver(headers: dict[str, str], body: shapes.Json) -> None:
            with suppress(aiohttp.ClientError):
                async with aiohttp.request("POST", url, headers=headers, json=body):
                    pass

        def changed(job: Job) -> None:
            delivery = asyncio.create_task(deliver(*self.hook(job, secret)))
            self._deliveries.add(delivery)
            delivery.add_done_callback(self._deliveries.discard)

        self.on_change.append(changed)

    @web.middleware
    async def _gate(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        path, headers = request.path.removeprefix("/api/v4"), {}
        if not path.startswith(("/jobs/", "/runners/verify")):
            self.requests.append(f"{request.method} {path}")
            if path in self.stalled:
                await self.stalled[path].wait()
            if self.intercept and (answer := self.intercept(request)) is not None:
                return answer
            if self.api_limit:
                exceeded, headers = self.api_limit.exceeded(), self.api_limit.headers()
                if exceeded:
                    return web.Response(status=429, text="Retry later\n", headers=headers)
        try:
            response = await handler(request)
        except Refusal as refusal:
            response = refusal.response
        except web.HTTPNotFound:
            response = web.json_response({"error": "404 Not Found"}, status=404)
        response.headers.update(headers)
        return response

    async def _download(self, request: web.Request) -> web.Response:
        body = self.files.get(request.match_info["path"])
        return web.Response(status=403 if body is None else 200, body=body)  # as S3 answers

    async def _bucket(self, request: web.Request) -> web.Response:
        key = request.match_info["key"]
        if request.method == "PUT":
            self.bucket[key] = await request.read()
            return web.Response()
        if key not in self.bucket:
            return web.Response(status=404)
        return web.Response(
            body=self.bucket[key], headers={"Last-Modified": formatdate(usegmt=True)}
        )
