"""The link in a Gitea job's log gives way to what the operator has configured."""

import shlex

import pytest

from hostler.forges.act import program
from hostler.forges.gitea import job_link

LINK = "https://ci.example.org/a,b/jobs/r/0"


def settings_with(given):
    settings = program.runner_config({"container": {"options": ""}}, given)
    return settings, job_link.add(settings, LINK, on_machine=True)


@pytest.mark.parametrize(
    ("allowed", "is_noted"),
    [([], True), (["/cache/**", "*-data"], True), (["**"], False), (["{a,*}"], False)],
)
def test_the_note_is_left_out_where_the_runner_would_try_to_mount_it(allowed, is_noted):
    settings, _ = settings_with({"container": {"valid_volumes": allowed}})
    flags = shlex.split(settings["container"]["options"])
    assert [flag.count(",") for flag in flags] == [2] * is_noted


@pytest.mark.parametrize(
    "runner",
    [
        {"hooks": {"job_started": "/opt/mine"}},
        {"envs": {"ACTIONS_RUNNER_HOOK_JOB_STARTED": "/opt/mine"}},
        {"env_file": "/opt/env"},
    ],
)
def test_an_operators_own_hook_is_not_replaced(runner):
    settings, script = settings_with({"runner": runner})
    assert (settings["runner"].get("hooks"), script) == (runner.get("hooks"), "")
