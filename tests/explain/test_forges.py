"""The address that a person copies from each forge leads to the job."""

import asyncio

import pytest

from hostler.testing.fakes.forgejo import FakeForgejo
from hostler.testing.fakes.github import FakeGitHub
from hostler.testing.fakes.gitlab import FakeGitLab
from tests.support import until

pytestmark = pytest.mark.slow


def serve(scene, kind, forge, scope, **keys):
    scene.forge |= {"kind": kind, "url": forge.url, "token": forge.token, "scope": scope, **keys}
    scene.pool["max_machines"] = 0
    return scene.running()


async def named(scene, count):
    def real():
        return [job for job in scene.state.jobs.values() if not job.anonymous]

    await until(lambda: len(real()) == count, "the jobs to be seen")


async def test_on_the_real_gitea_a_page_numbers_runs_and_jobs_in_its_own_way(scene, gitea):
    other, repo = [await asyncio.to_thread(gitea.new_repo) for _ in range(2)]
    await asyncio.to_thread(gitea.push_jobs, other, 2, ["nobody"])
    await asyncio.to_thread(gitea.push_jobs, repo, 3)
    async with serve(scene, "gitea", gitea, f"repo:{repo}"):
        await named(scene, 3)
        for job in await asyncio.to_thread(gitea.jobs, f"repo:{repo}"):
            answer = await scene.why(job["html_url"])
            assert (answer["id"], answer["cause"]) == (f"main/{job['id']}", "pool_cap")
        run = await scene.why(f"{gitea.url}/{repo}/actions/runs/1")
        assert "1st in line" in run["summary"] and len(run["others"]) == 2
        assert (await scene.why(f"{gitea.url}/{other}/actions/runs/1/jobs/0"))["cause"] == "unseen"


@pytest.mark.parametrize("mode", ["webhook", "scale_set"])
async def test_on_github(scene, mode):
    async with FakeGitHub() as github, serve(scene, "github", github, "org:acme", mode=mode):
        if mode == "scale_set":
            scene.pool["max_machines"], scene.provider["boot_delay"] = 1, "10m"
            await scene.reload()
        job = github.world.queue(["linux"])
        await named(scene, 1)
        answer = await scene.why(github.shapes.job(job)["html_url"])
        assert answer["cause"] == ("pool_cap" if mode == "webhook" else "booting"), answer


async def test_a_job_that_github_never_showed_may_be_shut_out_by_its_runner_group(scene):
    async with scene.running():
        assert "runner group" not in (await scene.why("4711"))["advice"]
    async with FakeGitHub() as github, serve(scene, "github", github, "org:acme"):
        assert "refuses public" in (await scene.why("4711"))["advice"]


async def test_on_gitlab(scene):
    async with FakeGitLab() as gitlab:
        job = gitlab.add_job("acme/tools/cli")
        async with serve(scene, "gitlab", gitlab, "group:acme"):
            await named(scene, 1)
            for page in (f"jobs/{job.id}", f"pipelines/{job.pipeline}"):
                answer = await scene.why(f"{gitlab.url}/acme/tools/cli/-/{page}")
                assert answer["cause"] == "no_pool" and "run_untagged" in answer["advice"]


@pytest.mark.parametrize(("version", "exact"), [("15.0.1", False), ("17.0.0", True)])
async def test_on_forgejo(scene, version, exact):
    async with FakeForgejo(version) as forgejo, serve(scene, "forgejo", forgejo, "org:acme"):
        forgejo.queue()
        await named(scene, 1)
        await until(lambda: scene.state.jobs["main/1"].repo == "acme/app")
        answer = await scene.why(f"{forgejo.url}/acme/app/actions/runs/1/jobs/0/attempt/1")
        assert answer["cause"] == "pool_cap"
        assert ("The forge gives no URLs" in answer["summary"]) != exact
