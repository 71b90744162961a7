"""What the fakes for Gitea and Forgejo share: the server, and the runner protocol."""

import inspect
import itertools
import json
import secrets
import time
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from hostler.testing.fakes import act_protobuf
from hostler.testing.fakes.act_records import USER, Job, Json, Runner, covers
from hostler.testing.fakes.act_task import task_for
from hostler.testing.fakes.artifacts import Artifacts, Blobs
from hostler.testing.fakes.git import Repositories

T = TypeVar("T")

SCOPE = r"/api/v1/{scope:admin|user|orgs/[^/]+|repos/[^/]+/[^/]+}"
REPO = r"/api/v1/{scope:repos/[^/]+/[^/]+}"
_CATEGORIES = {"admin": "admin", "user": "user", "orgs": "organization"}


@dataclass
class Faults:
    """Faults to switch on. A route's name is an RPC method, or one given to `ActServer.route`."""

    stale_busy: bool = False  # no runner ever reads as busy
    failing: set[str] = field(default_factory=set)  # routes that answer 500
    lost_replies: Counter[str] = field(default_factory=Counter)  # so many act, then hang up
    forced_paging: bool = False  # as from Gitea 1.26
    page_size: int = 50
    after_page: Callable[[int], None] | None = None  # change a list here to make its pages shift
    lost_races: int = 0  # so many fetches that could have a job get none, as on Gitea before 1.27
    webhooks: str = "sent"  # or lost, doubled, reordered


class RpcError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def refusal(kind: type[web.HTTPException], message: str, **more: Any) -> web.HTTPException:
    return kind(text=json.dumps({"message": message, **more}), content_type="application/json")


class ActServer:
    """The base of both fake servers. Use it in `async with`, and call it from the same loop."""

    unlabelled_jobs_run: ClassVar[bool]

    def __init__(self, version: str, host: str, port: int) -> None:
        self.version = version
        self.url = ""
        self.token = secrets.token_hex(20)
        self.tokens = {self.token: {"all"}}  # with their permissions, such as "read:organization"
        self.repos = ["acme/app"]
        self.hidden: set[str] = set()  # repositories that no token may see
        self.jobs: list[Job] = []
        self.runners: dict[int, Runner] = {}
        self.faults = Faults()
        self.calls: Counter[str] = Counter()  # by route
        self.app = web.Application()
        self.git = Repositories()
        self._address = host, port
        self._runner_ids, self._task_ids, self._run_ids = (itertools.count(1) for _ in range(3))
        self._tasks: dict[int, Job] = {}
        self._tasks_version = 1
        self._redirects: dict[str, str] = {}  # by a repository's former name
        self.app.router.add_get("/api/v1/version", self.get_version)
        self.route("user", "GET", "/api/v1/{scope:user}", lambda _: {"id": 1, "login": USER})
        self.app.router.add_post("/api/actions/ping.v1.PingService/Ping", self._ping)
        self.rpc("Declare", self._declare)
        self.rpc("UpdateTask", self._update_task)
        self.rpc("UpdateLog", self._update_log)

    async def __aenter__(self) -> Self:
        blobs = Blobs()
        for service in (blobs, Artifacts(blobs), self.git):
            service.add_routes(self.app)
        self._site = web.AppRunner(self.app, access_log=None, shutdown_timeout=0.1)
        await self._site.setup()
        await web.TCPSite(self._site, *self._address, backlog=512).start()
        self.url = "http://{}:{}".format(*self._site.addresses[0])
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._site.cleanup()

    def queue(
        self,
        labels: Sequence[str] = ("linux",),
        count: int = 1,
        *,
        run: str | Sequence[str] = "true",
        repo: str = "acme/app",
        workflow: str = "ci.yml",
        name: str = "build",
        blocked: bool = False,
        event: str = "push",
        ref: str = "refs/heads/main",
        payload: Json | None = None,
    ) -> list[Job]:
        """Start one run. `run` is the shell of all `count` jobs, or a list with one for each."""
        scripts = [run] * count if isinstance(run, str) else run
        run_id, status = next(self._run_ids), "blocked" if blocked else "waiting"
        if repo not in self.repos:
            self.repos.append(repo)
        first = len(self.jobs)
        for n, script in enumerate(scripts):
            leg = f"{name} ({n})" if len(scripts) > 1 else name
            what = (repo, workflow, leg, list(labels), script)
            self.jobs.append(Job(first + n + 1, run_id, *what, status, time.time(), event=event))
            self.jobs[-1].ref, self.jobs[-1].payload = ref, payload
            self._set_status(self.jobs[-1], status)
        return self.jobs[first:]

    def run_workflow(
        self, jobs: Mapping[str, Json], repo: str = "acme/app", **trigger: Any
    ) -> list[Job]:
        """Start one run of these jobs, by id, each with its keys as in a workflow file.

        `trigger` is the `event`, `ref` and `payload` of `queue`.
        """
        run = self.queue(count=len(jobs), repo=repo, blocked=True, **trigger)
        for job, (name, definition) in zip(run, jobs.items(), strict=True):
            job.name, job.labels, job.definition = name, [definition["runs-on"]], definition
        self._release_ready(run[0].run_id)
        return run

    def _release_ready(self, run_id: int) -> None:
        run = {job.name: job for job in self.jobs if job.run_id == run_id and job.definition}
        for job in run.values():
            needs = [run[name] for name in job.definition.get("needs", ())]
            if job.status == "blocked" and all(need.done for need in needs):
                passed = all(need.status == "success" for need in needs)
                self.release(job) if passed else self.end(job, "skipped")

    def release(self, job: Job) -> None:
        """Queue a job that was blocked or held."""
        job.held, job.queued_at = False, time.time()
        self._set_status(job, "waiting")

    def cancel(self, job: Job) -> None:
        self.end(job, "cancelled")

    def end(self, job: Job, status: str) -> None:
        if job.done:
            return
        job.finished_at = time.time()
        if job.runner and job.runner.ephemeral:
            self.runners.pop(job.runner.id, None)
        self._set_status(job, status)
        if job.definition:
            self._release_ready(job.run_id)

    def rerun(self, job: Job) -> None:
        job.attempt, job.handle = job.attempt + 1, str(uuid.uuid4())
        job.task, job.runner, job.started_at, job.finished_at, job.log = 0, None, None, None, []
        self.release(job)

    def move(self, repo: str, to: str) -> None:
        """Rename or transfer a repository. Its old name redirects until another takes that name."""
        self.repos[self.repos.index(repo)] = self._redirects[repo] = to
        for job in self.jobs:
            job.repo = to if job.repo == repo else job.repo
        for runner in self.runners.values():
            runner.scope = f"repos/{to}" if runner.scope == f"repos/{repo}" else runner.scope

    def new_token(self, *permissions: str) -> str:
        self.tokens[token := secrets.token_hex(20)] = set(permissions)
        return token

    def changed(self, job: Job, before: str) -> None:
        """Called after each change of a job's status."""

    def rpc_error(self, error: RpcError) -> web.Response:
        raise NotImplementedError

    def no_such_runner(self, runner_id: str) -> web.HTTPException:
        raise NotImplementedError

    def unknown_scope(self) -> web.HTTPException:
        return refusal(web.HTTPNotFound, "not found", errors=[])

    def route(self, name: str, method: str, path: str, act: Callable[[web.Request], Any]) -> None:
        """Serve an API route. `act` may be async, and any data that it returns becomes a 200."""

        async def handle(request: web.Request) -> web.StreamResponse:
            self._authorize(request)
            result = act(request)
            result = await result if inspect.isawaitable(result) else result
            return result if isinstance(result, web.Response) else web.json_response(result)

        self.app.router.add_route(method, path, self._with_faults(name, handle))

    def rpc(self, method: str, act: Callable[[Runner, Json], Json]) -> None:
        async def handle(request: web.Request) -> web.StreamResponse:
            asks, answers = act_protobuf.METHODS[method]
            binary = request.content_type == "application/proto"
            data = await request.read()
            body = act_protobuf.decode(data, asks) if binary else json.loads(data)
            body["requestKey"] = request.headers.get("x-runner-request-key", "")
            try:
                reply = act(self._caller(request, method), body)
            except RpcError as error:
                return self.rpc_error(error)
            if not binary:
                return web.json_response(reply)
            data = act_protobuf.encode(reply, answers)
            return web.Response(body=data, content_type="application/proto")

        self.serve_rpc(method, handle)

    def serve_rpc(self, method: str, handle: Handler) -> None:
        path = f"/api/actions/runner.v1.RunnerService/{method}"
        self.app.router.add_post(path, self._with_faults(method, handle))

    def add_runner(self, name: str, scope: str, labels: list[str], ephemeral: bool) -> Runner:
        runner = Runner(next(self._runner_ids), name, scope, labels, ephemeral)
        self.runners[runner.id] = runner
        return runner

    def jobs_in(self, request: web.Request) -> list[Job]:
        return [job for job in self.jobs if covers(request.match_info["scope"], job.repo)]

    def run_of(self, request: web.Request) -> list[Job]:
        run_id = int(request.match_info["run"])
        if jobs := [job for job in self.jobs_in(request) if job.run_id == run_id]:
            return jobs
        raise self.unknown_scope()

    def page_of(self, request: web.Request, items: list[T], forced: bool) -> list[T]:
        page, limit = (int(request.query.get(key, 0)) for key in ("page", "limit"))
        if not page and not forced:
            return items
        page, size = max(page, 1), min(limit or 30, self.faults.page_size)
        return items[(page - 1) * size : page * size]

    def runners_in(self, request: web.Request) -> list[Runner]:
        scope = request.match_info["scope"].lower()
        return [runner for runner in self.runners.values() if scope in ("admin", runner.scope)]

    def runners_page(self, request: web.Request, runners: list[Runner]) -> tuple[list[Runner], int]:
        latest_first = sorted(runners, key=lambda runner: -int(runner.online_at))
        return self.page_of(request, latest_first, self.faults.forced_paging), len(runners)

    def runner_of(self, request: web.Request) -> Runner:
        for runner in self.runners_in(request):
            if str(runner.id) == request.match_info["id"]:
                return runner
        raise self.no_such_runner(request.match_info["id"])

    def delete_runner(self, request: web.Request) -> web.Response:
        # Even one that holds a job, which then runs for ever.
        del self.runners[self.runner_of(request).id]
        return web.Response(status=204)

    def activity(self, runner: Runner) -> str:
        if time.time() - runner.online_at > 60:
            return "offline"
        active = time.time() - runner.active_at <= 10 and not self.faults.stale_busy
        return "active" if active else "idle"

    def fetch_task(self, runner: Runner, body: Json) -> Json:
        """Answer a runner's request for work, with the oldest waiting job that fits it."""
        reply: Json = {"tasksVersion": str(self._tasks_version)}
        if int(body.get("tasksVersion", 0)) == self._tasks_version:
            return reply
        if runner.job and runner.ephemeral:
            return reply
        waiting = [job for job in self.jobs if job.status == "waiting" and not job.held]
        for job in sorted(waiting, key=lambda job: job.queued_at):
            fits = set(job.labels) <= set(runner.labels) and covers(runner.scope, job.repo)
            asked_for = (body.get("handle") or job.handle) == job.handle
            if fits and asked_for and (job.labels or self.unlabelled_jobs_run):
                if self.faults.lost_races:
                    self.faults.lost_races -= 1
                    return reply
                job.runner, job.task, job.started_at = runner, next(self._task_ids), time.time()
                job.starts += 1
                runner.job, runner.request_key = job, body["requestKey"]
                self._tasks[job.task] = job
                self._set_status(job, "running")
                return reply | {"task": self.task_of(job)}
        return reply

    def task_of(self, job: Job) -> Json:
        return task_for(job, self.git.head(job.repo), self.url)

    def _set_status(self, job: Job, status: str) -> None:
        before, job.status = job.status, status
        self._tasks_version += status == "waiting"
        self.changed(job, before)

    def _with_faults(self, name: str, handle: Handler) -> Handler:
        async def serve(request: web.Request) -> web.StreamResponse:
            self.calls[name] += 1
            if name in self.faults.failing:
                raise refusal(web.HTTPInternalServerError, "database is locked")
            response = await handle(request)
            if self.faults.after_page and "limit" in request.query:
                self.faults.after_page(int(request.query.get("page", 1)))
            if self.faults.lost_replies[name] > 0 and request.transport:
                self.faults.lost_replies[name] -= 1
                request.transport.abort()
            return response

        return serve

    def _authorize(self, request: web.Request) -> None:
        permissions = self.tokens.get(request.headers.get("Authorization", "").partition(" ")[2])
        if permissions is None:
            raise refusal(web.HTTPUnauthorized, "invalid username, password or token")
        kind, _, name = request.match_info["scope"].lower().partition("/")
        category = _CATEGORIES.get(kind, "repository")
        needed = f"{'read' if request.method == 'GET' else 'write'}:{category}"
        if not permissions & {"all", needed, f"write:{category}"}:
            words = f"token does not have at least one of required scope(s): [{needed}]"
            raise refusal(web.HTTPForbidden, words)
        if name in self._redirects and name not in self.repos:
            path = request.raw_path.replace(f"/{name}/", f"/{self._redirects[name]}/", 1)
            raise web.HTTPMovedPermanently(path)
        visible = (repo for repo in self.repos if repo not in self.hidden)
        if name and not any(covers(f"{kind}/{name}", repo) for repo in visible):
            raise self.unknown_scope()

    def _caller(self, request: web.Request, method: str) -> Runner:
        identity = request.headers.get("x-runner-uuid"), request.headers.get("x-runner-token")
        for runner in self.runners.values():
            if (runner.uuid, runner.token) == identity:
                runner.online_at = time.time()
                if method in ("UpdateTask", "UpdateLog"):
                    runner.active_at = time.time()
                return runner
        raise RpcError("unauthenticated", "unregistered runner")

    async def get_version(self, _: web.Request) -> web.Response:
        return web.json_response({"version": self.version})

    async def _ping(self, _: web.Request) -> web.Response:
        return web.json_response({"data": "Hello, !"})

    def _declare(self, runner: Runner, body: Json) -> Json:
        runner.labels, runner.version = body.get("labels", []), body.get("version", "")
        shown = {"name": runner.name, "version": runner.version, "labels": runner.labels}
        return {"runner": {"id": str(runner.id), "uuid": runner.uuid, **shown}}

    def _own_job(self, runner: Runner, task: str) -> Job:
        if not (job := self._tasks.get(int(task))):
            raise RpcError("internal", "update task: resource does not exist")
        if job.runner is not runner:
            raise RpcError("internal", "update task: invalid runner for task")
        return job

    def _update_task(self, runner: Runner, body: Json) -> Json:
        job = self._own_job(runner, body["state"]["id"])
        if result := body["state"].get("result"):
            status = result.removeprefix("RESULT_").lower()
            self.end(job, "cancelled" if job.status == "cancelling" else status)
        outcome = {"result": f"RESULT_{job.status.upper()}"} if job.done else {}
        if job.status == "cancelling":
            outcome = {"result": "RESULT_CANCELLED"}
        return {"state": {"id": str(job.task), **outcome}}

    def _update_log(self, runner: Runner, body: Json) -> Json:
        job = self._own_job(runner, body["taskId"])
        if (index := int(body.get("index", 0))) <= len(job.log):
            job.log += [
                row.get("content", "") for row in body.get("rows", [])[len(job.log) - index :]
            ]
        return {"ackIndex": str(len(job.log))} if job.log else {}
