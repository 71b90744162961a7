"""Running again a job that failed by itself, on the fakes and on the real servers."""

import asyncio

import pytest

from hostler.core.reports import JobState, Origin
from hostler.errors import CannotRerun, Misconfigured, OutcomeUnknown
from tests.forges.act import RealGiteaHarness
from tests.real import programs
from tests.services.gitea import running_gitea
from tests.support import until

FAILURE = "RESULT_FAILURE"


@pytest.fixture(scope="module")
def gitea_1_27():
    with running_gitea(binary=programs.gitea("1.27")) as server:
        yield server


@pytest.fixture(params=["1.26.4", "1.27.0", pytest.param("real", marks=pytest.mark.slow)])
def version(request):
    """A fake's version, or the real server."""
    return request.getfixturevalue("gitea_1_27") if request.param == "real" else request.param


@pytest.fixture
async def scene(version, fake, scene_of, tmp_path):
    if isinstance(version, str):
        return (await fake("gitea", version))[1]
    repo = await asyncio.to_thread(version.new_repo)
    return scene_of(RealGiteaHarness(version, repo, tmp_path))


async def start(scene, count):
    """Give queued jobs to runners. Returns each runner, with the report of its running job."""
    runners = [await scene.registered() for _ in range(count)]
    for runner in runners:
        await until(lambda runner=runner: scene.harness.take(runner))
    jobs = {job.runner: job for job in await scene.jobs(JobState.RUNNING)}
    return [(runner, jobs[runner.name]) for runner in runners]


async def waiting(scene):
    return sorted(job.name for job in await scene.jobs(JobState.QUEUED))


async def test_a_job_runs_again_alone_and_once_after_its_run_has_ended(scene, scene_of):
    await scene.queued(count=2)
    (killed, job), (broken, _) = await start(scene, 2)
    assert await scene.forge.rerun([job]) is False
    await scene.harness.finish(killed, FAILURE)
    assert await scene.forge.rerun([job]) is False
    await scene.harness.finish(broken, FAILURE)
    restarted = scene_of(scene.harness).forge
    for forge in (scene.forge, restarted):
        assert await forge.rerun([job]) is True
    assert await waiting(scene) == [job.name]
    ((runner, again),) = await start(scene, 1)
    assert (again.workflow, again.name, again.origin) == ("ci.yml", job.name, Origin.REPOSITORY)
    assert await restarted.rerun([job]) is True
    await scene.harness.finish(runner, FAILURE)
    assert await scene.forge.rerun([job]) is True
    assert await waiting(scene) == []
    assert await scene.forge.rerun([again]) is True
    assert await waiting(scene) == [job.name]


async def test_several_jobs_run_again_together_and_one_that_passed_does_not(scene):
    await scene.queued(count=3)
    held = await start(scene, 3)
    for (runner, _), result in zip(held, (FAILURE, FAILURE, "RESULT_SUCCESS"), strict=True):
        await scene.harness.finish(runner, result)
    jobs = [job for _, job in held]
    assert await scene.forge.rerun(jobs[2:]) is True
    assert await waiting(scene) == []
    assert await scene.forge.rerun(jobs) is True
    assert await waiting(scene) == sorted(job.name for job in jobs[:2])


async def test_a_job_still_runs_again_after_another_of_its_run_has(scene):
    await scene.queued(count=2)
    (one, first), (other, second) = await start(scene, 2)
    for runner in (one, other):
        await scene.harness.finish(runner, FAILURE)
    assert await scene.forge.rerun([first]) is True
    assert await scene.forge.rerun([second]) is False
    await scene.harness.finish((await start(scene, 1))[0][0])
    assert await scene.forge.rerun([second]) is True
    assert await waiting(scene) == [second.name]


@pytest.mark.parametrize("version", ["1.26.4", "1.27.0"])
async def test_a_rerun_whose_answer_was_lost_is_not_sent_again(scene):
    runner, job = await scene.working()
    await scene.harness.finish(runner, FAILURE)
    scene.harness.server.faults.lost_replies["rerun"] = 1
    with pytest.raises(OutcomeUnknown):
        await scene.forge.rerun([job])
    assert await scene.forge.rerun([job]) is True
    assert scene.harness.server.calls["rerun"] == 1


@pytest.mark.parametrize("version", ["1.27.0"])
async def test_a_refusal_is_not_taken_for_a_rerun(scene, scene_of):
    server, (runner, job) = scene.harness.server, await scene.working()
    await scene.harness.finish(runner, FAILURE)
    for more in ((), ("read:repository",)):
        narrow = scene_of(scene.harness, token=server.new_token("write:organization", *more))
        with pytest.raises(Misconfigured, match="needs write:repository"):
            await narrow.forge.rerun([job])
    server.disabled_workflows.add("ci.yml")
    with pytest.raises(CannotRerun, match=r"ci\.yml is disabled"):
        await scene.forge.rerun([job])


@pytest.mark.slow
async def test_gitea_1_25_says_that_it_cannot(gitea, scene_of, tmp_path):
    if not gitea.api("GET", "/version")["version"].startswith("1.25."):
        pytest.skip("the Gitea on the PATH is not 1.25")
    scene = scene_of(RealGiteaHarness(gitea, gitea.new_repo(), tmp_path))
    runner, job = await scene.working()
    await scene.harness.finish(runner, FAILURE)
    with pytest.raises(CannotRerun, match=r"before 1\.26"):
        await scene.forge.rerun([job])
