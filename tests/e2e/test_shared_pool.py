"""One hostler and one pool for the real Gitea and the fakes for the other three forges."""

from pathlib import Path

import pytest

from hostler.testing.fakes.forgejo import FakeForgejo
from hostler.testing.fakes.github import FakeGitHub, install_runner
from hostler.testing.fakes.gitlab import FakeGitLab
from hostler.testing.fakes.gitlab import install_runner as install_gitlab_runner
from hostler.testing.fakes.gitlab.world import OWNER
from tests.e2e.stage import QUICK

pytestmark = pytest.mark.slow


async def test_one_warm_machine_serves_whichever_of_four_forges_needs_it(project, stage):
    async with FakeForgejo() as forgejo, FakeGitHub() as github, FakeGitLab() as gitlab:
        gitlab.project("acme/app")
        labels = [project.label]
        forges = {
            "gitea": project.forge(),
            "forgejo": project.forge(
                kind="forgejo", url=forgejo.url, scope="org:acme", token=forgejo.token
            ),
            "github": {
                "kind": "github",
                "url": github.url,
                "scope": "org:acme",
                "token": github.token,
                "runner": install_runner(stage.directory / "image"),
            },
            "gitlab": {
                "kind": "gitlab",
                "url": gitlab.url,
                "scope": "group:acme",
                "token": gitlab.add_user({"acme": OWNER}).token,
                "requests_per_minute": 6000,
                "runner": install_gitlab_runner(stage.directory / "gitlab-runner"),
                **QUICK,
            },
        }
        queue = {
            "github": lambda script: github.world.queue(labels, script),
            "gitlab": lambda script: gitlab.add_job("acme/app", labels, script),
            "forgejo": lambda script: forgejo.queue(labels, run=script),
            "gitea": lambda script: project.gitea.push_jobs(project.repo, 1, labels, script),
        }
        pool = {"labels": labels, "max_machines": 5, "warm": {"min_idle": 1, "idle_time": "0s"}}
        async with stage.hostler(forges, **pool) as hostler:
            await hostler.start()
            used = set()

            async def the_spare():
                machines = (await hostler.status())["machines"]
                return {m["id"] for m in machines if m["state"] == "ready"} - used

            for name, add in queue.items():
                (spare,) = await hostler.until(the_spare, "a warm machine")
                assert len((await hostler.status())["runners"]) == len(used)
                add(stage.held(name))
                assert Path(await stage.started(hostler, name)).name == spare
                used.add(spare)
            stage.let_go()
            assert await project.conclusions(hostler, 1) == ["success"]
            hostler.config["pools"]["small"]["warm"]["min_idle"] = 0
            assert await hostler.reload()
            await project.cleaned(hostler)
            assert await hostler.metric("hostler_machines_created_total") == 5
            assert hostler.warnings() == []
        assert [job.conclusion for job in github.world.jobs.values()] == ["success"]
        assert [job.status for job in (*forgejo.jobs, *gitlab.jobs.values())] == ["success"] * 2
        assert not (forgejo.runners or github.world.runners or gitlab.runners)


async def test_a_listening_runner_takes_a_job_that_hostler_has_not_heard_of(project):
    warm = {"min_idle": 1, "listening": True, "idle_time": "0s"}
    async with project.hostler(forge={"poll": "1h"}, pool={"warm": warm}) as hostler:
        await hostler.start()
        (listening,) = await hostler.until(lambda: project.registrations(hostler), "a runner")
        await project.push()
        assert await project.conclusions(hostler, 1) == ["success"]
        assert project.ran()[0][1] == listening["name"]

        async def replaced():
            return {r["name"] for r in await project.registrations(hostler)} - {listening["name"]}

        assert len(await hostler.until(replaced, "the next listening runner")) == 1
