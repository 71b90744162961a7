from dataclasses import replace

import pytest

from hostler.adapters import CacheScope
from hostler.core.reports import JobState, Presence
from hostler.errors import Misconfigured
from hostler.testing.forge_conformance import POOL

MAIN, TAG, PULL = "refs/heads/main", "refs/tags/main", "refs/pull/7/head"
OWN_RUN = "runs/2"
OF_A_PULL = {"pull_request": {"number": 7, "base": {"ref": "stable"}}}


async def running(server, scene, **trigger):
    server.queue(["other"], repo="acme/other")  # so that a run's id is not its number
    (job,) = server.queue(**trigger)
    server.queue(["other"], ref="refs/heads/newer")
    assert await scene.harness.take(await scene.registered(job.handle))
    (report,) = await scene.jobs(JobState.RUNNING)
    return report


@pytest.mark.parametrize("version", ["15.0.1", "17.0.0"])
@pytest.mark.parametrize(
    ("event", "on", "payload", "ref"),
    [
        ("push", MAIN, None, MAIN),
        ("push", TAG, None, TAG),
        ("push", "refs/heads/#7", None, "refs/heads/#7"),
        ("push", MAIN, {"ref": ["garbled"]}, OWN_RUN),
        ("schedule", MAIN, {"action": ""}, MAIN),
        ("release", TAG, {"release": {"tag_name": "main"}}, TAG),
        ("workflow_dispatch", TAG, None, TAG),
        ("workflow_dispatch", "main", None, OWN_RUN),
        ("pull_request", PULL, OF_A_PULL, PULL),
        ("pull_request", MAIN, OF_A_PULL, OWN_RUN),  # once merged
        ("pull_request_target", PULL, OF_A_PULL, OWN_RUN),
        ("issue_comment", MAIN, None, OWN_RUN),
    ],
)
async def test_a_run_writes_only_a_ref_that_is_surely_its_own(
    fake, version, event, on, payload, ref
):
    server, scene = await fake("forgejo", version)
    job = await running(server, scene, event=event, ref=on, payload=payload)
    base = "refs/heads/stable" if ref == PULL else ""
    assert await scene.forge.cache_scope(job) == CacheScope("1", "acme/app", ref, MAIN, base)


async def test_an_earlier_attempt_has_no_scope(fake):
    server, scene = await fake("forgejo")
    job = await running(server, scene)
    assert await scene.forge.cache_scope(replace(job, handle="earlier")) is None


async def test_a_token_that_cannot_read_runs_is_told_what_it_lacks(fake):
    server, scene = await fake("forgejo")
    job = await running(server, scene)
    server.tokens[server.token] = {"write:organization"}
    with pytest.raises(Misconfigured, match="read:repository"):
        await scene.forge.cache_scope(job)


async def test_a_runner_with_no_handle_is_tied_to_its_job_if_its_pool_has_a_cache(fake):
    server, scene = await fake("forgejo")
    jobs, runners = server.queue(count=3), [await scene.registered() for _ in range(4)]
    assert [await scene.harness.take(runner) for runner in runners] == [True, True, True, False]
    assert await scene.forge.runner(runners[0]) == (Presence.BUSY, None)
    scene.forge.pools[POOL.name] = replace(POOL, has_cache=True)
    for runner, job in zip(runners, jobs, strict=False):
        _, found = await scene.forge.runner(runner)
        assert (found.id, found.runner) == (str(job.id), runner.name)
        assert job.log == ["received"]
    assert await scene.forge.runner(runners[3]) == (Presence.IDLE, None)
