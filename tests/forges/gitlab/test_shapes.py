"""Shapes, and the origin of a job, on GitLab."""

import itertools
from dataclasses import replace

import pytest

from hostler.core.reports import Origin, RunnerRef
from hostler.errors import CannotRerun
from tests.forges.gitlab.support import by_id, pool, registered, working
from tests.forges.odd_labels import THOUSAND, are_all_there_and_small

SHAPE = "linux/cpu=8"


def shaped(*labels, **options):
    return replace(pool(*labels, **options), shape_keys=("cpu", "image"))


@pytest.mark.parametrize("protected", [False, True])
@pytest.mark.parametrize("tags", [(SHAPE,), (SHAPE, "(odd)"), ("linux",), ()])
async def test_a_runner_with_a_jobs_labels_gets_just_the_jobs_that_they_fit(
    gitlab, forge, tags, protected
):
    asked = gitlab.add_job("acme/app", tags)
    for wanted, ref in itertools.product([(), ("linux",), (SHAPE,), ("x64",)], ["main", "topic"]):
        gitlab.add_job("acme/app", wanted, ref=ref)
    adapter = forge(pools=[shaped("linux", "x64", "(odd)", protected=protected, run_untagged=True)])
    jobs = by_id(await adapter.demand())
    labels = jobs[asked.id].labels
    runner = gitlab.runners[int((await registered(adapter, labels=labels)).ref)]
    given = {job.id for job in iter(lambda: gitlab.assign(runner), None)}
    assert runner.tags == set(tags)
    assert asked.id in given and given == {n for n, job in jobs.items() if job.labels <= labels}


async def test_a_rule_is_no_tag(gitlab, forge):
    adapter = forge(pools=[shaped("linux"), shaped("linux", name="safe", protected=True)])
    gitlab.add_job("acme/app", [SHAPE], ref="topic")
    (job,) = (await adapter.demand()).jobs
    assert job.labels == {SHAPE, "(unprotected)"}
    assert gitlab.runners[int((await registered(adapter, labels=job.labels)).ref)].tags == {SHAPE}


@pytest.mark.parametrize(("docker", "image"), [("runner", "of-shape"), ("private", "of-pool")])
def test_a_shapes_image_is_the_jobs_unless_it_is_only_the_machines(forge, docker, image):
    view = replace(shaped("linux", executor="docker", image="of-pool"), docker=docker)
    runner = RunnerRef("r", "small", labels=frozenset({"linux/image=a"}), shape_image="of-shape")
    script = forge(pools=[view]).launch(runner).script
    assert [name for name in ("of-shape", "of-pool") if name in script] == [image]


async def test_a_thousand_odd_tags_are_read_with_one_look_at_their_ref(gitlab, forge):
    for tags in (*THOUSAND, ["linux"]):
        gitlab.add_job("acme/app", tags)
    demand = await forge(pools=[shaped("linux", protected=True)]).demand()
    assert demand.queued_complete and are_all_there_and_small(demand.jobs)
    assert sum("/repository/" in request for request in gitlab.requests) == 1


@pytest.mark.parametrize(
    ("source", "ref", "origin"),
    [
        ("schedule", "main", Origin.REPOSITORY),
        ("parent_pipeline", "main", Origin.REPOSITORY),
        ("parent_pipeline", "refs/merge-requests/1/head", Origin.PULL_REQUEST),
        ("external_pull_request_event", "topic", Origin.PULL_REQUEST),
        ("pipeline", "main", Origin.UNKNOWN),
    ],
)
async def test_a_job_has_the_origin_of_its_pipeline(gitlab, forge, source, ref, origin):
    gitlab.project("acme/app").merge_requests[1] = ("topic", "main")
    gitlab.add_job("acme/app", ["linux"], ref=ref).source = source
    assert [job.origin for job in (await forge().demand()).jobs] == [origin]


async def test_a_job_that_failed_by_itself_is_retried_without_other_failures(gitlab, forge):
    _, job, report = await working(gitlab, forge(), pipeline=5)
    other = gitlab.add_job("acme/app", pipeline=5, status="failed")
    gitlab.add_job("acme/app", pipeline=5)
    gitlab.move(job, "failed")
    assert await forge().rerun([report]) is True
    assert (job.retried, other.retried) == (True, False)


async def test_a_job_that_is_not_retryable_is_not_taken_for_retried(gitlab, forge):
    _, job, report = await working(gitlab, forge())
    gitlab.move(job, "failed")
    job.retried = True  # which the fake refuses as GitLab does an archived job
    with pytest.raises(CannotRerun, match="not retryable"):
        await forge().rerun([report])
