"""Starting Gitea's runner: `act_runner` up to 0.x, `gitea-runner` from 1.0."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from hostler.core.reports import RunnerRef
from hostler.forges.act import program
from hostler.forges.act.config import ActConfig, version_of
from hostler.guest.launch import Launch

# By default a signal cancels the job at once. With this, it only stops the polling.
DRAINING = {"runner": {"shutdown_timeout": program.NO_LIMIT}}


def launch(
    config: ActConfig, runner: RunnerRef, labels: Sequence[str], settings: Mapping[str, Any]
) -> Launch:
    version = config.runner_version
    name = "gitea-runner" if version_of(version) >= (1,) else "act_runner"
    release = f"{config.runner_mirror}/{name}/{version}/{name}-{version}"
    registration = {
        "id": int(runner.ref),
        "uuid": runner.credentials["uuid"],
        "name": runner.name,
        "token": runner.credentials["token"],
        "address": config.runner_url or config.url,
        "labels": labels,
        "ephemeral": True,
    }
    script = (
        "set -e\n"
        + program.find_runner(config, ("gitea-runner", "act_runner"), release)
        + program.write_private(".runner", json.dumps(registration))
        + program.write_config(settings)
        # An image's labels would win over the file's.
        + "unset GITEA_RUNNER_LABELS\n"
        + 'exec "$runner" daemon --config config.yaml --once\n'
    )
    return Launch(
        script,
        probe=f"grep -Eq '{program.TASK_LINE}' \"$HOSTLER_LOG\"",
        stop_drains=True,
        secrets=(runner.credentials["token"], *program.secrets_in(settings)),
    )
