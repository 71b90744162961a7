"""Read past jobs from GitLab, which says how long each was queued."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial

from pydantic import AwareDatetime

from hostler.forges.gitlab import wire
from hostler.forges.gitlab.api import Api, M, Page, Query
from hostler.forges.history import NEVER_RAN, JobHistory, PastJob

LOOK_AGAIN = 0.1


class _Job(wire.Job):
    created_at: AwareDatetime
    queued_duration: float | None = None


async def read_history(api: Api, history: JobHistory) -> None:
    for project in await _projects(api, history):
        await _read_project(api, history, project)


async def _projects(api: Api, history: JobHistory) -> list[wire.Project]:
    scope = await history.with_retries(api.scope)
    if scope.kind == "project":
        return [wire.Project(id=scope.id, path_with_namespace=scope.path)]
    path, query = "/projects", [("order_by", "id"), ("sort", "asc")]
    if scope.kind == "group":
        path = f"{scope.route}/projects"
        query += [("include_subgroups", "true"), ("with_shared", "false")]
    else:
        query += [("pagination", "keyset")]
    found = [p async for page in _pages(api, history, path, query, wire.Project) for p in page]
    return [project for project in found if project.builds_access_level != "disabled"]


async def _read_project(api: Api, history: JobHistory, project: wire.Project) -> None:
    name, newest_first = project.path_with_namespace, [("order_by", "id"), ("sort", "desc")]
    path, query = f"/projects/{project.id}/jobs", [*newest_first, ("pagination", "keyset")]
    async for jobs in _pages(api, history, path, query, _Job, unless_denied=name):
        history.reading(name)
        for job in jobs:
            if job.started_at and job.finished_at:
                started = job.started_at.timestamp()
                queued, ended = started - (job.queued_duration or 0.0), job.finished_at.timestamp()
                labels, run = tuple(job.tag_list), str(job.pipeline.id)
                history.add(job.id, PastJob(queued, ended - started, labels, run, name, job.name))
            elif job.created_at.timestamp() >= history.since:
                history.left_out[NEVER_RAN] += 1
        if history.all_older(job.created_at.timestamp() for job in jobs):
            return


async def _pages(
    api: Api, history: JobHistory, path: str, first: Query, model: type[M], unless_denied: str = ""
) -> AsyncIterator[list[M]]:
    query: Query | None = [*first, ("per_page", 100)]
    while query is not None:
        while api.quota.level < 1:
            await asyncio.sleep(LOOK_AGAIN)
        allow = (403, 404) if unless_denied else ()
        reply = await history.with_retries(partial(api.call, "GET", path, query, allow=allow))
        if reply.status in allow:
            history.note(f"the token may not read the jobs of {unless_denied}")
            return
        page = Page.of(reply, model)
        yield page.items
        query = page.next
