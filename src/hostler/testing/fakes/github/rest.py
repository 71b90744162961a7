"""The REST routes for Apps, runners, runs, jobs and branches."""

import hashlib
import secrets
from collections.abc import Awaitable, Callable

from aiohttp import web

from hostler.testing.fakes.github.gateway import PREFIX, Gateway, Refusal, found
from hostler.testing.fakes.github.identity import jit_config
from hostler.testing.fakes.github.shapes import Shapes, stamp
from hostler.testing.fakes.github.world import Job, Run, Runner

SCOPE = PREFIX + "/{scope:repos/[^/]+/[^/]+|repositories/[0-9]+|orgs/[^/]+|enterprises/[^/]+}"
REPO = PREFIX + "/{scope:repos/[^/]+/[^/]+|repositories/[0-9]+}"


def valid_name(name: str) -> bool:
    return 0 < len(name) <= 64 and not set(name) & set('"/:<>\\|*?')


class Rest:
    def __init__(self, gateway: Gateway, shapes: Shapes) -> None:
        self.gateway, self.shapes, self.world = gateway, shapes, gateway.world
        self.registration_tokens: dict[str, str] = {}  # to their scopes
        self.releases: dict[str, bytes] = {}  # by version; the last is the current one
        self.downloaded = 0
        self.before_delete: Callable[[], Awaitable[None]] | None = None  # of a runner, just once

    def routes(self) -> list[web.RouteDef]:
        runners, runs = f"{SCOPE}/actions/runners", f"{REPO}/actions/runs"
        return [
            web.get(f"{SCOPE}/installation", self.installation),
            web.post(PREFIX + r"/app/installations/{id:\d+}/access_tokens", self.access_token),
            web.get(PREFIX + "/{scope:orgs/[^/]+}/repos", self.repos),
            web.get(REPO, self.repo),
            web.get(REPO + "/git/ref/heads/{branch:.+}", self.branch),
            web.get(REPO + r"/compare/{base:\w+}...{head:\w+}", self.compare),
            web.get(PREFIX + "/users/{login}", self.user),
            web.get(f"{SCOPE}/actions/runner-groups", self.groups),
            web.get(runners, self.runners),
            web.get(f"{runners}/downloads", self.downloads),
            web.get(runners + "/deprecations/{version}", self.deprecation),
            web.post(f"{runners}/registration-token", self.registration_token),
            web.post(f"{runners}/generate-jitconfig", self.generate),
            web.get(runners + r"/{id:\d+}", self.runner),
            web.delete(runners + r"/{id:\d+}", self.delete),
            web.get(runs, self.runs),
            web.get(runs + r"/{id:\d+}", self.run),
            web.get(runs + r"/{id:\d+}/jobs", self.jobs),
            web.post(runs + r"/{id:\d+}/cancel", self.cancel),
            web.post(runs + r"/{id:\d+}/rerun-failed-jobs", self.rerun_failed),
            web.get(REPO + r"/actions/jobs/{id:\d+}", self.job),
            web.post(REPO + r"/actions/jobs/{id:\d+}/rerun", self.rerun_job),
            web.get("/releases/v{version}/{file}", self.release),
        ]

    def scope(self, request: web.Request, permission: str, level: str = "read") -> str:
        scope = self._named(request)
        self.gateway.require(request, scope.split("/")[1], permission, level)
        found(next((r for r in self.world.repos if self.world.covers(scope, r)), None))
        if scope.removeprefix("orgs/") in self.world.users:
            raise Refusal(404, "Not Found")
        return scope.lower()

    def _named(self, request: web.Request) -> str:
        """Return the request's scope by name. A redirect gives a repository by its id."""
        scope = request.match_info["scope"]
        if not scope.startswith("repositories/"):
            return scope
        number = int(scope.partition("/")[2])
        return found(next((f"repos/{r}" for r, n in self.world.repos.items() if n == number), None))

    def _runner_scope(self, request: web.Request) -> str:
        in_repo = self._named(request).startswith("repos/")
        permission = "administration" if in_repo else "organization_self_hosted_runners"
        return self.scope(request, permission, "read" if request.method == "GET" else "write")

    async def installation(self, request: web.Request) -> web.Response:
        owner = self._named(request).split("/")[1].lower()
        installed = self.gateway.installations.items()
        number, account = found(next((i for i in installed if i[1].owner == owner), None))
        return web.json_response(self.shapes.installation(number, owner, account.permissions))

    async def access_token(self, request: web.Request) -> web.Response:
        account = found(self.gateway.installations.get(int(request.match_info["id"])))
        token, expires_at = self.gateway.issue(account)
        body = {"token": token, "expires_at": stamp(expires_at), "permissions": account.permissions}
        return web.json_response(body, status=201)

    async def repos(self, request: web.Request) -> web.Response:
        scope = self.scope(request, "metadata")
        names = [name for name in self.world.repos if self.world.covers(scope, name)]
        return self.gateway.page(request, names, self.shapes.repo)

    async def repo(self, request: web.Request) -> web.Response:
        scope = self.scope(request, "metadata")
        name = next(name for name in self.world.repos if self.world.covers(scope, name))
        more = {"has_discussions": False, "network_count": 0, "subscribers_count": 0}
        return web.json_response(self.shapes.repo(name) | more)

    async def user(self, request: web.Request) -> web.Response:
        login = request.match_info["login"]
        found(next((r for r in self.world.repos if self.world.covers(f"orgs/{login}", r)), None))
        return web.json_response(self.shapes.profile(login))

    # Branches.

    def _branches(self, request: web.Request) -> tuple[str, dict[str, list[str]]]:
        scope = self.scope(request, "contents")
        repo = next(name for name in self.world.repos if self.world.covers(scope, name))
        return repo, {name: c for (of, name), c in self.world.branches.items() if of == repo}

    async def branch(self, request: web.Request) -> web.Response:
        (repo, branches), name = self._branches(request), request.match_info["branch"]
        return web.json_response(self.shapes.branch(repo, name, found(branches.get(name))[-1]))

    async def compare(self, request: web.Request) -> web.Response:
        repo, branches = self._branches(request)
        histories = {sha: c[:n] for c in branches.values() for n, sha in enumerate(c, 1)}
        base, head = (found(histories.get(request.match_info[end])) for end in ("base", "head"))
        if base[0] != head[0]:
            raise Refusal(404, f"No common ancestor between {base[-1]} and {head[-1]}.")
        return web.json_response(self.shapes.comparison(repo, base, head))

    # Runners.

    async def groups(self, request: web.Request) -> web.Response:
        scope, groups = self._runner_scope(request), list(self.world.groups.values())
        if scope.startswith("repos/"):
            raise Refusal(404, "Not Found")
        shape = self.shapes.group
        return self.gateway.page(request, groups, lambda g: shape(g, scope), "runner_groups")

    async def runners(self, request: web.Request) -> web.Response:
        listed = self.world.runners_in(self._runner_scope(request), request.query.get("name"))
        response = self.gateway.page(request, listed, self.shapes.runner, "runners")
        if self.world.switches.shift_pages and "Link" in response.headers:
            self.world.switches.shift_pages = False
            self.world.remove(listed[0])
        return response

    async def downloads(self, request: web.Request) -> web.Response:
        self._runner_scope(request)
        offered = [
            {
                "os": system,
                "architecture": arch,
                "filename": (file := f"actions-runner-{system}-{arch}-{version}.tar.gz"),
                "download_url": f"{self.shapes.web}/releases/v{version}/{file}",
                **(digest if self.world.switches.digests else {}),
            }
            for version, archive in list(self.releases.items())[-1:]
            for digest in [{"sha256_checksum": hashlib.sha256(archive).hexdigest()}]
            for system in ("linux", "osx")
            for arch in ("x64", "arm64")
        ]
        return web.json_response(offered)

    async def deprecation(self, request: web.Request) -> web.Response:
        self._runner_scope(request)
        version = request.match_info["version"]
        end = stamp(self.world.clock() - 86400) if self.world.expired(version) else None
        ends = dict.fromkeys(("registration_deprecates_at", "runtime_deprecates_at"), end)
        return web.json_response({"runner_version": version, **ends})

    async def release(self, request: web.Request) -> web.Response:
        archive = self.releases.get(request.match_info["version"])
        self.downloaded += request.method == "GET"
        return web.Response(body=archive, status=200 if archive else 404)

    async def registration_token(self, request: web.Request) -> web.Response:
        token = secrets.token_hex(15).upper()
        self.registration_tokens[token] = self._runner_scope(request)
        body = {"token": token, "expires_at": stamp(self.world.clock() + 3600)}
        return web.json_response(body, status=201)

    async def generate(self, request: web.Request) -> web.Response:
        scope, asked, world = self._runner_scope(request), await request.json(), self.world
        name, labels = asked.get("name", ""), asked.get("labels", [])
        if not valid_name(name) or not 1 <= len(labels) <= 100 or "runner_group_id" not in asked:
            raise Refusal(422, "Invalid request.")
        group = found(world.groups.get(asked["runner_group_id"])).id
        if world.runners_in(scope, name):
            raise Refusal(409, f"Already exists - A runner with the name {name} already exists.")
        if sum(r.group == group for r in world.runners.values()) >= world.switches.group_size:
            limit = f"has reached max limit of {world.switches.group_size} runners."
            raise Refusal(422, f"Invalid Argument - Runner group {group} {limit}")
        runner = world.register(scope, name, labels, group)
        if world.switches.use("lose_registration_replies") and request.transport:
            request.transport.abort()
        config = jit_config(self.shapes, runner, asked.get("work_folder", "_work"))
        body = {"runner": self.shapes.runner(runner), "encoded_jit_config": config}
        return web.json_response(body, status=201)

    def _runner(self, request: web.Request) -> Runner:
        scope = self._runner_scope(request)
        runner = found(self.world.runners.get(int(request.match_info["id"])))
        return found(runner if runner.scope == scope else None)

    async def runner(self, request: web.Request) -> web.Response:
        return web.json_response(self.shapes.runner(self._runner(request)))

    async def delete(self, request: web.Request) -> web.Response:
        meanwhile, self.before_delete = self.before_delete, None
        if meanwhile:
            await meanwhile()
        runner = self._runner(request)
        if self.world.looks_busy(runner):
            why = "is currently running a job and cannot be deleted."
            raise Refusal(422, f"Bad request - Runner {runner.name} {why}")
        self.world.remove(runner)
        return web.Response(status=204)

    # Runs and jobs.

    def _own(self, request: web.Request, run: Run | None) -> Run:
        scope = self.scope(request, "actions", "read" if request.method == "GET" else "write")
        return found(run if run and self.world.covers(scope, run.repo) else None)

    def _run(self, request: web.Request) -> Run:
        return self._own(request, self.world.runs.get(int(request.match_info["id"])))

    def _job(self, request: web.Request) -> Job:
        job = self.world.jobs.get(int(request.match_info["id"]))
        self._own(request, job.run if job else None)
        return found(job)

    async def runs(self, request: web.Request) -> web.Response:
        repo, status = self.scope(request, "actions")[len("repos/") :], request.query.get("status")
        newest_first = reversed(self.world.runs.values())
        runs = [r for r in newest_first if r.repo.lower() == repo and status in (None, r.status)]
        return self.gateway.page(request, runs[:1000], self.shapes.run, "workflow_runs")

    async def run(self, request: web.Request) -> web.Response:
        return web.json_response(self.shapes.run(self._run(request)))

    async def jobs(self, request: web.Request) -> web.Response:
        run = self._run(request)
        jobs = run.jobs if request.query.get("filter") == "all" else run.latest
        return self.gateway.page(request, jobs, self.shapes.job, "jobs")

    async def job(self, request: web.Request) -> web.Response:
        return web.json_response(self.shapes.job(self._job(request)))

    async def cancel(self, request: web.Request) -> web.Response:
        run = self._run(request)
        if run.status == "completed":
            raise Refusal(409, "Cannot cancel a workflow run that is completed.")
        self.world.cancel(run)
        return web.json_response({}, status=202)

    async def rerun_failed(self, request: web.Request) -> web.Response:
        run = self._run(request)
        return self._rerun(run, [job for job in run.latest if job.conclusion != "success"])

    async def rerun_job(self, request: web.Request) -> web.Response:
        job = self._job(request)
        if job.attempt != job.run.attempt:
            raise Refusal(403, "Only jobs from the current attempt can be re-run")
        return self._rerun(job.run, [job])

    def _rerun(self, run: Run, jobs: list[Job]) -> web.Response:
        if run.status != "completed":
            raise Refusal(403, "This workflow is already running")
        if self.world.clock() - run.created_at > 30 * 86400:
            why = "because it was created over a month ago"
            raise Refusal(403, f"Unable to retry this workflow run {why}")
        if not jobs:
            raise Refusal(403, "This workflow run cannot be retried")
        self.world.rerun(run, jobs)
        return web.json_response({}, status=201)
