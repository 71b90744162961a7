"""What a job gets from its pool and machine, with the fake for gitlab-runner."""

import os
import tomllib
from dataclasses import replace

import pytest

from hostler.forges.gitlab import GitLab
from hostler.guest.machine_profile import Network
from tests.forges.gitlab.support import pool, runner_of
from tests.support import until

pytestmark = pytest.mark.slow
DOCKER = {"executor": "docker"}


@pytest.fixture
def ran(gitlab, forge, start, program):
    async def run(small, script="true", machine=None, **keywords):
        job = gitlab.add_job("acme/app", ["linux"], script, **keywords)
        process = await start(forge(runner=str(program), pools=[small]), **machine or {})
        assert await process.wait() == 0
        return job

    return run


@pytest.mark.parametrize("options", [{}, DOCKER])
async def test_the_pools_variables_reach_the_job_and_break_no_command_of_the_runners(ran, options):
    env = {"LOG_FORMAT": "it's", "LOG_LEVEL": "loud", "RUNNER_LIMIT": "$no", "runner": "a\\nb"}
    script = "".join(f'printf "<%s>" "${name}"\n' for name in env)
    job = await ran(replace(pool("linux", **options), env=env), script, artifacts=["out"])
    assert job.status == "success" and "<it's><loud><$no><a\\nb>" in job.log


async def test_a_jobs_own_variable_beats_the_pools(ran):
    small = replace(pool("linux"), env={"LOG_FORMAT": "pretty", "TZ": "UTC"})
    job = await ran(small, "echo $LOG_FORMAT $TZ", variables={"LOG_FORMAT": "json", "TZ": "CET"})
    assert "json CET" in job.log


async def test_the_runner_keeps_the_pools_proxy_and_none_of_its_variables(
    gitlab, forge, start, program
):
    env = {"https_proxy": "http://jobs.invalid", "AWS_PROFILE": "jobs", "TMPDIR": "/nowhere"}
    small = replace(pool("linux"), env=env, network=Network(proxy="http://proxy.invalid"))
    process = await start(forge(runner=str(program), pools=[small]))
    await until(lambda: any(runner.contacted_at for runner in gitlab.runners.values()))
    seen = runner_of(process).environ()
    assert [seen.get(name) for name in env] == ["http://proxy.invalid", None, None]


async def test_a_login_shell_neither_loses_the_machines_path_nor_fails_as_it_leaves(ran, tmp_path):
    (tmp_path / ".profile").write_text("echo hello; PATH=/usr/bin:/bin:/from/profile\n")
    (tmp_path / ".bash_logout").write_text('if [ "$SHLVL" = 1 ]; then false; fi\n')
    path = f"/it's/\"$a\\ b:{os.defpath}"
    job = await ran(pool("linux"), 'printf "<%s>" "$PATH"', {"PATH": path})
    assert job.status == "success" and f"<{path}:/usr/bin:/bin:/from/profile>" in job.log


async def test_the_workspace_is_named_after_the_project_alone(gitlab, ran, tmp_path):
    gitlab.repositories.commit("acme/app", {"file": "cloned"})
    job = await ran(pool("linux"), 'echo "$(cat file) in $PWD."')
    assert f"cloned in {tmp_path}/work/acme/app." in job.log


@pytest.mark.parametrize("cloned", [True, False])
@pytest.mark.parametrize("keywords", [{"image": "golang"}, {"services": {"db": "postgres"}}])
async def test_a_job_that_needs_containers_fails_on_a_pool_that_names_no_executor(
    gitlab, ran, keywords, cloned
):
    if cloned:
        gitlab.repositories.commit("acme/app", {"file": ""})
    job = await ran(pool("linux"), "echo it ran", **keywords)
    assert job.status == "failed" and "it ran" not in job.log
    assert job.log.count('set executor = "docker"') == 1


@pytest.mark.parametrize("image", ["golang", ""])
async def test_a_pool_that_names_the_shell_executor_warns_a_job_with_an_image(ran, image):
    job = await ran(pool("linux", executor="shell"), image=image)
    assert job.status == "success" and job.log.count("are ignored") == bool(image)


RELAY = "/it's/relay:/var/run/docker.sock"


@pytest.mark.parametrize(
    ("mode", "options", "volumes"),
    [
        ("runner", {}, []),
        ("host", DOCKER, [RELAY]),
        ("private", DOCKER | {"docker": {"volumes": ["/a"]}}, ["/a", RELAY]),
        ("host", DOCKER | {"docker": {"volumes": ["/b:/var/run/docker.sock"]}}, None),
        ("private", DOCKER | {"docker": {"privileged": True}}, ["/certs/client"]),
    ],
)
async def test_containers_get_the_machines_names_and_the_engine_that_the_pool_gives(
    ran, tmp_path, mode, options, volumes
):
    machine = {"HOSTLER_DOCKER": mode, "HOSTLER_HOSTS": "a:10.0.0.1 b:10.0.0.2 "}
    small = replace(pool("linux", **options), docker=mode)
    job = await ran(small, machine=machine | {"DOCKER_HOST": "unix:///it's/relay"})
    assert f"docker executor with image {GitLab.usual.image}" in job.log
    docker = tomllib.loads((tmp_path / "config.toml").read_text())["runners"][0]["docker"]
    assert docker["volumes"] == (options["docker"]["volumes"] if volumes is None else volumes)
    assert docker["extra_hosts"] == ["a:10.0.0.1", "b:10.0.0.2"]


@pytest.mark.parametrize(
    ("table", "disabled"),
    [
        ({}, True),
        ({"volumes": ["/srv:/data"]}, True),
        ({"volumes": ["/data:ro"]}, False),
        ({"privileged": True}, False),
        ({"privileged": True, "disable_cache": True}, True),
    ],
)
async def test_cache_volumes_are_off_unless_an_older_runner_would_then_drop_a_volume(
    ran, tmp_path, table, disabled
):
    await ran(pool("linux", **DOCKER, docker=table))
    docker = tomllib.loads((tmp_path / "config.toml").read_text())["runners"][0]["docker"]
    assert docker["disable_cache"] is disabled
