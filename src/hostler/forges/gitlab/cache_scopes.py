"""Tell which cache entries a GitLab job may use, from its ref and what started its pipeline."""

from hostler.adapters import CacheScope
from hostler.forges.gitlab import wire
from hostler.forges.gitlab.api import Api, Page

# Only a member of the project, or one of its own tokens, can start these. Not so a multi-project
# pipeline, whose variables come from another project's, which may be a merge request's.
_OF_THE_PROJECT = frozenset({"api", "chat", "push", "schedule", "trigger", "web"})
_CHILD = "parent_pipeline"


async def cache_scope(api: Api, project_route: str, job: wire.Job) -> CacheScope:
    project = (await api.call("GET", project_route)).parse(wire.Project)
    ref, base = f"runs/{job.pipeline.id}", ""
    if match := wire.MERGE_REQUEST_REF.fullmatch(job.ref or ""):
        if job.pipeline.source in ("merge_request_event", _CHILD):
            path = f"{project_route}/merge_requests/{match[1]}"
            request = await api.find(path, wire.MergeRequest, absent=(403, 404))
            ref, base = match[0], f"refs/heads/{request.target_branch}" if request else ""
    elif job.ref and job.tag is not None and await _is_the_projects_own(api, project_route, job):
        ref = f"refs/{'tags' if job.tag else 'heads'}/{job.ref}"
    default = f"refs/heads/{project.default_branch}" if project.default_branch else ""
    return CacheScope(str(project.id), project.path_with_namespace, ref, default, base)


async def _is_the_projects_own(api: Api, project_route: str, job: wire.Job) -> bool:
    """Return whether the project itself started the job's pipeline, or that pipeline's parent.

    GitLab's REST API does not name a child's parent. But the two have the same ref and commit, so
    every pipeline that could be the parent must qualify.
    """
    if job.pipeline.source != _CHILD:
        return job.pipeline.source in _OF_THE_PROJECT
    query = [("ref", job.ref or ""), ("sha", job.pipeline.sha)]
    page = Page.of(await api.first_page(f"{project_route}/pipelines", query), wire.Pipeline)
    sources = {pipeline.source for pipeline in page.items} - {_CHILD}
    return bool(sources) and sources <= _OF_THE_PROJECT and page.next is None
