"""The stand-in server: the REST API, the runners' API, webhooks and faults, on loopback."""

import asyncio
import shlex
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler

from hostler.testing.standins.gitlab import shapes
from hostler.testing.standins.gitlab.habits import RateLimit, Refusal, forbidden, parameters
from hostler.testing.standins.gitlab.rest import RestApi
from hostler.testing.standins.gitlab.world import Job

Intercept = Callable[[web.Request], web.Response | None]


def install_runner(path: Path, check_interval: float = 0.1) -> Path:
    """Write a program that behaves like gitlab-runner, which asks for jobs only every 3 s."""
    command = [sys.executable, "-IS", str(Path(__file__).with_name("runner.py"))]
    path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} {check_interval} "$@"\n')
    path.chmod(0o755)
    return path


class GitLabStandIn(RestApi):
    """Use as `async with GitLabStandIn() as gitlab`. `token` is an administrator's."""

    def __init__(self) -> None:
        super().__init__()
        self.url = ""
        self.token = self.add_user().token
        self.api_limit: RateLimit | None = None
        self.requests: list[str] = []  # of the REST API, as "GET /projects/1/jobs"
        self.intercept: Intercept | None = None  # sees those first, and may answer instead
        self.files: dict[str, bytes] = {}  # served under /downloads/
        self._deliveries: set[asyncio.Task[None]] = set()
        api = web.Application(middlewares=[self._gate])
        api.add_routes(self.rest_routes())
        api.router.add_post("/jobs/request", self._request_job)
        api.router.add_put("/jobs/{id:\\d+}", self._update_job)
        api.router.add_patch("/jobs/{id:\\d+}/trace", self._append_trace)
        app = web.Application()
        app.router.add_get("/downloads/{path:.+}", self._download)
        app.add_subapp("/api/v4", api)
        self._server = web.AppRunner(app, access_log=None, shutdown_timeout=1)

    async def __aenter__(self) -> Self:
        await self._server.setup()
        await web.TCPSite(self._server, "127.0.0.1", 0).start()
        self.url = self.external_url = f"http://127.0.0.1:{self._server.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        self.on_change.clear()
        for delivery in self._deliveries:
            delivery.cancel()
        await asyncio.gather(*self._deliveries, return_exceptions=True)
        await self._server.cleanup()

    @staticmethod
    def hook(job: Job, secret: str) -> tuple[dict[str, str], shapes.Json]:
        """The headers and body of the webhook for a job as it is now."""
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
        if not path.startswith("/jobs/"):
            self.requests.append(f"{request.method} {path}")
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

    async def _request_job(self, request: web.Request) -> web.Response:
        given = await parameters(request)
        runner = next((one for one in self.runners.values() if one.token == given["token"]), None)
        if runner is None:
            raise forbidden()
        runner.executor = given.get("info", {}).get("executor", "")
        if job := self.assign(runner):
            return web.json_response(shapes.job_for_runner(job, self.external_url), status=201)
        return web.Response(status=204, headers={"X-GitLab-Last-Update": uuid.uuid4().hex})

    def _held_job(self, request: web.Request, token: object) -> Job:
        """Only the job's own token counts, so a job outlives its runner's deletion."""
        job = self.jobs.get(int(request.match_info["id"]))
        if job is None or not token or token != job.token:
            raise forbidden()
        if job.status not in ("pending", "running", "canceling"):
            refusal = forbidden("Job is not processing on runner")
            refusal.response.headers["Job-Status"] = job.status
            raise refusal
        return job

    async def _update_job(self, request: web.Request) -> web.Response:
        given = await parameters(request)
        job, state = self._held_job(request, given.get("token")), given.get("state")
        if state not in ("running", "success", "failed"):
            raise Refusal(400, "400 Bad request")
        if job.status == "canceling":
            state = "canceling" if state == "running" else "canceled"
        if state != job.status:
            job.failure_reason = given.get("failure_reason", "")
            self.move(job, state)
        return web.json_response(200, headers={"Job-Status": job.status})

    async def _append_trace(self, request: web.Request) -> web.Response:
        job = self._held_job(request, request.headers.get("JOB-TOKEN"))
        if "Content-Range" not in request.headers:
            raise Refusal(400, "400 Missing header Content-Range")
        in_order = request.headers["Content-Range"].partition("-")[0] == str(len(job.trace))
        if in_order:
            job.trace += await request.read()
        headers = {"Job-Status": job.status, "Range": f"0-{len(job.trace)}"}
        return web.Response(status=202 if in_order else 416, headers=headers)
