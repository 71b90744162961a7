import hmac
from dataclasses import replace

import pytest
from pydantic import ValidationError

from hostler.core.reports import JobState, Presence, RunnerReport
from hostler.testing.forge_conformance import POOL
from tests.core.world import World, pool
from tests.forges.act import SECRET


async def test_a_runner_with_a_handle_takes_that_job_and_no_other(fake):
    server, scene = await fake("forgejo")
    _, second = sorted(await scene.queued(count=2), key=lambda job: job.id)
    runner = await scene.registered(second.handle)
    assert await scene.harness.take(runner)
    assert [job.status for job in server.jobs] == ["waiting", "running"]
    presence, job = await scene.forge.runner(runner)
    assert (presence, job.id, job.runner) == (Presence.BUSY, second.id, runner.name)


async def test_a_runner_whose_job_another_took_is_not_credited_with_it(fake):
    _, scene = await fake("forgejo")
    _, job = await scene.working()
    late = await scene.registered(job.handle)
    assert not await scene.harness.take(late)
    assert await scene.forge.runner(late, job) == (Presence.IDLE, job)
    assert await scene.forge.deregister(late) is True
    assert await scene.jobs(JobState.RUNNING) == [job]


async def test_demand_says_which_runners_are_busy_and_stands_without_them(fake):
    server, scene = await fake("forgejo")
    runner, job = await scene.working()
    busy = RunnerReport(runner.name, Presence.BUSY, runner.ref)
    assert (await scene.forge.demand()).runners == (busy,)
    server.faults.failing.add("runners")
    demand = await scene.forge.demand()
    assert (demand.jobs, demand.runners, demand.queued_complete) == ((job,), (), True)
    assert "database is locked" in demand.problem


async def test_polls_name_the_jobs_of_listening_runners_with_a_few_requests_each(fake):
    server, scene = await fake("forgejo")
    jobs, runners = server.queue(count=12), [await scene.registered() for _ in range(13)]
    assert [await scene.harness.take(runner) for runner in runners] == [True] * 12 + [False]
    named = {}
    for _ in jobs:
        tries = server.calls["UpdateLog"]
        named |= {job.id: job.runner for job in (await scene.forge.demand()).jobs if job.runner}
        assert server.calls["UpdateLog"] - tries <= 16
    assert named == {str(job.id): job.runner.name for job in jobs}
    assert server.calls["UpdateLog"] == tries
    assert (await scene.forge.runner(runners[-1]))[0] is Presence.IDLE


async def test_a_job_without_runs_on_fits_no_pool(fake):
    _, scene = await fake("forgejo")
    (job,) = await scene.queued([])
    assert not job.labels <= scene.forge.offer(POOL)


async def test_a_rerun_is_a_new_attempt_that_an_old_loss_cannot_fail(fake):
    server, scene = await fake("forgejo", "17.0.0")
    old_runner, old = await scene.working()
    server.end(server.jobs[0], "failure")
    server.rerun(server.jobs[0])
    (new,) = await scene.jobs(JobState.QUEUED)
    assert (new.id, new.attempt) == (old.id, old.attempt + 1) and new.handle != old.handle
    assert await scene.harness.take(await scene.registered(new.handle))
    assert await scene.forge.fail_job(old_runner, old)
    assert server.jobs[0].status == "running"


async def test_names_are_looked_up_once_and_a_narrow_token_does_without(fake, scene_of):
    server, scene = await fake("forgejo", "17.0.0")
    server.queue(count=2, workflow="release.yml")
    await scene.forge.demand()
    job = (await scene.forge.demand()).jobs[0]
    assert (job.repo, job.run, job.workflow) == ("acme/app", "1", "release.yml")
    assert (server.calls["repository"], server.calls["run"]) == (1, 1)
    narrow = scene_of(scene.harness, token=server.new_token("write:organization")).forge
    assert (await narrow.demand()).jobs[0].repo == "#1"


async def test_a_run_is_cancelled_only_once_nothing_else_in_it_is_live(fake):
    server, scene = await fake("forgejo", "17.0.0")
    job, _ = sorted(await scene.queued(count=2), key=lambda job: job.id)
    dead, alive = await scene.registered(job.handle), await scene.registered()
    assert await scene.harness.take(dead)
    del server.runners[int(dead.ref)]
    assert await scene.forge.fail_job(dead, job) is False
    assert await scene.harness.take(alive)
    assert await scene.forge.fail_job(dead, job) is False
    await scene.harness.finish(alive)
    assert await scene.forge.fail_job(dead, job) is True
    assert [job.status for job in server.jobs] == ["cancelled", "success"]


async def test_any_signed_event_is_worth_a_read(fake):
    _, scene = await fake("forgejo")
    signature = hmac.digest(SECRET.encode(), b"{}", "sha256").hex()
    assert scene.forge.webhook({"x-forgejo-signature": signature}, b"{}") == ()


async def test_reruns_are_refused_since_no_api_has_them(fake):
    with pytest.raises(ValidationError, match="no API to re-run"):
        await fake("forgejo", reruns=1)


class Unnamed(World):
    """As on Forgejo, no job names its runner, and a runner that holds one can read as idle."""

    def shown(self, job):
        return replace(job.report(), runner="")

    def presence(self, runner):
        return Presence.IDLE if runner.registered else Presence.SPENT


@pytest.mark.parametrize("fate", ["held", "finished", "taken by another"])
def test_a_loss_that_only_deregistration_reveals_is_reported(fate):
    world = Unnamed(pool(calls_home=False))
    world.assigning = False
    (job,) = world.queue(handles=True)
    world.wait(world.boot + 1)
    (runner,) = world.runners.values()
    if fate == "taken by another":
        job.state = JobState.RUNNING
    else:
        world.give(job, runner)
    if fate == "finished":
        world.finish(job)
    world.power_off(runner.machine)
    world.wait(1200)
    assert world.state.runners == {}
    losses = [(d.job, d.warning) for d in world.decisions if d.kind == "job.lost"]
    assert losses == ([("main/1", True)] if fate == "held" else [])
