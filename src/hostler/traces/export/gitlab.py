"""Past jobs from GitLab, which says for how long each was queued."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial

from pydantic import AwareDatetime

from hostler.forges.gitlab import wire
from hostler.forges.gitlab.api import Api, M, Page, Query
from hostler.forges.gitlab.config import GitLabConfig
from hostler.traces.export.result import NEVER_RAN, Harvest
from hostler.traces.trace_file import TraceJob

LOOK_AGAIN = 0.1


class _Job(wire.Job):
    created_at: AwareDatetime
    started_at: AwareDatetime | None = None
    finished_at: AwareDatetime | None = None
    queued_duration: float | None = None


async def export(config: GitLabConfig, harvest: Harvest) -> None:
    api = Api(config)
    try:
        for project in await _projects(api, harvest):
            await _read_project(api, harvest, project)
    finally:
        await api.close()


async def _projects(api: Api, harvest: Harvest) -> list[wire.Project]:
    scope = await harvest.patiently(api.scope)
    if scope.kind == "project":
        return [wire.Project(id=scope.id, path_with_namespace=scope.path)]
    path, query = "/projects", [("order_by", "id"), ("sort", "asc")]
    if scope.kind == "group":
        path = f"{scope.route}/projects"
        query += [("include_subgroups", "true"), ("with_shared", "false")]
    else:
        query += [("pagination", "keyset")]
    found = [p async for page in _pages(api, harvest, path, query, wire.Project) for p in page]
    return [project for project in found if project.builds_access_level != "disabled"]


async def _read_project(api: Api, harvest: Harvest, project: wire.Project) -> None:
    name, newest_first = project.path_with_namespace, [("order_by", "id"), ("sort", "desc")]
    path, query = f"/projects/{project.id}/jobs", [*newest_first, ("pagination", "keyset")]
    async for jobs in _pages(api, harvest, path, query, _Job, unless_denied=name):
        harvest.reading(name)
        for job in jobs:
            if job.started_at and job.finished_at:
                started = job.started_at.timestamp()
                queued, ended = started - (job.queued_duration or 0.0), job.finished_at.timestamp()
                labels, run = tuple(job.tag_list), str(job.pipeline.id)
                harvest.add(job.id, TraceJob(queued, ended - started, labels, run, name, job.name))
            elif job.created_at.timestamp() >= harvest.since:
                harvest.left_out[NEVER_RAN] += 1
        if harvest.all_older(job.created_at.timestamp() for job in jobs):
            return


async def _pages(
    api: Api, harvest: Harvest, path: str, first: Query, model: type[M], unless_denied: str = ""
) -> AsyncIterator[list[M]]:
    query: Query | None = [*first, ("per_page", 100)]
    while query is not None:
        while api.budget.level < 1:
            await asyncio.sleep(LOOK_AGAIN)
        allow = (403, 404) if unless_denied else ()
        reply = await harvest.patiently(partial(api.call, "GET", path, query, allow=allow))
        if reply.status in allow:
            harvest.note(f"the token may not read the jobs of {unless_denied}")
            return
        page = Page.of(reply, model)
        yield page.items
        query = page.next
