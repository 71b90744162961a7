"""What the adapter relies on, held against the real server."""

import asyncio
import json

import pytest
from aiohttp import web

from hostler.core.job_messages import LOST
from hostler.core.reports import JobState, Origin, Presence
from hostler.errors import Misconfigured
from hostler.forges.forgejo import Forgejo
from tests.forges.act import SECRET, RealGiteaHarness
from tests.support import until

pytestmark = pytest.mark.slow


@pytest.fixture
def harness(gitea, tmp_path):
    return RealGiteaHarness(gitea, gitea.new_repo(), tmp_path)


@pytest.mark.parametrize(
    ("scope", "permission"),
    [("instance", "admin"), ("org", "organization"), ("user", "user"), ("repo", "repository")],
)
async def test_each_scope_works_with_its_one_permission(
    gitea, harness, scene_of, scope, permission
):
    user = "root"
    if scope in ("user", "repo"):
        user = gitea.new_user()
        harness.repo = gitea.new_repo(user)
    scope = {"org": harness.settings["scope"], "repo": f"repo:{harness.repo}"}.get(scope, scope)
    reader = scene_of(harness, scope=scope, token=gitea.new_token(f"read:{permission}", user=user))
    with pytest.raises(Misconfigured, match=f"needs .* with write:{permission}"):
        await reader.forge.check()
    scene = scene_of(harness, scope=scope, token=gitea.new_token(f"write:{permission}", user=user))
    await scene.forge.check()

    async def our_job():
        return [job for job in await scene.jobs(JobState.QUEUED) if job.repo == harness.repo]

    # The instance also has other tests' jobs, so this one has a label of its own.
    label = harness.repo.replace("/", "-")
    await harness.queue([label])
    (job,) = await until(our_job)
    assert (job.workflow, job.name) == ("ci.yml", "build")
    runner = await scene.registered()
    assert await harness.take(runner, report=False, labels=[label])
    presence, held = await scene.forge.runner(runner, job)
    # It has sent no line of its job, which only a token for the repository can learn.
    expected = Presence.UNDELIVERED if permission == "repository" else Presence.BUSY
    assert (presence, held.id, held.runner) == (expected, job.id, runner.name)
    await harness.finish(runner)
    assert (await scene.forge.runner(runner, job))[0] is Presence.SPENT


async def test_of_two_jobs_with_one_name_only_the_lost_one_fails(gitea, harness, scene_of):
    scene = scene_of(harness)
    twin = {"name": "twin", "runs-on": "linux", "steps": [{"run": "true"}]}
    gitea.push(harness.repo, json.dumps({"on": "push", "jobs": {"a": twin, "b": twin}}))
    dead, alive = await scene.registered(), await scene.registered()
    for runner in (dead, alive):
        await until(lambda runner=runner: harness.take(runner))
    _, job = await scene.forge.runner(dead)
    assert await scene.forge.fail_job(dead, job)
    assert (await scene.forge.job(job)).conclusion == "failure"
    assert LOST in gitea.log(harness.repo, job.id)
    assert [other.runner for other in await scene.jobs(JobState.RUNNING)] == [alive.name]


@pytest.mark.parametrize(("more", "fails"), [((), False), (("read:repository",), True)])
async def test_a_lost_job_fails_only_if_the_token_reads_repositories(
    gitea, harness, scene_of, more, fails
):
    scene = scene_of(harness, token=gitea.new_token("write:organization", *more))
    runner, job = await scene.working()
    assert await scene.forge.fail_job(runner, job)
    assert bool(gitea.jobs(f"repo:{harness.repo}", "failure")) is fails


async def test_a_runner_is_spent_once_a_newer_push_cancels_its_job(harness, scene_of):
    scene = scene_of(harness)
    runner, job = await scene.working()
    narrowed = scene_of(harness, scope=f"repo:{harness.repo}").forge
    assert (await narrowed.runner(runner))[0] is Presence.GONE
    await harness.cancel(job)
    await scene.ended(job)
    presence, ended = await scene.forge.runner(runner, job)
    assert (presence, ended.conclusion) == (Presence.SPENT, "cancelled")


async def test_pages_give_the_same_jobs_as_one_answer(harness, scene_of):
    scene = scene_of(harness)
    jobs = await scene.queued(count=53)
    paged = await scene.forge._list_jobs("queued", at_once=False)
    assert paged.complete
    assert sorted(str(job.id) for job in paged.items) == sorted(job.id for job in jobs)


async def test_a_form_encoded_webhook_verifies(gitea, harness, scene_of, serve):
    scene, reports = scene_of(harness), []

    async def keep(request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        reports.extend(scene.forge.webhook(headers, await request.read()))
        return web.Response()

    gitea.add_webhook(f"repo:{harness.repo}", await serve(keep), SECRET, "form")
    await harness.queue(["linux"])
    await until(lambda: reports)
    assert reports[0].labels == {"linux"}


async def test_given_as_forgejo_it_is_named_as_gitea(harness, scene_of):
    harness.adapter = Forgejo
    forge = scene_of(harness).forge
    for call in (forge.check, forge.demand, forge.runners):
        with pytest.raises(Misconfigured, match=r'is Gitea 1\.\d+.*set kind = "gitea"'):
            await call()


async def test_steps_run_with_the_jobs_env_and_a_failure_is_reported(
    gitea, harness, scene_of, tmp_path
):
    scene = scene_of(harness, runner_config={"runner": {"fetch_interval": "100ms"}})
    gitea.push_jobs(harness.repo, 2, run='echo "leg $N of $GITHUB_REPOSITORY"; exit 3')
    async with scene.started(await scene.registered(), tmp_path) as (process, _):
        assert await asyncio.to_thread(process.wait, 90) == 0
    (job,) = gitea.jobs(f"repo:{harness.repo}", "failure")
    assert f"leg 0 of {harness.repo}" in gitea.log(harness.repo, job["id"])


@pytest.mark.parametrize("renamed", ["repository", "organisation"])
async def test_a_renamed_scope_is_served_with_a_warning(gitea, harness, scene_of, caplog, renamed):
    owner = harness.repo.partition("/")[0]
    if renamed == "repository":
        old, new = f"repo:{harness.repo}", f"repo:{owner}/new"
        gitea.api("PATCH", f"/repos/{harness.repo}", {"name": "new"})
        harness.repo = f"{owner}/new"
    else:
        old, new = f"org:{owner}", f"org:{owner}-new"
        gitea.api("POST", f"/orgs/{owner}/rename", {"new_name": f"{owner}-new"})
        harness.repo = f"{owner}-new/app"
    scene = scene_of(harness, scope=old)
    await scene.forge.check()
    await scene.working()
    assert await scene.forge.deregister(await scene.registered()) is True
    (warning,) = caplog.messages
    assert f'scope = "{new}"' in warning


async def test_a_job_that_calls_a_workflow_goes_to_any_runner_with_a_warning(
    gitea, harness, scene_of, caplog
):
    scene, deploy = scene_of(harness), {"runs-on": "deploy", "steps": [{"run": "true"}]}
    gitea.push(harness.repo, json.dumps({"on": "workflow_call", "jobs": {"d": deploy}}), "d.yml")
    call = {"uses": "./.gitea/workflows/d.yml"}
    gitea.push(harness.repo, json.dumps({"on": "push", "jobs": {"call": call}}))
    (job,) = await until(lambda: scene.jobs(JobState.QUEUED))
    assert job.labels == set() and await harness.take(await scene.registered())
    (warning,) = caplog.messages
    assert f"call of {harness.repo}" in warning and "reusable workflow" in warning
    gitea.push(harness.repo, json.dumps({"on": "push", "jobs": {"call": call | {"runs-on": "a"}}}))
    (job,) = await until(lambda: scene.jobs(JobState.QUEUED))
    assert job.labels == {"a"} and not await harness.take(await scene.registered())


async def test_a_pull_requests_job_is_told_from_that_of_a_push(gitea, harness, scene_of):
    scene = scene_of(harness, token=gitea.new_token("write:organization"))
    job = {"runs-on": "linux", "steps": [{"run": "true"}]}
    gitea.push(harness.repo, json.dumps({"on": ["push", "pull_request"], "jobs": {"a": job}}))
    change = {"content": "eA==", "new_branch": "topic"}
    gitea.api("POST", f"/repos/{harness.repo}/contents/file", change)
    request = {"base": "main", "head": "topic", "title": "A change"}
    gitea.api("POST", f"/repos/{harness.repo}/pulls", request)

    async def origins():
        found = {(job.workflow, job.origin) for job in await scene.jobs(JobState.QUEUED)}
        return found == {("ci.yml", Origin.REPOSITORY), ("ci.yml", Origin.PULL_REQUEST)}

    await until(origins)
