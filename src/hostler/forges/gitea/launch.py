"""The scripts that start Gitea's runner: `act_runner` up to 0.x, and `gitea-runner` from 1.0."""

import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from hostler.adapters import PoolView
from hostler.core.reports import RunnerRef
from hostler.forges.act import program
from hostler.forges.act.config import ActConfig, version_of
from hostler.forges.act.runner_setup import NO_CREDENTIALS, RunnerSetup
from hostler.forges.gitea import job_link
from hostler.guest.launch import Launch
from hostler.guest.scripts import compact

FETCH_TIMEOUT = 30  # a job whose answer takes longer is lost; the runner's own default is 5 s
RESTART_FOR = 30  # seconds after its start, on a Gitea that stops looking for a runner
RESTARTS = "restarts"  # among the credentials of a runner on such a Gitea

_COMMAND = '"$runner" daemon --config config.yaml --once'
# An image's labels would win over the file's.
_OWN_LABELS = "unset GITEA_RUNNER_LABELS\n"
# A file system may refuse to run it, and a check that fails would keep every job away.
_INSTALL_CHECK = """\
chmod +x before_fetch
check=$PWD/before_fetch
[ -x "$check" ] || check=
"""


def runner_setup(config: ActConfig, pool: PoolView, targets: Mapping[str, str]) -> RunnerSetup:
    version = config.runner_version
    name = "gitea-runner" if version_of(version) >= (1,) else "act_runner"
    stem = f"{config.runner_mirror}/{name}/{version}/{name}-{version}"
    release = program.Release(("gitea-runner", "act_runner"), stem)
    # Later ones tell the service each job's own token, so no secret is in the job's URL.
    url = "$cache_url/" if version_of(version) >= (1,) else "$cache_url/runners/$cache_key/"
    return RunnerSetup(config, pool, targets, release, "external_secret", url)


def launch(setup: RunnerSetup, runner: RunnerRef) -> Launch:
    restarts = RESTARTS in runner.credentials
    settings = _settings(setup, restarts)
    showing_link = job_link.add(settings, runner.link, setup.on_machine)
    check = compact(files(__package__).joinpath("before_fetch.sh").read_text())
    script = (
        program.write_private("before_fetch", f"#!/bin/sh\n{check}")
        + _INSTALL_CHECK
        + setup.prepare(settings)
        + showing_link
        + _registration(setup, runner)
        + f"echo $(($(date +%s) + {RESTART_FOR if restarts else 0})) >restart_until\n"
        + setup.supervise(_COMMAND, settings, runner.credentials)
    )
    return Launch(
        script,
        probe=f"grep -Eq '{program.TASK_LINE}' \"$HOSTLER_LOG\"",
        stop_signal="USR2",
        stop_drains=True,
        secrets=(runner.credentials["token"], *program.secrets_in(settings)),
    )


def trial(setup: RunnerSetup) -> str:
    nobody = RunnerRef("trial", ref="0", credentials=NO_CREDENTIALS)
    settings = _settings(setup, restarts=False)
    return setup.prepare(settings) + _registration(setup, nobody) + setup.trial(_COMMAND)


def _settings(setup: RunnerSetup, restarts: bool) -> dict[str, Any]:
    usual: dict[str, Any] = {
        "runner": {"fetch_timeout": f"{FETCH_TIMEOUT}s"},
        "health_check": {
            "enabled": True,
            "script": program.variable("check"),
            "interval": "1ms",
            "min_free_disk_space_mb": 1,
        },
    }
    if restarts:
        usual["runner"]["fetch_interval"] = "1s"
    if setup.on_machine:  # after such a job, the runner removes OWNER/REPO under this
        usual["container"] = {"workdir_parent": f"{program.variable('HOSTLER_WORK')}/workspace"}
    # At TERM it then ends its job, and removes the job's containers.
    return setup.settings(usual, {"runner": {"shutdown_timeout": "0s"}})


def _registration(setup: RunnerSetup, runner: RunnerRef) -> str:
    """Return shell that writes the file `.runner`, as the runner's `register` command would."""
    registration = {
        "id": int(runner.ref),
        "uuid": runner.credentials["uuid"],
        "name": runner.name,
        "token": runner.credentials["token"],
        "address": setup.address,
        "labels": setup.labels,
        "ephemeral": True,
    }
    return program.write_private(".runner", json.dumps(registration)) + _OWN_LABELS
