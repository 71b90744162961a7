"""Repositories that move or are hidden, and ids that are used again."""

from dataclasses import replace

import pytest

from hostler.core.reports import JobState, Presence
from tests.forges.github.stage import states

POLLED = {"webhook_secret": None, "mode": "webhook"}


def is_ended_by(demand, job):
    """As the core reads it."""
    if shown := [one for one in demand.jobs if one.id == job.id]:
        return shown[0].state is JobState.DONE
    return demand.running_complete and job.repo not in demand.unread


@pytest.mark.parametrize("replaced", [False, True])
async def test_a_job_whose_repository_is_transferred_runs_while_its_runner_does(stage, replaced):
    stage.add_repos(1)
    forge, job = stage.forge(**POLLED, **stage.app()), stage.world.queue(["linux"])
    runner = await stage.register(forge)
    stage.take(runner)
    (known,) = (await forge.demand()).jobs
    stage.world.move_repo("acme/app", "far/app")
    if replaced:
        stage.world.add_repo("acme/app")
    for _ in range(3):
        assert not is_ended_by(await forge.demand([known]), known)
        assert await forge.runner(runner, known) == (Presence.BUSY, None)
        stage.clock.advance(600)
    stage.world.finish(job)
    await forge.deregister(runner)
    demand = await forge.demand()
    assert is_ended_by(demand, known) and not demand.problem


async def test_an_inferred_end_has_no_conclusion(stage):
    forge, job = stage.forge(**POLLED), stage.world.queue(["linux"])
    (known,) = (await forge.demand()).jobs
    del stage.world.jobs[job.id]
    ended = await forge.job(replace(known, conclusion="failure"))
    assert (ended.state, ended.conclusion) == (JobState.DONE, "")


@pytest.mark.parametrize(("to", "repos"), [("acme/new", ["acme/new"]), ("far/app", [])])
async def test_a_moved_repositorys_job_is_demand_only_under_its_new_name(stage, to, repos):
    stage.add_repos(1)
    forge = stage.forge(**POLLED)
    await forge.demand()
    stage.world.move_repo("acme/app", to)
    stage.world.queue(["linux"], repo=to)
    for _ in range(2):
        assert [job.repo for job in (await forge.demand()).jobs] == repos


@pytest.mark.parametrize("mode", ["webhook", "scale_set"])
async def test_a_renamed_scope_is_warned_of_once(stage, caplog, mode):
    forge = stage.forge(scope="repo:acme/app", mode=mode)
    stage.world.move_repo("acme/app", "acme/new")
    for _ in range(2):
        await forge.runners()
    (warning,) = caplog.messages
    assert 'scope = "repo:acme/new"' in warning and warning in await forge.advice()


async def test_a_renamed_scope_is_served_and_its_webhooks_are_news(stage):
    stage.world.move_repo("acme/app", "acme/new")
    forge = stage.forge(scope="repo:acme/app")
    stage.hook(forge)
    await forge.check()
    job = stage.world.queue(["linux"], repo="acme/new")
    assert states(stage.heard) == states((await forge.demand()).jobs) == {job.id: "queued"}
    assert stage.take(await stage.register(forge)) is job


@pytest.mark.parametrize("mode", ["webhook", "scale_set"])
async def test_after_a_restore_another_runner_with_our_id_is_neither_believed_nor_removed(
    stage, mode
):
    forge = stage.forge(mode=mode)
    runner = await stage.register(forge)
    heir = stage.world.named(runner.name)
    heir.name, heir.online = "another", True
    assert await forge.runner(runner) == (Presence.GONE, None)
    assert await forge.close_door(runner) is True
    assert await forge.deregister(runner) is False
    assert list(stage.world.runners.values()) == [heir]
