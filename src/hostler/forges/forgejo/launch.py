"""Starting `forgejo-runner one-job`."""

import shlex
from collections.abc import Mapping
from typing import Any

from hostler.adapters import PoolView
from hostler.core.reports import RunnerRef
from hostler.forges.act import program
from hostler.forges.act.config import ActConfig
from hostler.forges.act.machine import NO_CREDENTIALS, Runners
from hostler.guest.launch import Launch

# The path goes in a URL, where these characters mean something else.
_TOKEN_URL = """\"file:$(pwd | sed 's/%/%25/g; s/ /%20/g; s/#/%23/g; s/?/%3F/g')/token\""""


def runners(config: ActConfig, pool: PoolView, places: Mapping[str, str]) -> Runners:
    version = config.runner_version
    stem = f"{config.runner_mirror}/v{version}/forgejo-runner-{version}"
    return Runners(config, pool, places, program.Release(("forgejo-runner",), stem), "secret")


def launch(of_pool: Runners, runner: RunnerRef) -> Launch:
    settings = of_pool.settings({}, {})
    script = (
        of_pool.prepare(settings)
        + program.write_private("token", runner.credentials["token"])
        + of_pool.supervise(_command(of_pool, runner, settings), settings, runner.credentials)
    )
    # A signal cancels a job at once, so only the probe and the closed door protect one.
    return Launch(
        script,
        probe=f"grep -Eq 'successfully fetched one task|{program.TASK_LINE}' \"$HOSTLER_LOG\"",
        secrets=(runner.credentials["token"], *program.secrets_in(settings)),
    )


def trial(of_pool: Runners) -> str:
    settings, nobody = of_pool.settings({}, {}), RunnerRef("trial", credentials=NO_CREDENTIALS)
    return (
        of_pool.prepare(settings)
        + program.write_private("token", NO_CREDENTIALS["token"])
        + of_pool.trial(_command(of_pool, nobody, settings))
    )


def _command(of_pool: Runners, runner: RunnerRef, settings: Mapping[str, Any]) -> str:
    # Without --wait, one lost answer would leave the job running with nobody on it.
    flags = ["--config", "config.yaml", "--wait", "--url", of_pool.address]
    flags += ["--uuid", runner.credentials["uuid"], *(f"--label={each}" for each in of_pool.labels)]
    if runner.handle:
        flags.append(f"--handle={runner.handle}")
    if interval := settings["runner"].get("fetch_interval"):
        flags.append(f"--fetch-interval={interval}")
    return f'"$runner" one-job {shlex.join(flags)} --token-url {_TOKEN_URL}'
