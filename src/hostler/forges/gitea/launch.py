"""Starting Gitea's runner: `act_runner` up to 0.x, `gitea-runner` from 1.0."""

import json
from collections.abc import Sequence

from hostler.adapters import PoolView
from hostler.core.reports import RunnerRef
from hostler.forges.act import program
from hostler.forges.act.config import ActConfig, version_of
from hostler.forges.act.machine import Runners
from hostler.guest.launch import Launch

# By default a signal cancels the job at once. With this, it only stops the polling.
DRAINING = {"runner": {"shutdown_timeout": program.NO_LIMIT}}


def runners(config: ActConfig, pool: PoolView) -> Runners:
    version = config.runner_version
    name = "gitea-runner" if version_of(version) >= (1,) else "act_runner"
    stem = f"{config.runner_mirror}/{name}/{version}/{name}-{version}"
    release = program.Release(("gitea-runner", "act_runner"), stem)
    return Runners(config, pool, release, secret_key="external_secret")


def launch(config: ActConfig, runner: RunnerRef, labels: Sequence[str], pool: PoolView) -> Launch:
    of_pool = runners(config, pool)
    settings = of_pool.settings(DRAINING)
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
        of_pool.prepare(settings)
        + program.write_private(".runner", json.dumps(registration))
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
