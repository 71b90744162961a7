"""The part of GitLab's REST API that people's tokens reach: projects, jobs and runners."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.web import Request, Response, json_response

from hostler.testing.fakes.gitlab import shapes
from hostler.testing.fakes.gitlab.responses import (
    RateLimit,
    Refusal,
    flag,
    forbidden,
    invalid,
    not_found,
    page,
    parameters,
)
from hostler.testing.fakes.gitlab.world import (
    DEVELOPER,
    MAINTAINER,
    OWNER,
    REPORTER,
    Group,
    Job,
    Project,
    Runner,
    User,
    World,
)

P = TypeVar("P", Group, Project)
RUNNER_SETTINGS = ("description", "paused", "locked", "run_untagged", "tag_list", "access_level")


class RestApi(World):
    def __init__(self) -> None:
        super().__init__()
        self.external_url = ""
        self.job_list_limit = RateLimit(600)
        self.keyset_paging = True

    def rest_routes(self) -> list[web.RouteDef]:
        job = "/projects/{id}/jobs/{job:\\d+}"
        return [
            web.get("/version", self._version),
            web.get("/user", self._current_user),
            web.get("/personal_access_tokens/self", self._current_token),
            web.get("/groups/{id}", self._show_group),
            web.get("/groups/{id}/projects", self._list_projects),
            web.get("/projects", self._list_projects),
            web.get("/projects/{id}", self._show_project),
            web.get("/{kind:groups|projects}/{id}/members/all/{user}", self._member),
            web.get("/projects/{id}/repository/{_:branches|tags}/{ref}", self._show_ref),
            web.get("/projects/{id}/merge_requests/{iid:\\d+}", self._merge_request),
            web.get("/projects/{id}/jobs", self._list_jobs),
            web.get("/projects/{id}/pipelines", self._list_pipelines),
            web.get("/projects/{id}/pipelines/{pipeline:\\d+}/jobs", self._pipeline_jobs),
            web.get(job, self._show_job),
            web.get(f"{job}/trace", self._show_trace),
            web.post(f"{job}/cancel", self._cancel_job),
            web.post(f"{job}/retry", self._retry_job),
            web.post("/user/runners", self._create_runner),
            web.get("/runners/all", self._list_runners),
            web.get("/{kind:groups|projects}/{id}/runners", self._list_runners),
            web.get("/runners/{id:\\d+}", self._show_runner),
            web.put("/runners/{id:\\d+}", self._update_runner),
            web.delete("/runners/{id:\\d+}", self._delete_runner),
            web.get("/runners/{id:\\d+}/jobs", self._runner_jobs),
        ]

    def _user(self, request: Request) -> User:
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        user = self.users.get(request.headers.get("PRIVATE-TOKEN", bearer))
        if user is None:
            raise Refusal(401, "401 Unauthorized")
        path = request.path.removeprefix("/api/v4")
        enough = {
            "api": True,
            "read_api": request.method == "GET",
            "create_runner": path == "/user/runners",
            "manage_runner": path.startswith("/runners/") and "id" in request.match_info,
        }
        if not (path.endswith("/self") or any(enough.get(scope) for scope in user.scopes)):
            raise Refusal(
                403,
                "insufficient_scope",
                "error",
                error_description="The request requires higher privileges than provided by the "
                "access token.",
                scope=" ".join(scope for scope, allowed in enough.items() if allowed),
            )
        return user

    def _find(self, request: Request, among: Mapping[int, P], what: str, role: int) -> P:
        """Return the group or project of the request. One that the caller cannot see is a 404."""
        user, key = self._user(request), request.match_info["id"].lower()
        found = next((x for x in among.values() if key in (str(x.id), x.path.lower())), None)
        if found is None or not user.may(1, found):
            raise not_found(what)
        if not user.may(role, found):
            raise forbidden()
        return found

    def _place(self, request: Request, role: int) -> Group | Project:
        if request.match_info["kind"] == "groups":
            return self._find(request, self.groups, "Group", role)
        return self._project(request, role)

    def _project(self, request: Request, role: int = REPORTER) -> Project:
        return self._find(request, self.projects, "Project", role)

    def _jobs(self, request: Request, role: int = REPORTER) -> list[Job]:
        project = self._project(request, role)
        if not project.jobs_enabled:
            raise forbidden()
        return [job for job in reversed(self.jobs.values()) if job.project is project]

    def _job(self, request: Request, role: int = REPORTER) -> Job:
        for job in self._jobs(request, role):
            if job.id == int(request.match_info["job"]):
                return job
        raise not_found()

    def _runner(self, request: Request) -> Runner:
        user, runner = self._user(request), self.runners.get(int(request.match_info["id"]))
        if runner is None:
            raise not_found("Runner")
        if not _manages(user, runner.owner):
            raise forbidden("No access granted")
        return runner

    def _job_json(self, job: Job) -> shapes.Json:
        return shapes.job(self, job, self.external_url)

    async def _version(self, request: Request) -> Response:
        self._user(request)
        return json_response({"version": "{}.{}.0-ee".format(*self.version), "revision": "0" * 11})

    async def _current_user(self, request: Request) -> Response:
        user = self._user(request)
        admin = {"is_admin": True} if user.admin else {}
        return json_response({"id": user.id, "username": f"user{user.id}", **admin})

    async def _current_token(self, request: Request) -> Response:
        user = self._user(request)
        return json_response({"id": 1, "active": True, "scopes": user.scopes, "user_id": user.id})

    async def _show_group(self, request: Request) -> Response:
        return json_response(shapes.group(self, self._find(request, self.groups, "Group", 1)))

    async def _show_project(self, request: Request) -> Response:
        return json_response(shapes.project(self._project(request, 1)))

    async def _member(self, request: Request) -> Response:
        path = self._place(request, 1).path
        for user in self.users.values():
            if str(user.id) == request.match_info["user"] and user.role(path):
                return json_response({"id": user.id, "access_level": user.role(path)})
        raise not_found()

    async def _list_projects(self, request: Request) -> Response:
        user, query = self._user(request), request.query
        rows = [project for project in self.projects.values() if user.may(1, project)]
        if in_group := "id" in request.match_info:
            group = self._find(request, self.groups, "Group", 1)
            rows = [
                one
                for one in rows
                if one.path.rpartition("/")[0] == group.path
                or (flag(query.get("include_subgroups")) and group.holds(one.path))
                or (flag(query.get("with_shared", True)) and group.path in one.shared_with)
            ]
        if "archived" in query:
            rows = [one for one in rows if one.archived == flag(query["archived"])]
        return page(
            request,
            rows if query.get("sort") == "asc" else rows[::-1],
            lambda one: shapes.project(one, flag(query.get("simple"))),
            self.external_url,
            keyset=self.keyset_paging and not in_group,
        )

    async def _show_ref(self, request: Request) -> Response:
        ref = request.match_info["ref"]
        return json_response({"name": ref, "protected": self._project(request).protects(ref)})

    async def _merge_request(self, request: Request) -> Response:
        project, iid = self._project(request), int(request.match_info["iid"])
        if iid not in project.merge_requests:
            raise not_found()
        source, target = project.merge_requests[iid]
        ends = {"source_project_id": project.id, "target_project_id": project.id}
        return json_response({"iid": iid, "source_branch": source, "target_branch": target} | ends)

    async def _list_pipelines(self, request: Request) -> Response:
        """List a project's pipelines, less the children of others."""
        wanted = {key: request.query[key] for key in ("ref", "sha") if key in request.query}
        one_job_each = {
            job.pipeline: job
            for job in self._jobs(request)
            if job.source != "parent_pipeline" and wanted.items() <= shapes.pipeline_of(job).items()
        }
        return page(request, list(one_job_each.values()), shapes.pipeline_of, self.external_url)

    async def _list_jobs(self, request: Request) -> Response:
        self._user(request)
        scope = request.query.getall("scope[]", []) or request.query.getall("scope", [])[-1:]
        if not set(scope) <= set(self.statuses):
            raise invalid("scope")
        if self.job_list_limit.exceeded():
            text = "This endpoint has been requested too many times. Try again later."
            return json_response({"message": {"error": text}}, status=429)
        rows = [job for job in self._jobs(request) if job.status in scope or not scope]
        url = self.external_url
        return page(request, rows, self._job_json, url, count=False, keyset=self.keyset_paging)

    async def _pipeline_jobs(self, request: Request) -> Response:
        pipeline, every = int(request.match_info["pipeline"]), request.query.get("include_retried")
        rows = [job for job in self._jobs(request) if job.pipeline == pipeline]
        if not rows:
            raise not_found()
        rows = [job for job in rows if flag(every) or not job.retried]
        return page(request, rows, self._job_json, self.external_url)

    async def _show_job(self, request: Request) -> Response:
        return json_response(self._job_json(self._job(request)))

    async def _show_trace(self, request: Request) -> Response:
        return Response(body=self._job(request).trace, content_type="text/plain")

    async def _cancel_job(self, request: Request) -> Response:
        force = flag((await parameters(request)).get("force"))
        job = self._job(request, MAINTAINER if force else DEVELOPER)
        self.cancel(job, force)
        return json_response(self._job_json(job), status=201)

    async def _retry_job(self, request: Request) -> Response:
        again = self.retry(self._job(request, DEVELOPER))
        if again is None:
            raise forbidden("Job is not retryable")
        return json_response(self._job_json(again), status=201)

    async def _create_runner(self, request: Request) -> Response:
        user, given = self._user(request), await parameters(request)
        kind = str(given.get("runner_type")).removesuffix("_type")
        if kind not in ("instance", "group", "project"):
            raise invalid("runner_type")
        owner: Group | Project | None = None
        if kind != "instance":
            if not str(given.get(f"{kind}_id")).isdigit():
                raise Refusal(400, f"{kind}_id is invalid", "error")
            owner = (self.groups if kind == "group" else self.projects).get(
                int(given[f"{kind}_id"])
            )
            if owner is None:
                raise Refusal(400, "400 Bad request - Missing/invalid scope")
        if not _manages(user, owner):
            raise forbidden("Insufficient permissions")
        if owner and sum(one.owner is owner for one in self.runners.values()) >= self.runner_cap:
            limit = f"ci registered {kind} runners ({self.runner_cap})"
            raise Refusal(400, f"400 Bad request - Maximum number of {limit} exceeded")
        apply = _settings(given, frozenset(), run_untagged=True)
        runner = self.add_runner(owner)
        apply(runner)
        answer = {"id": runner.id, "token": runner.token, "token_expires_at": None}
        return json_response(answer, status=201)

    async def _list_runners(self, request: Request) -> Response:
        rows = list(self.runners.values())
        if "kind" in request.match_info:
            place = self._place(request, MAINTAINER)
            rows = [
                one
                for one in rows
                if one.owner in (None, place)
                or (isinstance(one.owner, Group) and one.owner.holds(place.path))
            ]
        elif not self._user(request).admin:
            raise forbidden()
        rows = [one for one in rows if request.query.get("type", one.type) == one.type]
        if status := request.query.get("status"):
            rows = [one for one in rows if shapes.runner(self, one)["status"] == status]
        return page(request, rows, lambda one: shapes.runner(self, one), self.external_url)

    async def _show_runner(self, request: Request) -> Response:
        return json_response(shapes.runner_details(self, self._runner(request)))

    async def _update_runner(self, request: Request) -> Response:
        runner, given = self._runner(request), await parameters(request)
        if not given.keys() & RUNNER_SETTINGS:
            raise Refusal(400, "at least one parameter must be provided", "error")
        _settings(given, runner.tags, runner.run_untagged)(runner)
        return json_response(shapes.runner_details(self, runner))

    async def _delete_runner(self, request: Request) -> Response:
        del self.runners[self._runner(request).id]  # busy or not
        return Response(status=204)

    async def _runner_jobs(self, request: Request) -> Response:
        user, query = self._user(request), request.query
        rows = [
            job
            for job in self.jobs_of(self._runner(request))
            if user.may(REPORTER, job.project) and query.get("status", job.status) == job.status
        ]
        if query.get("order_by") == "id" and query.get("sort", "desc") == "desc":
            rows.reverse()

        def shape(job: Job) -> shapes.Json:
            project = shapes.project(job.project, simple=True)
            return shapes.basic_job(job, self.external_url) | {"project": project}

        return page(request, rows, shape, self.external_url)


def _manages(user: User, owner: Group | Project | None) -> bool:
    return user.may(OWNER if isinstance(owner, Group) else MAINTAINER, owner)


def _settings(
    given: Mapping[str, Any], tags: frozenset[str], run_untagged: bool
) -> Callable[[Runner], None]:
    """Validate a runner's settings against its present ones, and return what applies them."""
    if "tag_list" in given:
        text = given["tag_list"]
        names = (text if isinstance(text, str) else ",".join(text)).split(",")
        tags = frozenset(name.strip() for name in names) - {""}
    run_untagged = flag(given.get("run_untagged", run_untagged))
    if given.get("access_level", "not_protected") not in ("not_protected", "ref_protected"):
        raise invalid("access_level")
    if not tags and not run_untagged:
        why = "can not be empty when runner is not allowed to pick untagged jobs"
        raise Refusal(400, f"400 Bad request - Tags list {why}")
    if len(tags) > 50:
        raise Refusal(400, "400 Bad request - Tags list Too many tags specified.")
    if not 600 <= int(given.get("maximum_timeout") or 600) < 2**31:
        raise Refusal(400, "400 Bad request - Maximum timeout needs to be at least 10 minutes")

    def apply(runner: Runner) -> None:
        runner.tags, runner.run_untagged = tags, run_untagged
        runner.description = given.get("description", runner.description)
        runner.access_level = given.get("access_level", runner.access_level)
        runner.maximum_timeout = given.get("maximum_timeout", runner.maximum_timeout)
        runner.paused = flag(given.get("paused", runner.paused))
        runner.locked = flag(given.get("locked", runner.locked))

    return apply
