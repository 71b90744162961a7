"""A fake Forgejo, after Forgejo's source. It is used as `FakeGitea` is, but has no webhooks.

Version 16 adds a run's jobs and cancelling, and 17 stands for the newest code, whose jobs name
their run. Its routes, for `Faults`: jobs, runners, runner, create_runner, delete_runner,
repository, runs, run, run_jobs, tasks, cancel, and the RPC methods.
"""

import json
import re

from aiohttp import web

from hostler.testing.fakes.act_records import Job, Json, Runner, stamp
from hostler.testing.fakes.act_server import REPO, SCOPE, ActServer, RpcError, refusal


class FakeForgejo(ActServer):
    unlabelled_jobs_run = False

    def __init__(
        self, version: str = "15.0.1", host: str = "127.0.0.1", port: int = 0, handles: bool = True
    ) -> None:
        super().__init__(f"{version}+gitea-1.22.0", host, port)
        self.handles = handles
        self._major = int(version.partition(".")[0])
        runners, run = f"{SCOPE}/actions/runners", f"{REPO}/actions/runs/{{run}}"
        self.app.router.add_get("/api/forgejo/v1/version", self.get_version)
        self.route("jobs", "GET", f"{runners}/jobs", self._list_jobs)
        self.route("repository", "GET", "/api/v1/{scope:repositories}/{id}", self._get_repository)
        self.route("runs", "GET", f"{REPO}/actions/runs", self._list_runs)
        self.route("run", "GET", run, self._get_run)
        self.route("tasks", "GET", f"{REPO}/actions/tasks", self._list_tasks)
        self.rpc("FetchTask", self._fetch)
        if self._major >= 15:
            self.route("runners", "GET", runners, self._list_runners)
            self.route("create_runner", "POST", runners, self._create_runner)
            self.route("runner", "GET", f"{runners}/{{id}}", self._get_runner)
            self.route("delete_runner", "DELETE", f"{runners}/{{id}}", self.delete_runner)
            self.rpc("FetchSingleTask", self._fetch)
        if self._major >= 16:
            self.route("run_jobs", "GET", f"{run}/jobs", self._list_run_jobs)
            self.route("cancel", "POST", f"{run}/cancel", self._cancel_run)

    def rpc_error(self, error: RpcError) -> web.Response:
        status = 401 if error.code == "unauthenticated" else 500
        return web.json_response({"code": error.code, "message": str(error)}, status=status)

    def _fetch(self, runner: Runner, body: Json) -> Json:
        # A repeated key means that the answer was lost.
        if runner.job and body["requestKey"] and body["requestKey"] == runner.request_key:
            return {"task": self.task_of(runner.job)}
        return self.fetch_task(runner, body)

    def _show(self, job: Job) -> Json:
        shown = {
            "id": job.id,
            "attempt": job.attempt,
            "repo_id": self.repos.index(job.repo) + 1,
            "owner_id": 2,
            "name": job.name,
            "needs": None,  # Go's nil slice, though the spec says array
            "runs_on": job.labels or None,
            "task_id": job.task,
            "status": job.status,
        }
        if self.handles:
            shown["handle"] = job.handle
        if self._major >= 17:
            page = f"{self.url}/{job.repo}/actions/runs/{job.run_id}/jobs/0"
            shown |= {"run_id": job.run_id, "html_url": page}
        return shown

    def _list_jobs(self, request: web.Request) -> list[Json] | None:
        jobs = [job for job in self.jobs_in(request) if job.status in ("waiting", "running")]
        if "labels" in request.query:
            jobs = [
                job for job in jobs if set(job.labels) <= set(request.query["labels"].split(","))
            ]
        return [self._show(job) for job in sorted(jobs, key=lambda job: job.handle)] or None

    def _get_repository(self, request: web.Request) -> Json:
        for number, name in enumerate(self.repos, 1):
            if str(number) == request.match_info["id"]:
                return {"id": number, "full_name": name, "default_branch": "main"}
        raise self.unknown_scope()

    def _get_run(self, request: web.Request) -> Json:
        return self._show_run(self.run_of(request)[0])

    def _list_runs(self, request: web.Request) -> Json:
        runs = [*{j.run_id: self._show_run(j) for j in reversed(self.jobs_in(request))}.values()]
        if number := int(request.query.get("run_number", 0)):
            runs = [run for run in runs if run["index_in_repo"] == number]
        return {"workflow_runs": self.page_of(request, runs, False), "total_count": len(runs)}

    def _show_run(self, job: Job) -> Json:
        return {
            "id": job.run_id,
            "index_in_repo": self._run_number(job),
            "workflow_id": job.workflow,
            "event": "push" if job.event == "schedule" else job.event,  # that made the schedule
            "trigger_event": job.event,
            "prettyref": _pretty(job.ref),
            "event_payload": json.dumps(job.payload or {"ref": job.ref}),
        }

    def _run_number(self, job: Job) -> int:
        return len({j.run_id for j in self.jobs if j.repo == job.repo and j.run_id <= job.run_id})

    def _list_tasks(self, request: web.Request) -> Json:
        jobs = sorted((job for job in self.jobs_in(request) if job.task), key=lambda j: -j.task)
        tasks = [
            {"id": j.task, "name": j.name, "workflow_id": j.workflow, "event": j.event}
            | {"status": j.status, "run_number": self._run_number(j), "head_branch": _pretty(j.ref)}
            | {
                "run_started_at": stamp(j.started_at),
                "updated_at": stamp(j.finished_at or j.started_at),
            }
            for j in self.page_of(request, jobs, True)
        ]
        return {"workflow_runs": tasks, "total_count": len(jobs)}

    def _list_run_jobs(self, request: web.Request) -> list[Json]:
        return [self._show(job) for job in self.run_of(request)]

    def _cancel_run(self, request: web.Request) -> web.Response:
        for job in self.run_of(request):
            self.cancel(job)
        return web.Response(status=204)

    def _show_runner(self, runner: Runner) -> Json:
        return {
            "id": runner.id,
            "uuid": runner.uuid,
            "name": runner.name,
            "version": runner.version,
            "labels": runner.labels or None,
            "ephemeral": runner.ephemeral,
            "status": self.activity(runner),
        }

    def _list_runners(self, request: web.Request) -> web.Response:
        scope = request.match_info["scope"].lower()
        page, total = self.runners_page(
            request, [r for r in self.runners.values() if r.scope == scope]
        )
        shown = [self._show_runner(runner) for runner in page]
        return web.json_response(shown, headers={"X-Total-Count": str(total)})

    async def _create_runner(self, request: web.Request) -> web.Response:
        options = await request.json()
        if not options.get("name"):
            raise refusal(web.HTTPUnprocessableEntity, "[Name]: Required")
        scope = request.match_info["scope"].lower()
        runner = self.add_runner(options["name"], scope, [], options.get("ephemeral", False))
        made = {"id": runner.id, "uuid": runner.uuid, "token": runner.token}
        return web.json_response(made, status=201)

    def _get_runner(self, request: web.Request) -> Json:
        return self._show_runner(self.runner_of(request))

    def no_such_runner(self, runner_id: str) -> web.HTTPException:
        return refusal(web.HTTPNotFound, f"runner with ID {runner_id}: resource does not exist")


def _pretty(ref: str) -> str:
    pull = re.fullmatch(r"refs/pull/(\d+)/head", ref)
    return f"#{pull[1]}" if pull else re.sub(r"^refs/(heads|tags)/", "", ref)
