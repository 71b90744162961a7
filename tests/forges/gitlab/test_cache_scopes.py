import pytest

from hostler.adapters import CacheScope
from tests.forges.gitlab.support import working

MAIN, REQUEST = "refs/heads/main", "refs/merge-requests/7/head"
OWN_RUN, CHILD = "runs/900", "parent_pipeline"


async def scope_of(gitlab, adapter, **job):
    gitlab.project("acme/app").merge_requests[7] = ("feature", "stable")
    _, _, report = await working(gitlab, adapter, pipeline=900, **job)
    return await adapter.cache_scope(report)


@pytest.mark.parametrize(
    ("job", "ref", "base"),
    [
        ({}, MAIN, ""),
        ({"source": "schedule", "ref": "feature"}, "refs/heads/feature", ""),
        ({"is_tag": True}, "refs/tags/main", ""),
        ({"ref": REQUEST}, REQUEST, "refs/heads/stable"),
        ({"ref": REQUEST, "source": CHILD}, REQUEST, "refs/heads/stable"),
        ({"ref": REQUEST, "source": "push"}, OWN_RUN, ""),
        ({"source": "merge_request_event"}, OWN_RUN, ""),
        ({"source": "external_pull_request_event"}, OWN_RUN, ""),
        ({"source": "pipeline"}, OWN_RUN, ""),
        ({"source": "yet_to_be_invented"}, OWN_RUN, ""),
    ],
)
async def test_only_the_projects_own_pipelines_write_a_branch(gitlab, forge, job, ref, base):
    number = str(gitlab.project("acme/app").id)
    assert await scope_of(gitlab, forge(), **job) == CacheScope(number, "acme/app", ref, MAIN, base)


@pytest.mark.parametrize(
    ("parents", "ref"),
    [(["push", "web"], MAIN), (["push", "external_pull_request_event"], OWN_RUN), ([], OWN_RUN)],
)
async def test_a_child_pipeline_writes_its_branch_if_every_possible_parent_may(
    gitlab, forge, parents, ref
):
    gitlab.add_job("acme/app", ref="other", source="pipeline", status="success")
    for source in parents:
        gitlab.add_job("acme/app", source=source, status="success")
    assert (await scope_of(gitlab, forge(), source=CHILD)).ref == ref


async def test_a_deleted_job_has_no_scope(gitlab, forge):
    adapter = forge()
    _, job, report = await working(gitlab, adapter)
    del gitlab.jobs[job.id]
    assert await adapter.cache_scope(report) is None
