"""Which cache entries a job may use, although GitHub does not give its run's ref."""

import asyncio
from dataclasses import replace

import pytest

from hostler.adapters import CacheScope
from hostler.core.reports import JobReport, JobState
from hostler.errors import Misconfigured, Unavailable
from hostler.testing.fakes.github.world import Pull
from tests.forges.github.stage import SMALL
from tests.forges.github.test_scale_sets import listening
from tests.support import until

APP, FORK = "acme/app", "stranger/app"
OLD, TIP, TOPIC, ORPHAN = (digit * 40 for digit in "1234")
MAIN = "refs/heads/main"
PULL = {"event": "pull_request", "head_branch": "fix/#1", "sha": TOPIC}


@pytest.fixture(autouse=True)
def history(stage):
    for repo in (APP, FORK):
        stage.world.add_repo(repo)
    stage.world.heads[APP] = TIP
    branches = {"main": [OLD, TIP], "fix/#1": [OLD, TOPIC], "pages": [ORPHAN]}
    stage.world.branches |= {(APP, name): commits for name, commits in branches.items()}


def running(stage, **facts):
    job = stage.world.queue(["linux"])
    vars(job.run).update(facts)
    return JobReport(str(job.id), JobState.RUNNING, frozenset(), repo=APP, run=str(job.run.id))


@pytest.mark.parametrize(
    ("facts", "ref"),
    [
        pytest.param({}, MAIN, id="a push"),
        pytest.param({"sha": OLD, "event": "schedule"}, MAIN, id="a branch that has moved on"),
        pytest.param({"head_branch": "fix/#1", "sha": TOPIC}, "refs/heads/fix/#1", id="a topic"),
        pytest.param({"head_branch": "v1"}, "", id="a tag"),
        pytest.param({"sha": TOPIC}, "", id="a tag called main"),
        pytest.param({"sha": ORPHAN}, "", id="a tag called main with no common history"),
        pytest.param({"fork": FORK}, "", id="a head in a fork"),
        pytest.param({"event": "pull_request", "fork": FORK}, "", id="a fork's main"),
        pytest.param({"event": "pull_request_target"}, "", id="pull_request_target"),
        pytest.param({"event": "workflow_run"}, "", id="workflow_run"),
    ],
)
async def test_a_run_writes_for_a_branch_only_if_its_commit_is_in_it(stage, facts, ref):
    job, repo_id = running(stage, **facts), str(stage.world.repos[APP])
    scope = await stage.forge().cache_scope(job)
    assert scope == CacheScope(repo_id, APP, ref or f"runs/{job.run}", MAIN)


async def test_a_pull_request_has_its_ref_and_base_unless_two_may_have_caused_the_run(stage):
    forge, head = stage.forge(), (APP, "fix/#1")
    stage.world.pulls += [Pull(3, head, (FORK, "main")), Pull(7, head, (APP, "next"))]
    scope = await forge.cache_scope(running(stage, **PULL))
    assert scope.readable == ("refs/pull/7/merge", "refs/heads/next", MAIN)
    stage.world.pulls.append(Pull(8, head, (APP, "main")))
    job = running(stage, **PULL)
    assert (await forge.cache_scope(job)).readable == (f"runs/{job.run}", MAIN)


async def test_a_run_is_read_once_for_all_of_its_jobs(stage):
    forge, job = stage.forge(), running(stage)
    scopes = await asyncio.gather(*(forge.cache_scope(replace(job, id=n)) for n in "abc"))
    assert len(set(scopes)) == 1 and len(stage.requests()) == 3


@pytest.mark.parametrize("permission", ["Actions", "Contents"])
async def test_a_missing_permission_is_named(stage, permission):
    forge = stage.forge(replace(SMALL, has_cache=True), **stage.app())
    (account,) = stage.github.gateway.installations.values()
    del account.permissions[permission.lower()]
    with pytest.raises(Misconfigured, match=f"{permission}: read"):
        await forge.cache_scope(running(stage))
    assert sum(f"{permission}: read" in said for said in await forge.advice()) == 1


async def test_the_last_of_the_rate_limit_is_left_for_registering_runners(stage):
    forge = stage.forge(**stage.app())
    await forge.cache_scope(running(stage))
    (account,) = stage.github.gateway.installations.values()
    account.used = 4000
    with pytest.raises(Unavailable, match="quota"):
        await forge.cache_scope(running(stage))
    assert (await stage.register(forge)).ref


@pytest.mark.parametrize("has_cache", [True, False])
async def test_a_runner_with_a_cache_has_its_job_found_before_the_next_poll(stage, has_cache):
    forge = stage.forge(replace(SMALL, has_cache=has_cache))
    for _ in range(2):
        stage.world.queue(["linux"])
    await forge.demand()
    runner = await stage.register(forge)
    taken = stage.take(runner)
    _, job = await forge.runner(runner)
    assert (job and job.id) == (str(taken.id) if has_cache else None)


async def test_a_scale_sets_job_has_a_scope(stage):
    forge, watch = await listening(stage)
    stage.world.queue(["linux"])
    (job,) = await until(lambda: list(watch.jobs.values()), "the job")
    assert (await forge.cache_scope(job)).ref == MAIN
