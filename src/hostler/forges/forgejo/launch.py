"""The scripts that start `forgejo-runner one-job`."""

import shlex
from collections.abc import Mapping
from typing import Any

from hostler.adapters import PoolView
from hostler.core.job_messages import link_line
from hostler.core.reports import RunnerRef
from hostler.forges.act import program
from hostler.forges.act.config import ActConfig
from hostler.forges.act.runner_setup import NO_CREDENTIALS, RunnerSetup
from hostler.guest.launch import Launch

# The path goes in a URL, where these characters mean something else.
_TOKEN_URL = """\"file:$(pwd | sed 's/%/%25/g; s/ /%20/g; s/#/%23/g; s/?/%3F/g')/token\""""


def runner_setup(config: ActConfig, pool: PoolView, targets: Mapping[str, str]) -> RunnerSetup:
    version = config.runner_version
    stem = f"{config.runner_mirror}/v{version}/forgejo-runner-{version}"
    release = program.Release(("forgejo-runner",), stem)
    # Jobs call the runner's proxy, which drops this URL's path and keeps its query.
    return RunnerSetup(
        config, pool, targets, release, "secret", "$cache_url/?credential=$cache_key"
    )


def launch(setup: RunnerSetup, runner: RunnerRef) -> Launch:
    settings = setup.settings({}, _named_connection(setup, runner) if runner.link else {})
    script = (
        setup.prepare(settings)
        + ("" if runner.link else program.write_private("token", runner.credentials["token"]))
        + setup.supervise(_command(setup, runner, settings), settings, runner.credentials)
    )
    # A signal cancels a job at once, so only the probe and the cordon protect one.
    return Launch(
        script,
        probe=f"grep -Eq 'successfully fetched one task|{program.TASK_LINE}' \"$HOSTLER_LOG\"",
        secrets=(runner.credentials["token"], *program.secrets_in(settings)),
    )


def trial(setup: RunnerSetup) -> str:
    settings, nobody = setup.settings({}, {}), RunnerRef("trial", credentials=NO_CREDENTIALS)
    return (
        setup.prepare(settings)
        + program.write_private("token", NO_CREDENTIALS["token"])
        + setup.trial(_command(setup, nobody, settings))
    )


def _named_connection(setup: RunnerSetup, runner: RunnerRef) -> dict[str, Any]:
    """Return config that names the connection after the link, which flags cannot do.

    That name begins the job's log, with no space after it, and has no other use.
    """
    connection = {key: runner.credentials[key] for key in ("uuid", "token")}
    whole = {**connection, "url": setup.address, "labels": setup.labels}
    return {"server": {"connections": {f"{link_line(runner.link)} on {runner.name}": whole}}}


def _command(setup: RunnerSetup, runner: RunnerRef, settings: Mapping[str, Any]) -> str:
    # Without --wait, one lost answer would leave the job running with nobody on it.
    flags = ["--config", "config.yaml", "--wait"]
    if runner.handle:
        flags.append(f"--handle={runner.handle}")
    if runner.link:
        return f'"$runner" one-job {shlex.join(flags)}'
    flags += ["--url", setup.address, "--uuid", runner.credentials["uuid"]]
    flags += [f"--label={each}" for each in setup.labels]
    if interval := settings["runner"].get("fetch_interval"):
        flags.append(f"--fetch-interval={interval}")
    return f'"$runner" one-job {shlex.join(flags)} --token-url {_TOKEN_URL}'
