"""Shapes, and the workflow and origin of a job, on Gitea and Forgejo."""

from dataclasses import replace

import pytest

from hostler.adapters import PoolView
from hostler.core.reports import JobState, Origin, RunnerRef
from hostler.errors import CannotRerun, Misconfigured
from hostler.forges.act.runner_setup import NO_CREDENTIALS
from hostler.testing.forge_conformance import POOL, SHAPE
from tests.forges.odd_labels import THOUSAND, are_all_there_and_small

both = pytest.mark.parametrize("kind", ["gitea", "forgejo"])
SHAPED = replace(POOL, shape_keys=("cpu", "ram"))
NEWEST = {"gitea": "1.27.0", "forgejo": "17.0.0"}


@pytest.fixture
def serving(fake, scene_of):
    async def start(kind, pool=SHAPED, version=None, **changes):
        server, scene = await fake(kind, version or NEWEST[kind])
        scene.harness.pool = pool
        return server, scene_of(scene.harness, **changes)

    return start


def script(forge, *labels, image=""):
    runner = RunnerRef("r", "small", "1", NO_CREDENTIALS, labels=frozenset(labels))
    return forge.launch(replace(runner, shape_image=image)).script


@both
async def test_a_shape_runs_where_its_base_label_does(serving, kind):
    pool = PoolView("small", ("os/linux:docker://node:24", "bare", "unasked"), docker="host")
    _, scene = await serving(kind, pool)
    launch = script(scene.forge, "os/linux/cpu=8", "bare", image="ami-1")
    assert "os/linux/cpu=8:docker://node:24" in launch and "bare:host" in launch
    assert not any(word in launch for word in ("os/linux:", "unasked", "ami-1"))


@both
async def test_a_shapes_image_replaces_the_one_that_jobs_run_in(serving, kind):
    _, scene = await serving(kind, replace(SHAPED, docker="runner", image="usual:1"))
    assert "linux/cpu=8:docker://usual:1" in script(scene.forge, "linux/cpu=8")
    launch = script(scene.forge, "linux/image=new", "x64", image="new:2")
    assert "linux/image=new:docker://new:2" in launch and "x64:docker://new:2" in launch
    assert "usual:1" not in launch


@both
@pytest.mark.parametrize("label", ["linux/cpu=8:host", "linux/cpu=8,x64", "windows/cpu=8"])
async def test_no_runner_gets_a_label_that_would_mean_something_else(serving, kind, label):
    server, scene = await serving(kind)
    with pytest.raises(Misconfigured, match="cannot have the label"):
        await scene.registered(labels=frozenset({label}))
    assert not server.runners


@both
async def test_removing_a_shapes_runner_fails_the_job_that_it_holds(serving, kind):
    server, scene = await serving(kind)
    (job,) = await scene.queued([SHAPE])
    runner = await scene.registered(labels=job.labels)
    assert await scene.harness.take(runner)
    assert await scene.forge.deregister(runner) is False
    assert server.jobs[0].status == "failure"


@both
async def test_a_thousand_odd_labels_are_read_with_a_few_lookups(serving, kind):
    server, scene = await serving(kind)
    server.faults.page_size = 1000
    for labels in (*THOUSAND, ["linux"]):
        server.queue(labels)
    demand = await scene.forge.demand()
    assert demand.queued_complete and are_all_there_and_small(demand.jobs)
    assert server.calls.total() < 25


@both
@pytest.mark.parametrize(
    ("event", "origin"),
    [
        ("schedule", Origin.REPOSITORY),
        ("pull_request_target", Origin.PULL_REQUEST),
        ("issue_comment", Origin.PULL_REQUEST),
        ("workflow_run", Origin.PULL_REQUEST),
        ("invented_next_year", Origin.UNKNOWN),
    ],
)
async def test_a_queued_job_has_its_workflow_and_its_events_origin(serving, kind, event, origin):
    server, scene = await serving(kind)
    server.queue([SHAPE], event=event)
    (job,) = await scene.jobs(JobState.QUEUED)
    assert (job.workflow, job.origin) == ("ci.yml", origin)
    assert job.scheduled == (event == "schedule")


@both
async def test_a_lookup_that_failed_is_repeated_and_one_that_worked_is_not(
    serving, kind, monkeypatch
):
    monkeypatch.setattr("hostler.forges.act.lookups.RETRY_AFTER", 0)
    server, scene = await serving(kind)
    server.faults.failing = {"run", "runs"}
    assert [job.workflow for job in await scene.queued()] == [""]
    server.faults.failing = set()
    assert [job.workflow for job in await scene.jobs(JobState.QUEUED)] == ["ci.yml"]
    server.calls.clear()
    await scene.forge.demand()
    assert not server.calls.keys() & {"run", "runs"}


async def test_gitea_reads_a_run_beyond_its_list_only_for_a_job_of_ours(serving):
    server, scene = await serving("gitea")
    for labels in (["windows"], [SHAPE], *[["windows"]] * 50):
        server.queue(labels)
    assert [job.workflow for job in await scene.jobs(JobState.QUEUED)][:2] == ["", "ci.yml"]


async def test_giteas_webhook_leaves_a_new_runs_job_to_the_poll_if_its_pool_has_shapes(serving):
    server, scene = await serving("gitea")
    server.queue()
    server.queue(["windows"])
    ours, other = server.deliveries
    assert scene.forge.webhook(*ours) == () and len(scene.forge.webhook(*other)) == 1
    polled, _ = await scene.jobs(JobState.QUEUED)
    assert scene.forge.webhook(*ours) == [polled] and polled.workflow


async def test_gitea_learns_of_a_job_that_began_and_ended_between_two_polls(serving):
    server, scene = await serving("gitea", POOL)
    server.queue(event="pull_request")
    runner = await scene.registered()
    await scene.harness.take(runner)
    await scene.harness.finish(runner)
    assert [scene.forge.webhook(*sent)[0].workflow for sent in server.deliveries] == [""] * 3
    (job,) = (await scene.forge.demand()).jobs
    assert (job.conclusion, job.workflow, job.origin) == ("success", "ci.yml", Origin.PULL_REQUEST)
    assert not (await scene.forge.demand()).jobs


async def test_a_forgejo_that_names_no_run_tells_the_origin_of_a_started_job(serving):
    server, scene = await serving("forgejo", version="15.0.1")
    server.queue(event="pull_request")
    assert await scene.harness.take(await scene.registered())
    for _ in range(2):
        (job,) = await scene.jobs(JobState.RUNNING)
    assert (job.workflow, job.origin, server.calls["tasks"]) == ("", Origin.PULL_REQUEST, 1)


async def test_forgejo_says_that_it_cannot_rerun(serving):
    _, scene = await serving("forgejo")
    _, job = await scene.working()
    with pytest.raises(CannotRerun, match="no API"):
        await scene.forge.rerun([job])


@pytest.mark.parametrize(
    ("version", "pool", "event", "conclusion"),
    [
        ("15.0.1", SHAPED, "push", "failure"),
        ("17.0.0", SHAPED, "push", "failure"),
        ("17.0.0", SHAPED, "pull_request", ""),
        ("17.0.0", POOL, "push", ""),
    ],
)
async def test_forgejo_says_how_a_job_ended_where_later_runs_may_grow(
    serving, version, pool, event, conclusion
):
    server, scene = await serving("forgejo", pool, version)
    (queued,) = server.queue(event=event)
    runner = await scene.registered()
    assert await scene.harness.take(runner)
    for _ in range(2):
        (job,) = await scene.jobs(JobState.RUNNING)
    for task, later in enumerate(server.queue(count=60), queued.task + 1):
        later.task, later.status = task, "success"
    await scene.forge.fail_job(runner, job)
    job = replace(job, runner=runner.name)
    _, ended = await scene.forge.runner(runner, job)
    assert (ended.state, ended.conclusion) == (JobState.DONE, conclusion)
    server.faults.failing = {"tasks"}
    _, ended = await scene.forge.runner(runner, job)
    assert (ended.state, ended.conclusion) == (JobState.DONE, "")
