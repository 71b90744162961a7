"""Starting `forgejo-runner one-job`."""

import shlex
from collections.abc import Sequence

from hostler.adapters import PoolView
from hostler.core.reports import RunnerRef
from hostler.forges.act import program
from hostler.forges.act.config import ActConfig
from hostler.forges.act.machine import Runners
from hostler.guest.launch import Launch

# The path goes in a URL, where these characters mean something else.
_TOKEN_URL = """\"file:$(pwd | sed 's/%/%25/g; s/ /%20/g; s/#/%23/g; s/?/%3F/g')/token\""""


def runners(config: ActConfig, pool: PoolView) -> Runners:
    version = config.runner_version
    stem = f"{config.runner_mirror}/v{version}/forgejo-runner-{version}"
    return Runners(config, pool, program.Release(("forgejo-runner",), stem), secret_key="secret")


def launch(config: ActConfig, runner: RunnerRef, labels: Sequence[str], pool: PoolView) -> Launch:
    of_pool = runners(config, pool)
    settings = of_pool.settings({})
    # Without --wait, one lost answer would leave the job running with nobody on it.
    flags = ["--config", "config.yaml", "--wait", "--url", config.runner_url or config.url]
    flags += ["--uuid", runner.credentials["uuid"], *(f"--label={label}" for label in labels)]
    if runner.handle:
        flags.append(f"--handle={runner.handle}")
    if interval := settings["runner"].get("fetch_interval"):
        flags.append(f"--fetch-interval={interval}")
    script = (
        of_pool.prepare(settings)
        + program.write_private("token", runner.credentials["token"])
        + f'exec "$runner" one-job {shlex.join(flags)} --token-url {_TOKEN_URL}\n'
    )
    # A signal cancels a job at once, so only the probe and the closed door protect one.
    return Launch(
        script,
        probe=f"grep -Eq 'successfully fetched one task|{program.TASK_LINE}' \"$HOSTLER_LOG\"",
        secrets=(runner.credentials["token"], *program.secrets_in(settings)),
    )
