"""`hostler gitlab`: the four programs of gitlab-runner's custom executor."""

import json
import os
from importlib.metadata import version
from pathlib import Path

import click

from hostler.cli.support import pool_access, terminal
from hostler.cli.support.options import config_option, url_option
from hostler.errors import HostlerError, Refused
from hostler.leasing.gitlab_job import TTL, GitLabJob
from hostler.leasing.pool import Pool
from hostler.leasing.values import RESTART_TIMEOUT
from hostler.runtime.logs.logger import describe

RECONNECT_TIMEOUT = (
    30.0  # for a hostler that is restarting, in the stages that cannot fail a job at once
)
REFUSED = (
    "this job has `image:` or `services:`, but the custom executor runs it on the machine itself; "
    'use a pool that polls GitLab, with executor = "docker", or add --ignore-images to prepare_args'
)
IGNORED = "warning: this job's `image:` and `services:` are ignored; it runs on the machine itself"


@click.command("gitlab")
@click.argument("stage", type=click.Choice(["config", "prepare", "run", "cleanup"]))
@click.argument("script", required=False, type=click.Path(path_type=Path, readable=False))
@click.argument("step", required=False)
@config_option
@url_option
@pool_access.pool_option
@pool_access.shape_option
@click.option(
    "--directory",
    default="/var/tmp",
    metavar="PATH",
    help="Where on the machine a job's directory is linked. Default: /var/tmp.",
)
@click.option(
    "--ignore-images",
    is_flag=True,
    help="For prepare: run a job that has image: or services: without them, with a warning.",
)
def command(
    stage: str,
    script: Path | None,
    step: str | None,
    config_path: Path,
    url: str | None,
    pool: str | None,
    shape: str,
    directory: str,
    ignore_images: bool,
) -> None:
    """Serve as gitlab-runner's custom executor. The runner itself adds SCRIPT and STEP."""

    async def work(job: GitLabJob) -> int:
        patience = RESTART_TIMEOUT if stage == "run" else RECONNECT_TIMEOUT
        client, name = pool_access.reach(config_path, url, pool, TTL, patience)
        async with client:
            return await _stage(stage, job, client.pool(name), script, step or "", shape)

    # Any other way out would exit 1, which blames the job's script and gets no retry.
    try:
        job = _job(directory)
        if stage == "config":
            driver = {"name": "hostler", "version": version("hostler")}
            click.echo(json.dumps(job.directories | {"driver": driver}))
            return
        if stage == "prepare" and job.needs_containers:
            _say(IGNORED if ignore_images else REFUSED)
            if not ignore_images:  # a system failure would be tried again
                raise SystemExit(_exit_code("BUILD_FAILURE_EXIT_CODE", 1))
        code = terminal.until_signalled(work(job))
    except Exception as error:
        known = isinstance(error, HostlerError | click.UsageError)
        _say(str(error) if known else describe(error))
        code = _exit_code("SYSTEM_FAILURE_EXIT_CODE", 2)
    raise SystemExit(code)


def _job(directory: str) -> GitLabJob:
    if not directory.startswith("/"):
        raise Refused("--directory must be an absolute path")
    if not (response := os.environ.get("JOB_RESPONSE_FILE")):
        raise Refused("JOB_RESPONSE_FILE is not set; this command is for gitlab-runner to call")
    return GitLabJob.from_response(Path(response), directory)


async def _stage(
    stage: str, job: GitLabJob, pool: Pool, script: Path | None, step: str, shape: str
) -> int:
    if stage == "prepare":
        await job.prepare(pool, _say, terminal.writer(2), shape)
    elif stage == "cleanup":
        await job.cleanup(pool)
    elif script is None:
        raise Refused("run needs the script that gitlab-runner passes")
    elif code := await job.run(
        pool, step, script.read_bytes(), terminal.writer(1), terminal.writer(2)
    ):
        if file := os.environ.get("BUILD_EXIT_CODE_FILE"):
            Path(file).write_text(f"{code}\n")
        return _exit_code("BUILD_FAILURE_EXIT_CODE", 1)
    return 0


def _exit_code(name: str, default: int) -> int:
    given = os.environ.get(name, "")
    return int(given) if given.isdecimal() else default


def _say(message: str) -> None:
    click.echo(f"hostler: {message}", err=True)
