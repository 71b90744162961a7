"""A fake Gitea, after Gitea's source and what 1.25.5 was seen to do.

    async with FakeGitea() as gitea:          # scope "org:acme", gitea.url, gitea.token
        gitea.add_webhook("http://127.0.0.1:8470/hooks/main", "secret")
        jobs = gitea.queue(["linux"], count=20, run="sleep 1")
        gitea.habits.failing.add("running_jobs")

Its routes, for `Faults`: jobs, running_jobs (any list that includes them; `failing` only), job,
runs, run, run_jobs, tasks, rerun, runners, runner, delete_runner, registration_token, and the RPC
methods.
"""

import asyncio
import hmac
import json
import secrets
import uuid
from contextlib import suppress
from dataclasses import replace

import aiohttp
from aiohttp import web

from hostler.testing.fakes.act_records import Job, Json, Runner, stamp
from hostler.testing.fakes.act_server import REPO, SCOPE, ActServer, RpcError, refusal

_SHOWN = {"blocked": "waiting", "waiting": "queued", "running": "in_progress"}
_ENDINGS = ("success", "failure", "cancelled", "skipped")
_FILTERS = {
    **{shown: {status} for status, shown in _SHOWN.items()},
    **{ending: {ending} for ending in _ENDINGS},
    "completed": set(_ENDINGS),
}
_SHOWN["cancelling"] = "in_progress"  # by id; no filter lists it
_ORDER = [*_ENDINGS, "waiting", "running", "blocked"]  # the numbers that Gitea stores


class FakeGitea(ActServer):
    unlabelled_jobs_run = True

    def __init__(self, version: str = "1.25.5", host: str = "127.0.0.1", port: int = 0) -> None:
        super().__init__(version, host, port)
        self.registration_tokens: dict[str, str] = {}  # by scope; clear it to rotate them
        self.deliveries: list[tuple[dict[str, str], bytes]] = []  # lost ones too
        self.disabled_workflows: set[str] = set()
        self._hooks: list[tuple[str | None, str]] = []
        self._sending: set[asyncio.Task[None]] = set()
        self._session: aiohttp.ClientSession | None = None
        runners = f"{SCOPE}/actions/runners"
        self.route("jobs", "GET", f"{SCOPE}/actions/jobs", self._list_jobs)
        self.route("runs", "GET", f"{SCOPE}/actions/runs", self._list_runs)
        self.route("run", "GET", f"{REPO}/actions/runs/{{run}}", self._get_run)
        self.route("run_jobs", "GET", f"{REPO}/actions/runs/{{run}}/jobs", self._list_run_jobs)
        self.route("job", "GET", f"{REPO}/actions/jobs/{{id}}", self._get_job)
        self.route("tasks", "GET", f"{REPO}/actions/tasks", self._list_tasks)
        self.route("runners", "GET", runners, self._list_runners)
        self.route("registration_token", "POST", f"{runners}/registration-token", self._get_token)
        self.route("runner", "GET", f"{runners}/{{id}}", self._get_runner)
        self.route("delete_runner", "DELETE", f"{runners}/{{id}}", self.delete_runner)
        self.rpc("FetchTask", self.fetch_task)
        self.serve_rpc("Register", self._register)
        self._minor = int(version.split(".")[1])
        if self._minor >= 26:
            self.faults.forced_paging = True
            for what in ("jobs/{id}/rerun", "rerun-failed-jobs"):
                self.route("rerun", "POST", f"{REPO}/actions/runs/{{run}}/{what}", self._rerun)

    async def __aexit__(self, *_: object) -> None:
        await super().__aexit__()
        for task in self._sending:
            task.cancel()
        await asyncio.gather(*self._sending, return_exceptions=True)
        if self._session:
            await self._session.close()

    def add_webhook(self, url: str | None, secret: str) -> None:
        """Add an instance-wide webhook. With no URL, its deliveries are only recorded."""
        self._hooks.append((url, secret))

    def cancel(self, job: Job) -> None:
        """Cancel a job. From 1.27, a running one ends only once its runner has cleaned up."""
        if self._minor >= 27 and job.status == "running":
            self._set_status(job, "cancelling")
        else:
            super().cancel(job)

    def add_caller(self, child: Job) -> Job:
        """Add the job that calls `child`'s workflow, which 1.27 lists and no runner ever gets."""
        (caller,) = self.queue([], repo=child.repo, name="call")
        caller.run_id, caller.held = child.run_id, True
        return caller

    def changed(self, job: Job, before: str) -> None:
        shown = self._show(job)
        if (before, job.status) == ("running", "cancelled"):
            # What a newer push makes Gitea say of a job on an ephemeral runner, and no more.
            shown["status"] = "in_progress"
            del shown["conclusion"]
        owner, _, name = job.repo.partition("/")
        repository = {"name": name, "full_name": job.repo, "owner": {"login": owner}}
        event = {"action": shown["status"], "workflow_job": shown, "repository": repository}
        body = json.dumps(event, indent=2).encode()
        for url, secret in self._hooks:
            signature = hmac.digest(secret.encode(), body, "sha256").hex()
            headers = {
                "content-type": "application/json",
                "x-gitea-delivery": str(uuid.uuid4()),
                "x-gitea-event": "workflow_job",
                "x-gitea-signature": signature,
                "x-github-event": "workflow_job",
                "x-hub-signature-256": f"sha256={signature}",
            }
            self.deliveries.append((headers, body))
            for delay in self._delays(job) if url else ():
                task = asyncio.create_task(self._deliver(url or "", headers, body, delay))
                self._sending.add(task)
                task.add_done_callback(self._sending.discard)

    def rpc_error(self, error: RpcError) -> web.Response:
        message = f"rpc error: code = {error.code.title()} desc = {error}"
        return web.json_response({"code": "unknown", "message": message}, status=500)

    def no_such_runner(self, runner_id: str) -> web.HTTPException:
        return refusal(web.HTTPNotFound, "Runner not found", errors=None)

    def _delays(self, job: Job) -> list[float]:
        late = {"blocked": 3.0, "waiting": 2.0, "running": 1.0}.get(job.status, 0.0)
        delays = {"sent": [0.0], "lost": [], "doubled": [0.0, late], "reordered": [late]}
        return delays[self.faults.webhooks]

    async def _deliver(self, url: str, headers: dict[str, str], body: bytes, delay: float) -> None:
        await asyncio.sleep(delay)
        session = self._session = self._session or aiohttp.ClientSession()
        # Gitea never tries again.
        with suppress(aiohttp.ClientError, TimeoutError):
            async with session.post(url, data=body, headers=headers) as reply:
                await reply.read()

    def _show(self, job: Job) -> Json:
        api = f"{self.url}/api/v1/repos/{job.repo}/actions"
        shown = {
            "id": job.id,
            "url": f"{api}/jobs/{job.id}",
            "html_url": f"{self.url}/{job.repo}/actions/runs/{job.run_id}/jobs/{job.id}",
            "run_id": job.run_id,
            "run_url": f"{api}/runs/{job.run_id}",
            "name": job.name,
            "labels": job.labels,
            "run_attempt": job.attempt if self._minor >= 27 else job.starts,
            "status": _SHOWN.get(job.status, "completed"),
            "steps": None,
            "created_at": stamp(job.queued_at),
            "started_at": stamp(job.started_at),
            "completed_at": stamp(job.finished_at),
        }
        if job.runner:
            shown["runner_id"] = job.runner.id
            if job.runner.id in self.runners:
                shown["runner_name"] = job.runner.name
        return shown | ({"conclusion": job.status} if job.done else {})

    def _selected(self, request: web.Request) -> list[Job]:
        words = request.query.getall("status", list(_FILTERS))
        if unknown := set(words) - set(_FILTERS):
            raise refusal(web.HTTPBadRequest, f"Invalid status {unknown.pop()}")
        statuses = {status for word in words for status in _FILTERS[word]}
        return [job for job in self.jobs_in(request) if job.status in statuses]

    def _list_jobs(self, request: web.Request) -> Json:
        wants_running = "in_progress" in request.query.getall("status", ["in_progress"])
        if wants_running and "running_jobs" in self.faults.failing:
            raise refusal(web.HTTPInternalServerError, "database is locked")
        jobs = sorted(self._selected(request), key=lambda job: _ORDER.index(job.status))
        page = self.page_of(request, jobs, self.faults.forced_paging)
        return {"jobs": [self._show(job) for job in page], "total_count": len(jobs)}

    def _list_runs(self, request: web.Request) -> Json:
        runs = list({j.run_id: _show_run(j) for j in reversed(self._selected(request))}.values())
        page = self.page_of(request, runs, self.faults.forced_paging)
        return {"workflow_runs": page, "total_count": len(runs)}

    def _get_run(self, request: web.Request) -> Json:
        return _show_run(self.run_of(request)[0])

    def _latest_attempt(self, request: web.Request) -> list[Job]:
        return [job for job in self.run_of(request) if not job.superseded]

    def _list_run_jobs(self, request: web.Request) -> Json:
        jobs = self._latest_attempt(request)
        page = self.page_of(request, jobs, self.faults.forced_paging)
        return {"jobs": [self._show(job) for job in page], "total_count": len(jobs)}

    def _get_job(self, request: web.Request) -> Json:
        for job in self.jobs_in(request):
            if str(job.id) == request.match_info["id"]:
                return self._show(job)
        raise refusal(web.HTTPNotFound, "not found", errors=["resource does not exist"])

    def _list_tasks(self, request: web.Request) -> Json:
        jobs = sorted((job for job in self.jobs_in(request) if job.task), key=lambda j: -j.task)
        tasks = [{"id": job.task, "name": job.name, "status": job.status} for job in jobs]
        return {"workflow_runs": self.page_of(request, tasks, True), "total_count": len(tasks)}

    def _rerun(self, request: web.Request) -> web.Response:
        jobs, wanted = self._latest_attempt(request), request.match_info.get("id")
        if wanted and all(str(job.id) != wanted for job in jobs):
            raise refusal(web.HTTPNotFound, "workflow job not found")
        if not all(job.done for job in jobs):
            raise refusal(web.HTTPBadRequest, "this workflow run is not done")
        if jobs[0].workflow in self.disabled_workflows:
            raise refusal(web.HTTPBadRequest, f"workflow {jobs[0].workflow} is disabled")
        for job in jobs:
            again = str(job.id) == wanted if wanted else job.status in ("failure", "cancelled")
            successor = self._copy(job, again) if self._minor >= 27 else job
            if again:
                self.rerun(successor)
        return web.Response(status=201)

    def _copy(self, job: Job, again: bool) -> Job:
        """Give the job a new id in a new attempt. `rerun` counts that of one which runs again."""
        self.jobs.append(replace(job, id=len(self.jobs) + 1, attempt=job.attempt + (not again)))
        job.superseded = True
        return self.jobs[-1]

    def _show_runner(self, runner: Runner) -> Json:
        activity = self.activity(runner)
        labels = [{"id": n, "name": name, "type": "custom"} for n, name in enumerate(runner.labels)]
        return {
            "id": runner.id,
            "name": runner.name,
            "status": "offline" if activity == "offline" else "online",
            "busy": activity == "active",
            "ephemeral": runner.ephemeral,
            "labels": labels,
        }

    def _list_runners(self, request: web.Request) -> Json:
        page, total = self.runners_page(request, self.runners_in(request))
        return {"runners": [self._show_runner(r) for r in page], "total_count": total}

    def _get_runner(self, request: web.Request) -> Json:
        return self._show_runner(self.runner_of(request))

    def _get_token(self, request: web.Request) -> Json:
        scope = request.match_info["scope"].lower()
        return {"token": self.registration_tokens.setdefault(scope, secrets.token_hex(20))}

    async def _register(self, request: web.Request) -> web.Response:
        body = await request.json()
        for scope, token in self.registration_tokens.items():
            if token == body.get("token"):
                labels, ephemeral = body.get("labels", []), body.get("ephemeral", False)
                runner = self.add_runner(body["name"], scope, labels, ephemeral)
                identity = {"id": str(runner.id), "uuid": runner.uuid, "token": runner.token}
                return web.json_response({"runner": {**identity, "name": runner.name}})
        error = {"code": "unknown", "message": "runner registration token not found"}
        return web.json_response(error, status=500)


def _show_run(job: Job) -> Json:
    # Gitea 1.25 shows a scheduled run as a push, which its own Actions user has made.
    event, actor = ("push", -2) if job.event == "schedule" else (job.event, 1)
    path = f"{job.workflow}@refs/heads/main"
    return {"id": job.run_id, "path": path, "event": event, "trigger_actor": {"id": actor}}
