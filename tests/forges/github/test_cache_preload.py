"""The preload that points actions at hostler's cache. tests/real has it under the real runner."""

import os
import shutil
import subprocess
from dataclasses import replace

import pytest

from hostler.forges.github import launch
from hostler.testing.fakes.github import install_runner
from tests.forges.github.stage import SMALL
from tests.support import need

pytestmark = pytest.mark.slow

CACHED = replace(SMALL, has_cache=True)
SHOW = (
    'const e = process.env; [e.ACTIONS_CACHE_URL, e.ACTIONS_CACHE_SERVICE_V2, e.NODE_OPTIONS] + ""'
)
ACTION = {"ACTIONS_RUNTIME_TOKEN": "t", "ACTIONS_CACHE_URL": "gh", "ACTIONS_CACHE_SERVICE_V2": "1"}


def runners_env(directory, url="http://cache", dot_env="", **env):
    """Run the launch up to the runner's start, and return the environment that steps inherit."""
    image = install_runner(directory / "image")
    (image / ".env").write_text(dot_env)
    (home := directory / 'a "slot" $x').mkdir()
    script = launch.render({}, str(image), CACHED).script.rpartition("exec bash")[0]
    env |= {"PATH": os.environ["PATH"], "HOSTLER_WORK": str(home)}
    given = f"cache_url={url} cache_key=the.key\n"
    subprocess.run(["sh", "-c", given + script], cwd=home, env=env, check=True)
    lines = (home / "runner/.env").read_text().splitlines()
    return env | dict(line.split("=", 1) for line in lines if line)


def output(env, *command):
    return subprocess.check_output(command, env=env, stdin=subprocess.DEVNULL, text=True).strip()


def test_only_a_child_of_the_worker_is_redirected_and_the_pools_options_stay(tmp_path):
    need(shutil.which("node"), "node")
    env = runners_env(tmp_path, NODE_OPTIONS="--no-warnings") | ACTION
    (worker := tmp_path / "Runner.Worker").symlink_to(shutil.which("sh"))
    assert output(env, worker, "-c", 'node -p "$0"; exit', SHOW).splitlines() == [
        "::add-mask::the.key",
        "http://cache/runners/the.key/,,--no-warnings",
    ]
    assert output(env, "node", "-p", SHOW) == "gh,1,--no-warnings"


@pytest.mark.parametrize(("dot_env", "seen"), [("", "none"), ("NODE_OPTIONS=--own", "--own")])
def test_a_step_in_bash_sees_nothing_of_the_preload(tmp_path, dot_env, seen):
    env = runners_env(tmp_path, dot_env=dot_env)
    assert output(env, "bash", "-euc", 'echo "${NODE_OPTIONS-none}${BASH_ENV-}"') == seen


def test_a_pools_own_bash_env_stays(tmp_path):
    assert runners_env(tmp_path, BASH_ENV="/own")["BASH_ENV"] == "/own"


def test_there_is_no_preload_without_a_cache_that_answers(tmp_path):
    assert "NODE_OPTIONS" not in runners_env(tmp_path, url="")
    assert "NODE_OPTIONS" not in launch.render({}, "", SMALL).script
