"""Create, read, pause and delete runners at GitLab. A runner's description holds its name."""

from collections.abc import Collection
from math import ceil, inf

from hostler.adapters import PoolView
from hostler.core.reports import (
    JobReport,
    JobState,
    Presence,
    Registration,
    RunnerRef,
    RunnerReport,
)
from hostler.errors import Misconfigured, NoCapacity, Throttled
from hostler.forges.gitlab import wire
from hostler.forges.gitlab.api import MAX_PAGES, Api, Page, Scope, segment
from hostler.forges.gitlab.jobs import Jobs
from hostler.forges.gitlab.labels import options_of, tags_of
from hostler.util.http_client import Reply

MIN_JOB_TIMEOUT, MAX_JOB_TIMEOUT = 600, 2**31 - 1  # that GitLab takes for a runner
# A runner sends a job's first lines 3 s after it has the job. Before that come two calls, and
# GitLab gives up on a call after a minute.
DELIVERED_WITHIN = 120.0
LIST_QUOTA = 0.1  # the fraction of the API quota that a runner list of several pages may use
TOO_LONG = "the list is so long that it is read less often, to spare GitLab's rate limit"


class NoSuchProject(Misconfigured):
    """The project has been deleted or moved, or is hidden from the token."""


def may_not_manage_runners(scope: Scope) -> Misconfigured:
    remedy = {
        "project": f"its user needs the Maintainer role in {scope.path}",
        "group": f"its user needs the Owner role in {scope.path}",
        "instance": "it must be an administrator's, with the scope `admin_mode` if that is on",
    }
    return Misconfigured(f"the token may not manage {scope.kind} runners; {remedy[scope.kind]}")


class Registrations:
    def __init__(self, api: Api, jobs: Jobs, prefix: str) -> None:
        self._prefix = f"{prefix}-"
        self._next_list_at = -inf
        self._api = api
        self._jobs = jobs
        self._in_scope: dict[int, bool] = {}  # of the runners that a subgroup lists
        self._delivered: dict[str, int] = {}  # by runner: its job that is known to have a log

    async def create(self, name: str, pool: PoolView, repo: str = "") -> Registration:
        scope, options = await self.scope_of(repo), options_of(pool)
        body: dict[str, object] = {
            "runner_type": f"{scope.kind}_type",
            "description": name,
            "tag_list": tags_of(pool),
            "run_untagged": options.run_untagged,  # GitLab's default is true
            "access_level": "ref_protected" if options.protected else "not_protected",
            "locked": scope.kind == "project",  # one shared with another project cannot be deleted
            # The runner then ends the job itself, and says so, even where no guest can be told to.
            "maximum_timeout": ceil(min(max(pool.max_job_time, MIN_JOB_TIMEOUT), MAX_JOB_TIMEOUT)),
        }
        if scope.id:
            body[f"{scope.kind}_id"] = scope.id
        reply = await self._api.call("POST", "/user/runners", json=body, allow=(400, 403))
        if reply.status == 403:
            raise may_not_manage_runners(scope)
        if reply.status == 400:
            if "Maximum number of" not in reply.message:
                raise reply.error()
            raise NoCapacity(
                f"GitLab allows no more runners in {scope.path} ({reply.message}); delete unused "
                "ones, or set `max_runners` below the limit"
            )
        runner = reply.parse(wire.NewRunner)
        if scope.nested:
            self._in_scope[runner.id] = True
        return Registration(str(runner.id), {"token": runner.token})

    async def scope_of(self, repo: str) -> Scope:
        """Return the scope of the project `repo`, or the forge's own scope if that is empty."""
        if not repo:
            return await self._api.scope()
        project = await self._api.find(f"/projects/{segment(repo)}", wire.Project, (403, 404))
        # GitLab follows a project to its new path, which the pool may not serve.
        if project is None or project.path_with_namespace.lower() != repo.lower():
            raise NoSuchProject(f"there is no project {repo}, or the token may not see it")
        return Scope("project", project.id, repo)

    async def list_when_due(self, busy: Collection[str]) -> list[RunnerReport]:
        """List the scope's runners, or raise `Throttled` if a long list was read too recently."""
        if (wait := self._next_list_at - self._api.quota.clock()) > 0:
            raise Throttled(TOO_LONG, wait)
        return await self.list_all(busy)

    async def list_all(self, busy: Collection[str] = (), repo: str = "") -> list[RunnerReport]:
        """List the runners of the scope or of `repo`.

        `busy` names the runners that the job lists show at work, since older servers have no busy
        flag.
        """
        scope = await self.scope_of(repo)
        path = f"{scope.route}/runners" if scope.id else "/runners/all"
        first = await self._api.first_page(path, [("type", f"{scope.kind}_type")], allow=(403, 404))
        if first.status != 200:
            raise (
                may_not_manage_runners(scope) if first.status == 403 else self._api.missing_scope()
            )
        self._postpone_next_list(first)
        listed, _ = await self._api.all_pages(path, first, wire.Runner)
        runners = {runner.id: runner for runner in listed}
        if scope.nested:  # the list has its ancestors' runners too, which may be another forge's
            runners = {
                key: one for key, one in runners.items() if one.name.startswith(self._prefix)
            }
            for number in runners.keys() - self._in_scope.keys():
                details = await self._api.find(f"/runners/{number}", wire.Runner, (403, 404))
                self._in_scope[number] = bool(
                    details and scope.id in (g.id for g in details.groups)
                )
            runners, self._in_scope = (
                {number: one for number, one in runners.items() if self._in_scope.get(number)},
                {number: ours for number, ours in self._in_scope.items() if number in runners},
            )
        return [
            RunnerReport(
                one.name, Presence.BUSY if one.name in busy else _presence(one), str(one.id)
            )
            for one in runners.values()
        ]

    def _postpone_next_list(self, first: Reply) -> None:
        """Delay the next list by this one's length, up front, so that a failed list counts too."""
        if Page.of(first, wire.Runner).next:
            total = first.headers.get("X-Total-Pages", "")[:9]  # absent beyond 10,000 rows
            pages = min(int(total), MAX_PAGES) if total.isdecimal() else MAX_PAGES
            minutes = pages / (LIST_QUOTA * self._api.config.requests_per_minute)
            self._next_list_at = max(self._next_list_at, self._api.quota.clock()) + 60 * minutes

    async def read(
        self, runner: RunnerRef, job: JobReport | None
    ) -> tuple[Presence, JobReport | None]:
        """Return a runner's presence and its job, as `Forge.runner` does.

        It is never SPENT: a GitLab runner's token can always ask for another job, and its job
        survives its deletion.
        """
        presence, live = Presence.GONE, []
        for route, flags in list((await self._routes(runner)).items())[:1]:
            taken = await self._taken(route)
            if taken is None:
                break
            live = [one for one in taken if one.status in wire.LIVE]
            for one in (live or taken)[:1]:
                job = self._report(runner, one)
            if live:
                undelivered = await self._undelivered(runner, live[0])
                presence = Presence.UNDELIVERED if undelivered else Presence.BUSY
            else:
                presence = flags
        released = not live and presence is not Presence.BUSY
        return presence, await self._jobs.read(job, released) if job else None

    async def pause(self, runner: RunnerRef) -> None:
        for route in await self._routes(runner):
            await self._call("PUT", route, {"paused": True})

    async def delete(self, runner: RunnerRef) -> bool:
        """Delete the runner. Return True if it existed and had never had a job."""
        unused = []
        self._delivered.pop(runner.name, None)
        for route in await self._routes(runner):
            taken = await self._taken(route)
            if taken == []:  # shut out any job that would slip in before the delete, and look again
                await self._call("PUT", route, {"paused": True})
                taken = await self._taken(route)
            if taken is not None:
                await self._end_passed_over(runner, taken[1:])
                await self._call("DELETE", route)
                unused.append(not taken)
        return bool(unused) and all(unused)

    async def _undelivered(self, runner: RunnerRef, job: wire.RunnersJob) -> bool:
        """Return whether the job has had no log for so long that its runner cannot have received
        it.
        """
        if (job.duration or 0) < DELIVERED_WITHIN or self._delivered.get(runner.name) == job.id:
            return False
        if not await self._jobs.has_a_log(self._report(runner, job)):
            return True
        self._delivered[runner.name] = job.id
        return False

    async def _end_passed_over(self, runner: RunnerRef, earlier: list[wire.RunnersJob]) -> None:
        """Cancel a runner's earlier jobs that it never received.

        Such a runner asks again, and hostler follows only its last job, so the others would hang.
        """
        for job in (self._report(runner, one) for one in earlier if one.status in wire.LIVE):
            if not await self._jobs.has_a_log(job):
                await self._jobs.cancel(runner.name, job)

    def _report(self, runner: RunnerRef, job: wire.RunnersJob) -> JobReport:
        repo = job.project.path_with_namespace
        self._jobs.project_ids[repo] = job.project.id
        return JobReport(str(job.id), JobState.RUNNING, runner=runner.name, repo=repo)

    async def _routes(self, runner: RunnerRef) -> dict[str, Presence]:
        """Return the runner's API routes, each with its presence. Descriptions are not unique.

        A GitLab that is restored from a backup gives our ids to others, so the name must match too.
        """
        if runner.ref:
            route = f"/runners/{segment(runner.ref)}"
            reply = await self._api.call("GET", route, allow=(403, 404))
            if reply.status != 403:  # else it is another's, or the list says what the token lacks
                found = reply.parse(wire.Runner) if reply.status == 200 else None
                return {route: _presence(found)} if found and found.name == runner.name else {}
        try:
            listed = await self.list_all(repo=runner.repo)
        except NoSuchProject:
            if runner.ref:  # it exists, and may be in a project that is now hidden from us
                raise
            return {}
        named = (one for one in listed if one.name == runner.name)
        return {f"/runners/{segment(one.ref)}": one.presence for one in named}

    async def _taken(self, route: str) -> list[wire.RunnersJob] | None:
        """Return the runner's latest jobs, newest first, or None if it is not registered."""
        reply = await self._call("GET", f"{route}/jobs?order_by=id&sort=desc")
        return None if reply.status == 404 else Page.of(reply, wire.RunnersJob).items

    async def _call(
        self, method: str, path: str, body: object = None, allow: Collection[int] = (404,)
    ) -> Reply:
        reply = await self._api.call(method, path, json=body, allow=(403, *allow))
        if reply.status == 403:
            raise may_not_manage_runners(await self._api.scope())
        return reply


def _presence(runner: wire.Runner) -> Presence:
    if runner.job_execution_status == "active":
        return Presence.BUSY
    # "online" means only that it has called in the last two hours.
    return Presence.IDLE if runner.status in ("online", "paused") else Presence.OFFLINE
