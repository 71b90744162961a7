"""Starting `forgejo-runner one-job`."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from hostler.core.reports import RunnerRef
from hostler.forges.act import program
from hostler.forges.act.config import ActConfig
from hostler.guest.launch import Launch

# The path goes in a URL, where these characters mean something else.
_TOKEN_URL = """\"file:$(pwd | sed 's/%/%25/g; s/ /%20/g; s/#/%23/g; s/?/%3F/g')/token\""""


def launch(
    config: ActConfig, runner: RunnerRef, labels: Sequence[str], settings: Mapping[str, Any]
) -> Launch:
    version = config.runner_version
    release = f"{config.runner_mirror}/v{version}/forgejo-runner-{version}"
    # Without --wait, one lost answer would leave the job running with nobody on it.
    flags = ["--config", "config.yaml", "--wait", "--url", config.runner_url or config.url]
    flags += ["--uuid", runner.credentials["uuid"], *(f"--label={label}" for label in labels)]
    if runner.handle:
        flags.append(f"--handle={runner.handle}")
    if interval := settings["runner"].get("fetch_interval"):
        flags.append(f"--fetch-interval={interval}")
    script = (
        "set -e\n"
        + program.find_runner(config, ("forgejo-runner",), release)
        + program.write_private("token", runner.credentials["token"])
        + program.write_config(settings)
        + f'exec "$runner" one-job {shlex.join(flags)} --token-url {_TOKEN_URL}\n'
    )
    # A signal cancels a job at once, so only the probe and the closed door protect one.
    return Launch(
        script,
        probe=f"grep -Eq 'successfully fetched one task|{program.TASK_LINE}' \"$HOSTLER_LOG\"",
        secrets=(runner.credentials["token"], *program.secrets_in(settings)),
    )
