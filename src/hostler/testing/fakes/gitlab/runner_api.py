"""The part of GitLab's API that runners' and jobs' tokens reach."""

import uuid
from collections.abc import Awaitable, Callable

from aiohttp import web

from hostler.testing.fakes.git import Repositories
from hostler.testing.fakes.gitlab import shapes
from hostler.testing.fakes.gitlab.responses import Refusal, forbidden, not_found, parameters
from hostler.testing.fakes.gitlab.world import Job, Runner, World


class RunnerApi(World):
    def __init__(self) -> None:
        super().__init__()
        self.external_url = ""
        self.repositories = Repositories()
        # Awaited once a job is a runner's, before the runner is told. False loses the answer.
        self.before_answer: Callable[[Job], Awaitable[bool]] | None = None

    def runner_routes(self) -> list[web.RouteDef]:
        job = "/jobs/{id:\\d+}"
        return [
            web.post("/runners/verify", self._verify),
            web.post("/runners/reset_authentication_token", self._reset_token),
            web.post("/jobs/request", self._request_job),
            web.put(job, self._update_job),
            web.patch(f"{job}/trace", self._append_trace),
            web.post(f"{job}/artifacts", self._take_artifacts),
            web.get(f"{job}/artifacts", self._give_artifacts),
        ]

    def _caller(self, given: shapes.Json) -> Runner:
        for runner in self.runners.values():
            if runner.token == given.get("token"):
                return runner
        raise forbidden()

    async def _verify(self, request: web.Request) -> web.Response:
        runner = self._caller(await parameters(request))
        return web.json_response({"id": runner.id, "token": runner.token, "token_expires_at": None})

    async def _reset_token(self, request: web.Request) -> web.Response:
        runner = self._caller(await parameters(request))
        runner.token = f"glrt-{uuid.uuid4().hex}"
        return web.json_response({"token": runner.token, "token_expires_at": None}, status=201)

    async def _request_job(self, request: web.Request) -> web.Response:
        given = await parameters(request)
        runner = self._caller(given)
        runner.executor = given.get("info", {}).get("executor", "")
        if job := self.assign(runner):
            commit = self.repositories.head(job.project.path)
            answer = shapes.job_for_runner(job, self.external_url, commit)
            if self.before_answer and not await self.before_answer(job):
                return web.Response(status=502)
            return web.json_response(answer, status=201)
        return web.Response(status=204, headers={"X-GitLab-Last-Update": uuid.uuid4().hex})

    def _held_job(self, request: web.Request, token: object) -> Job:
        """Return the job if the token is its own. So a job outlives its runner's deletion."""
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

    async def _take_artifacts(self, request: web.Request) -> web.Response:
        job = self._held_job(request, request.headers.get("JOB-TOKEN"))
        if not isinstance(file := (await request.post()).get("file"), web.FileField):
            raise Refusal(400, "file is missing", "error")
        with file.file:
            job.archive = file.file.read()
        return web.json_response(201, status=201)

    async def _give_artifacts(self, request: web.Request) -> web.Response:
        """Send a job's artifacts to a running job that needs them."""
        token, wanted = request.headers.get("JOB-TOKEN"), int(request.match_info["id"])
        running = (job for job in self.jobs.values() if job.status == "running")
        needs = (needed for job in running if job.token == token for needed in job.keywords.needs)
        source = next((needed for needed in needs if needed.id == wanted), None)
        if source is None:
            raise forbidden()
        if not source.archive:
            raise not_found()
        return web.Response(body=source.archive)
