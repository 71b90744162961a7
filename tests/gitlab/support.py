import itertools
import json
from dataclasses import replace
from pathlib import Path

from hostler.adapters import Installation, PoolView
from hostler.core.reports import RunnerRef
from hostler.forges.gitlab import GitLab

SECRET = "the-hook-secret"
_names = itertools.count(1)


def pool(*labels, name="small", **options):
    return PoolView(name, labels, options=GitLab.PoolOptions.model_validate(options))


def build(pools=(), **settings):
    config = GitLab.Config.model_validate(
        {"kind": "gitlab", "requests_per_minute": 1e6, **settings}
    )
    pools = {one.name: one for one in pools or [pool("linux")]}
    return GitLab("main", config, Installation("hostler", "abc123", Path()), pools)


async def registered(forge, pool_name="small"):
    runner = RunnerRef(f"hostler-abc123-r{next(_names)}", pool_name)
    made = await forge.register(runner)
    return replace(runner, ref=made.ref, credentials=made.credentials)


async def working(gitlab, forge, project="acme/app", **job):
    """A runner of ours, the job that it took, and the report of that job."""
    runner, taken = await registered(forge), gitlab.add_job(project, ["linux"], **job)
    assert gitlab.assign(gitlab.runners[int(runner.ref)]) is taken
    return runner, taken, by_id(await forge.demand())[taken.id]


def by_id(demand):
    return {int(job.id): job for job in demand.jobs}


def delivery(gitlab, job, secret=SECRET):
    headers, body = gitlab.hook(job, secret)
    return {name.lower(): value for name, value in headers.items()}, json.dumps(body).encode()
