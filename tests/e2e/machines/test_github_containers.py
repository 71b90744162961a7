"""What GitHub's runner would ask of `docker`, in the form that its source gives the commands."""

import os
import subprocess

import pytest

from hostler.adapters import Installation, PoolView
from hostler.core.reports import RunnerRef
from hostler.forges.github import GitHub
from tests.providers.support import program

pytestmark = pytest.mark.slow

OF_THE_RUNNER = "create --name job -e A=workflow -e GITHUB_ACTIONS=true alpine"
IN_ORDER = "2026-01-01 00:00:00Z: Listening for Jobs\nRunner listener exit with 0 return code\n"


@pytest.fixture
def run(tmp_path):
    """Shell in place of the runner, with a `docker` that prints its arguments."""
    image, slot, tools = (tmp_path / name for name in ("image", "it's a slot", "the tools"))
    for directory in (image / "externals", slot, tools):
        directory.mkdir(parents=True)
    program(image / "externals/node", "")
    program(tools / "docker", 'echo "$@"')

    def run(script, machine=None, **pool):
        program(image / "run.sh", script)
        (log := tmp_path / "log").write_text(IN_ORDER)
        config = GitHub.Config(kind="github", scope="org:a", token="token", runner=str(image))
        pools = {"small": PoolView("small", ("linux",), **pool)}
        forge = GitHub("main", config, Installation("hostler", "abc123", tmp_path), pools)
        launch = forge.launch(RunnerRef("r1", "small", "7", {"jit_config": "e30="}))
        env = {"PATH": f"{tools}:{os.defpath}", "HOSTLER_LOG": log, "HOSTLER_WORK": tmp_path}
        env |= machine or {}
        output = subprocess.check_output(["sh", "-c", launch.script], cwd=slot, env=env, text=True)
        return output.splitlines()

    return run


def test_the_pools_env_is_named_to_the_runners_containers_before_the_workflows_own(run):
    commands = f"docker {OF_THE_RUNNER}; docker run alpine; docker exec -e GITHUB_ACTIONS=true job"
    assert run(commands, env={"A": "pool", "PATH": "/of/the/machine"}) == [
        OF_THE_RUNNER.replace("create", "create --label hostler.job=true -e A"),
        "run alpine",
        "exec -e GITHUB_ACTIONS=true job",
    ]


def test_an_engine_outside_the_machine_gets_the_runners_node_and_not_a_link_to_it(run):
    kind = "stat -c %F externals"
    script = f"{kind}; docker {OF_THE_RUNNER} >/dev/null; {kind}; externals/node"
    outside = {"DOCKER_HOST": "unix:///nowhere"}
    assert run(script, outside, docker="host") == ["symbolic link", "directory"]


def test_the_runners_containers_know_the_machines_names(run):
    (command,) = run(f"docker {OF_THE_RUNNER}", {"HOSTLER_HOSTS": "forge:10.0.0.1 "})
    assert command.startswith("create --label hostler.job=true --add-host forge:10.0.0.1 --name")


def test_a_job_that_needs_an_engine_is_told_that_its_pool_has_none(run, tmp_path):
    program(tmp_path / "the tools/docker", "exit 1")
    (said,) = run("docker version --format '{{.Server.APIVersion}}' 2>&1 && echo passed")
    assert "--docker host" in said


def test_a_variable_with_the_name_of_one_of_the_scripts_own_arrives_unchanged(run):
    env = {"version": "it's 1"}
    assert run('echo "$version"', env, env=env) == ["it's 1"]
