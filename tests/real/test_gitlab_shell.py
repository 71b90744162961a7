"""The real gitlab-runner's shell and custom executors, and its trial, with a fake GitLab."""

import asyncio
import os
import re
import subprocess
import tomllib

import pytest

from tests.e2e.harness import HOSTLER, Hostler, toml
from tests.real.gitlab_site import PROJECT, Site, ended, gitlab_site, printed, publish
from tests.real.host import JOB_IMAGE
from tests.real.programs import program
from tests.support import ROOT

# Each would stop the runner or one of its helper commands.
FOR_JOBS = {
    "LOG_FORMAT": "pretty",
    "LOG_LEVEL": "loud",
    "RUNNER_LIMIT": "many",
    "DOCKER_PRIVILEGED": "$maybe",
}
SHOW = "".join(f'echo "{name}=${name}"\n' for name in FOR_JOBS)


@pytest.fixture
def runner():
    return program("gitlab-runner")


def saving_job(gitlab, tags, script=""):
    keep = {"artifacts": ["out"], "cache": {"all": ["out"]}}
    return gitlab.add_job(PROJECT, tags, f'{SHOW}{script}\ncat answer.js; echo "$PWD" >out', **keep)


def assert_passed(job):
    assert job.status == "success" and job.archive and "Created cache" in job.log
    assert all(printed(job, f"{name}={value}") for name, value in FOR_JOBS.items())


async def test_the_shell_executor_serves_an_added_user_and_a_directory_with_a_space(
    runner, host, mirror, tmp_path
):
    async with gitlab_site() as gitlab, Site(gitlab, host, tmp_path) as hostler:
        hostler.add_forge("main", PROJECT, **publish(mirror, runner))
        hostler.config["providers"]["here"]["directory"] = tmp_path / "my machines"
        path = "/opt/node/bin:/opt/tools:/usr/bin:/bin"
        setup = "mkdir /opt/tools && ln -s /usr/bin/id /opt/tools/my-tool"
        user = {"user": "runner", "sudo": True, "setup": setup, "tools": ["my-tool"]}
        hostler.add_pool("user", "main", "box", env=FOR_JOBS | {"PATH": path}, **user)
        hostler.add_pool("spaced", "main", "here", {"executor": "shell"}, env=FOR_JOBS)
        await hostler.start()
        as_user = saving_job(gitlab, ["user"], "my-tool -un; sudo dpkg -i greeting.deb")
        second = gitlab.add_job(
            PROJECT, ["user"], 'echo "from $(cat out) to $PWD"', needs=[as_user]
        )
        spaced = saving_job(gitlab, ["spaced"])
        refused = gitlab.add_job(PROJECT, ["user"], "echo ran", services={"db": "postgres"})
        warned = gitlab.add_job(PROJECT, ["spaced"], "echo ran", image=JOB_IMAGE)
        await ended(*gitlab.jobs.values())
        assert_passed(as_user)
        assert_passed(spaced)
        assert printed(as_user, "runner")
        ((before, after),) = re.findall(r"from (/\S+) to (/\S+)", second.log)
        assert before == after and len(before) < 40
        assert refused.status == "failed" and 'set executor = "docker"' in refused.log
        assert "Fetching changes" not in refused.log and not printed(refused, "ran")
        assert warned.status == "success" and "are ignored" in warned.log
        await hostler.drained()
        assert hostler.warnings() == []


async def test_the_live_check_starts_the_runner_and_registers_none(runner, host, mirror, tmp_path):
    async with gitlab_site() as gitlab, Site(gitlab, host, tmp_path) as hostler:
        hostler.add_forge("main", PROJECT, **publish(mirror, runner))
        hostler.add_pool("small", "main", "box", env=FOR_JOBS)
        hostler.prepare()
        passed = await hostler.command("check", "--live")
        assert passed.returncode == 0, passed.stdout + passed.stderr
        hostler.config["forges"]["main"]["runner_url"] = mirror.url  # which is no GitLab
        hostler.prepare()
        failed = await hostler.command("check", "--live")
        assert (
            failed.returncode
            and "gitlab-runner does not start, or" in failed.stdout + failed.stderr
        )
        assert "POST /user/runners" not in gitlab.requests and host.leftovers() == []


async def test_the_manuals_custom_executor_runs_a_job(runner, host, tmp_path):
    page = (ROOT / "docs/forges/gitlab-custom-executor.md").read_text()
    config = tomllib.loads(re.findall(r"```toml\n(.*?)```", page, re.DOTALL)[-1])
    (tools := tmp_path / "bin").mkdir()
    (tools / "gitlab-runner").symlink_to(runner)
    small = {"max_machines": 3, "env": FOR_JOBS | {"PATH": f"{tools}:{os.defpath}"}}
    tables = {"providers": {"box": {"kind": "local"}}, "pools": {"small": small}}
    async with gitlab_site() as gitlab, Hostler(tmp_path / "hostler", **tables) as hostler:
        (entry,) = config["runners"]
        entry |= {"url": gitlab.url, "token": gitlab.add_runner(None).token}
        for stage in ("config", "prepare", "run", "cleanup"):
            words = entry["custom"][f"{stage}_args"]
            words[words.index("-c") + 1] = hostler.path
            entry["custom"] |= {
                f"{stage}_exec": HOSTLER[0],
                f"{stage}_args": [*HOSTLER[1:], *words],
            }
        (path := tmp_path / "config.toml").write_text(
            "".join(f"{key} = {toml(value)}\n" for key, value in config.items())
        )
        await hostler.start()
        job = saving_job(gitlab, [])
        refused = gitlab.add_job(PROJECT, image=JOB_IMAGE)
        with subprocess.Popen([runner, "run", "-c", path], cwd=tmp_path) as process:
            try:
                await ended(*gitlab.jobs.values())
            finally:
                process.terminate()
                await asyncio.to_thread(process.wait)
        assert_passed(job)
        assert refused.status == "failed" and refused.log.count("--ignore-images") == 1
        await hostler.drained()
