import asyncio
import itertools
import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import psutil

from hostler.adapters import Installation, Notes, PoolView
from hostler.core.reports import RunnerRef
from hostler.forges.gitlab import GitLab
from hostler.guest import scripts
from tests.support import words_of

SECRET = "the-hook-secret"
_names = itertools.count(1)


def pool(*labels, name="small", **options):
    return PoolView(name, labels, options=GitLab.PoolOptions.model_validate(options))


def build(pools=(), notes=None, **settings):
    config = GitLab.Config.model_validate(
        {"kind": "gitlab", "requests_per_minute": 1e6, **settings}
    )
    pools = {one.name: one for one in pools or [pool("linux")]}
    installation = Installation("hostler", "abc123", Path(), notes=notes or Notes())
    return GitLab("main", config, installation, pools)


async def registered(forge, pool_name="small", **shape):
    runner = RunnerRef(f"hostler-abc123-r{next(_names)}", pool_name, **shape)
    made = await forge.register(runner)
    return replace(runner, ref=made.ref, credentials=made.credentials)


async def working(gitlab, forge, project="acme/app", **job):
    """A runner of ours, the job that it took, and the report of that job."""
    runner, taken = await registered(forge), gitlab.add_job(project, ["linux"], **job)
    assert gitlab.assign(gitlab.runners[int(runner.ref)]) is taken
    return runner, taken, by_id(await forge.demand())[taken.id]


def with_the_runners_token(gitlab, directory):
    """A job's script that asks for another job, and prints the answer's status."""
    return (
        f"""token=$(sed -n 's/^token = "\\(.*\\)"$/\\1/p' "{directory}/config.toml")\n"""
        f'echo "with $(echo "$token" | cut -c1-5): $(curl -so /dev/null -w "%{{http_code}}" '
        f'-H Content-Type:application/json -d "{{\\"token\\":\\"$token\\"}}" '
        f'{gitlab.url}/api/v4/jobs/request)"'
    )


def by_id(demand):
    return {int(job.id): job for job in demand.jobs}


def delivery(gitlab, job, secret=SECRET):
    headers, body = gitlab.hook(job, secret)
    return {name.lower(): value for name, value in headers.items()}, json.dumps(body).encode()


def machine_env(directory):
    """What a guest gives a launch."""
    (directory / "work").mkdir(exist_ok=True)
    paths = {"HOME": "", "HOSTLER_LOG": "log", "HOSTLER_WORK": "work", "HOSTLER_NOTICE": "notice"}
    return {"PATH": os.defpath} | {name: str(directory / file) for name, file in paths.items()}


async def shell(script, directory, **env):
    """Its exit code, and all that it printed."""
    done = await asyncio.to_thread(
        subprocess.run,
        ["sh", "-c", scripts.with_fetch(script)],
        cwd=directory,
        env=machine_env(directory) | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.returncode, done.stdout


def runner_of(launch):
    """The runner program's process."""
    (runner,) = (c for c in psutil.Process(launch.pid).children() if "run-single" in words_of(c))
    return runner
