"""Whose code a job runs, which only its run says."""

from dataclasses import replace

import pytest

from hostler.core.reports import Origin
from tests.forges.github.stage import SMALL
from tests.forges.github.test_scale_sets import listening, soon
from tests.support import until


@pytest.fixture
def hooked(stage):
    """Make an adapter that has only webhooks to find jobs by."""

    def make(view=SMALL):
        forge = stage.forge(view, scope="enterprise:megacorp")
        stage.hook(forge, "enterprises/megacorp")
        return forge

    return make


def run_to_its_end(stage, job):
    stage.world.start(stage.world.register("orgs/acme", f"r{job.id}", job.labels), job)
    stage.world.finish(job)


async def test_a_scan_has_origins_with_no_further_request(stage):
    for event in ("push", "pull_request"):
        stage.world.queue(["linux"], event=event)
    jobs = (await stage.forge().demand()).jobs
    assert [job.origin for job in jobs] == [Origin.PULL_REQUEST, Origin.REPOSITORY]
    assert not any(sent.path[-1].isdigit() for sent in stage.requests())


async def test_one_read_of_a_run_serves_its_later_webhooks_and_others_runs_cost_none(stage, hooked):
    forge, job = hooked(), stage.world.queue(["linux"], event="pull_request")
    stage.world.queue(["linux"], run=job.run)
    stage.world.queue(["windows"])
    for _ in range(2):
        assert not (await forge.demand()).jobs
    run_to_its_end(stage, job)
    assert stage.heard[-1].origin is Origin.PULL_REQUEST and len(stage.requests()) == 1


async def test_a_job_that_ended_before_its_run_was_read_is_reported_again(stage, hooked):
    forge = hooked()
    run_to_its_end(stage, stage.world.queue(["linux"]))
    assert (await forge.demand()).jobs == (replace(stage.heard[-1], origin=Origin.REPOSITORY),)
    assert not (await forge.demand()).jobs


async def test_a_queued_job_is_read_again_with_its_origin_if_its_pool_has_shapes(stage, hooked):
    forge = hooked(replace(SMALL, shape_keys=("ram",)))
    stage.world.queue(["linux"])
    assert (await forge.demand()).jobs == (replace(stage.heard[0], origin=Origin.REPOSITORY),)


async def test_a_run_that_cannot_be_read_fails_no_poll_and_is_given_up(stage, hooked):
    forge = hooked()
    stage.world.queue(["linux"])
    stage.switches.failing_repos["acme/app"] = 500
    for _ in range(6):
        assert not (await forge.demand()).problem
    assert len(stage.requests()) == 3


async def test_a_poll_does_not_wait_for_a_slow_run(stage, hooked, monkeypatch):
    forge = hooked()
    monkeypatch.setattr("hostler.forges.github.origins.POLL_WAITS", 0.01)
    run_to_its_end(stage, stage.world.queue(["linux"]))
    stage.switches.silent_repos.add("acme/app")
    assert not (await forge.demand()).jobs
    stage.switches.silent_repos.clear()

    async def polled():
        return (await forge.demand()).jobs

    assert [job.origin for job in await until(polled)] == [Origin.REPOSITORY]


async def test_many_runs_are_read_within_their_quota(stage, hooked):
    forge = hooked()
    for _ in range(70):
        stage.world.queue(["linux"])
    await forge.demand()
    assert 40 < len(stage.requests()) < 60


async def test_a_scale_sets_job_keeps_its_workflow_and_origin_when_it_is_read(stage):
    forge, watch = await listening(stage)
    stage.world.queue(["linux"], event="pull_request")
    await watch.counts(1)
    stage.take(await stage.register(forge))
    await soon(lambda: any(job.runner for job in watch.jobs.values()))
    (told,) = watch.jobs.values()
    for job in (told, await forge.job(told)):
        assert (job.workflow, job.name, job.origin) == ("ci.yml", "build", Origin.PULL_REQUEST)
