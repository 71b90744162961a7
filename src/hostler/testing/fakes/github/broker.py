"""The broker, which tells a runner of its job, and the run service, which hands the job over."""

import json
import time
import uuid

from aiohttp import web

from hostler.testing.fakes.artifacts import runtime_token
from hostler.testing.fakes.github.gateway import bearer
from hostler.testing.fakes.github.identity import BROKER
from hostler.testing.fakes.github.job_requests import RUN_SERVICE, job_request
from hostler.testing.fakes.github.shapes import Json, Shapes, stamp
from hostler.testing.fakes.github.world import Runner, World

CONCLUSIONS = {"succeeded": "success", "canceled": "cancelled"}


def _error(status: int, kind: str, message: str) -> web.Response:
    source = "actions-broker-listener"
    body = {"source": source, "errorKind": kind, "statusCode": status, "errorMessage": message}
    return web.json_response(body, status=status)


def _no_job() -> web.Response:
    body = {"source": "actions-run-service", "statusCode": 404, "errorMessage": "job not found"}
    return web.json_response(body, status=404)


class Broker:
    def __init__(self, shapes: Shapes) -> None:
        self.shapes, self.world = shapes, shapes.world

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post(f"{BROKER}session", self.open_session),
            web.delete(f"{BROKER}session", self.close_session),
            web.get(f"{BROKER}message", self.poll),
            web.post(f"{BROKER}acknowledge", self.acknowledge),
            web.post(f"{RUN_SERVICE}acquirejob", self.acquire),
            web.post(f"{RUN_SERVICE}renewjob", self.renew),
            web.post(f"{RUN_SERVICE}completejob", self.complete),
        ]

    def _runner(self, request: web.Request) -> Runner:
        if (runner := self.world.by_secret.get(bearer(request))) is None:
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})
        runner.heard_at = self.world.clock()
        return runner

    async def open_session(self, request: web.Request) -> web.Response:
        runner = self._runner(request)
        if runner.online:
            raise web.HTTPConflict
        runner.online = True
        return web.json_response({"sessionId": str(uuid.uuid4())})

    async def close_session(self, request: web.Request) -> web.Response:
        self.world.disconnect(self._runner(request))
        return web.json_response({})

    async def poll(self, request: web.Request) -> web.Response:
        """Answer a runner's long poll.

        It polls during a job too, to hear of a cancel or its removal.
        """
        world, version, began = self.world, request.query["runnerVersion"], time.monotonic()
        while True:
            runner = self._runner(request)
            runner.online = True
            if world.expired(version):
                why = f"Runner version v{version} is deprecated and cannot receive messages."
                return _error(403, "RunnerVersionTooOld", why)
            if _is_told_of_removal(world, runner):
                return _error(404, "RunnerNotFound", "The runner no longer exists.")
            if message := self._message(runner):
                kind, body = message
                number = next(world.ids)
                return web.json_response(
                    {"messageId": number, "messageType": kind, "body": json.dumps(body)}
                )
            if time.monotonic() - began >= world.switches.long_poll:
                return web.Response(status=202)
            await world.wait_for_change(0.5)

    def _message(self, runner: Runner) -> tuple[str, Json] | None:
        if (job := runner.job) and job.cancelled_at is not None and not runner.told_to_cancel:
            runner.told_to_cancel = True
            return "JobCancellation", {"jobId": job.guid, "timeout": "00:05:00"}
        if job := self.world.offer(runner):
            if self.world.switches.use("cancels_at_pickup"):
                self.world.cancel(job.run)
            return "RunnerJobRequest", {
                "runner_request_id": job.guid,
                "run_service_url": self.shapes.actions + RUN_SERVICE,
                "should_acknowledge": True,
            }
        return None

    async def acknowledge(self, request: web.Request) -> web.Response:
        runner = self._runner(request)
        if runner.offered and runner.offered.status == "queued":
            return web.json_response({})
        self.world.remove(runner)
        return _error(404, "AcknowledgeJobNotFound", "The job no longer exists.")

    async def acquire(self, request: web.Request) -> web.Response:
        runner = self._runner(request)
        job, runner.offered = runner.offered, None
        if job is None or job.status != "queued":
            return _no_job()
        self.world.start(runner, job)
        token = runtime_token(job.run.guid, job.guid)
        self.world.by_token[token] = job
        return web.json_response(job_request(self.shapes, job, token))

    async def renew(self, request: web.Request) -> web.Response:
        if self.world.by_token[bearer(request)].status == "completed":
            return _no_job()
        return web.json_response({"lockedUntil": stamp(self.world.clock() + 600)})

    async def complete(self, request: web.Request) -> web.Response:
        job, said = self.world.by_token[bearer(request)], await request.json()
        self.world.finish(job, CONCLUSIONS.get(said["conclusion"].lower(), "failure"))
        return web.json_response({})


def _is_told_of_removal(world: World, runner: Runner) -> bool:
    """Return whether the runner is told that it is gone. One whose job has ended is not."""
    spent = runner.job is not None and runner.job.status == "completed"
    return not (runner.id in world.runners or spent or world.switches.deaf_when_removed)
