from dataclasses import replace

import pytest

from hostler.core.reports import Presence, RunnerRef
from hostler.errors import Misconfigured, NoCapacity, OutcomeUnknown, Unavailable
from tests.forges.github.stage import pool


@pytest.fixture(params=["webhook", "scale_set"])
def mode(request):
    return request.param


@pytest.mark.parametrize("scope", ["repo:acme/app", "org:acme", "enterprise:megacorp"])
async def test_a_runner_has_exactly_its_pools_labels_in_any_scope(stage, mode, scope):
    forge = stage.forge(mode=mode, scope=scope)
    name = ["hostler-small"] if mode == "scale_set" else []
    await forge.check()
    runner = await stage.register(forge)
    assert stage.world.named(runner.name).labels == ("Linux", "x64", *name)
    stage.world.queue(["self-hosted", "linux"])
    assert stage.take(runner) is None
    job = stage.world.queue(["X64"])
    assert stage.take(runner) is job


@pytest.mark.parametrize("scope", ["org:acme", "enterprise:megacorp"])
async def test_a_pools_runner_group_goes_before_the_forges(stage, mode, scope):
    groups = [stage.world.add_group(name).id for name in ("Builders", "GPU & co")]
    pools = pool("a", "a"), pool("b", "b", runner_group="gpu & co")
    forge = stage.forge(*pools, mode=mode, scope=scope, runner_group="builders")
    runners = [await stage.register(forge, name) for name in "ab"]
    assert [stage.world.named(runner.name).group for runner in runners] == groups


async def test_a_registration_whose_reply_was_lost_is_removed_by_name(stage, mode):
    forge, runner = stage.forge(mode=mode), RunnerRef("hostler-abc123-x", "small")
    stage.switches.lose_registration_replies = 1
    with pytest.raises(OutcomeUnknown):
        await forge.register(runner)
    with pytest.raises(Unavailable, match="already exists"):
        await forge.register(runner)
    assert await forge.deregister(runner) is True
    assert not stage.world.runners


async def test_a_full_group_is_no_capacity(stage):
    stage.switches.group_size = 0
    with pytest.raises(NoCapacity, match="max limit"):
        await stage.register(stage.forge())


async def test_the_door_of_a_busy_runner_does_not_close(stage, mode):
    forge = stage.forge(mode=mode)
    runner = await stage.register(forge)
    stage.world.queue(["linux"])
    stage.take(runner)
    assert [await forge.close_door(runner) for _ in range(6)] == [False] * 6
    assert await forge.deregister(runner) is False
    assert (await forge.runner(runner))[0] is Presence.BUSY


async def test_after_a_stale_flag_lets_the_door_close_the_runner_is_gone_but_not_spent(stage, mode):
    stage.switches.busy_lag = 60
    forge = stage.forge(mode=mode)
    runner = await stage.register(forge)
    job = stage.world.queue(["linux"])
    stage.take(runner)
    stage.clock.advance(13)
    assert await forge.runner(runner) == (Presence.IDLE, None)
    assert await forge.close_door(runner) is True
    assert await forge.runner(runner) == (Presence.GONE, None)
    assert job.status == "in_progress"


async def test_a_job_that_names_the_runner_outweighs_its_stale_flag(stage):
    stage.switches.busy_lag = 60
    forge = stage.forge()
    stage.hook(forge)
    runner = await stage.register(forge)
    job = stage.world.queue(["linux"])
    stage.take(runner)
    presence, found = await forge.runner(runner)
    assert (presence, found.id, found.state) == (Presence.BUSY, str(job.id), "running")


async def test_a_runner_on_no_page_is_still_found_by_id(stage, mode):
    forge = stage.forge(mode=mode)
    runners = [await stage.register(forge) for _ in range(5)]
    stage.switches.page_size, stage.switches.shift_pages = 2, True
    assert runners[2].name not in [listed.name for listed in await forge.runners()]
    assert (await forge.runner(runners[2]))[0] is Presence.OFFLINE


async def test_a_used_runner_is_left_to_github_unless_the_sweep_finds_it(stage):
    stage.switches.linger = True
    forge = stage.forge()
    stage.hook(forge)
    runner = await stage.register(forge)
    stage.world.queue(["linux"])
    stage.world.finish(stage.take(runner))
    assert await forge.deregister(runner) is False
    assert stage.requests(method="DELETE") == []
    await forge.deregister(replace(runner, pool=""))
    assert await forge.runners() == []


async def test_a_runner_that_the_token_may_no_longer_see_is_not_taken_for_gone(stage):
    forge = stage.forge(scope="repo:acme/app")
    runner = await stage.register(forge)
    stage.world.queue(["linux"])
    stage.take(runner)
    stage.github.gateway.user.owner = "another"
    with pytest.raises(Misconfigured, match="Administration: write"):
        await forge.runner(runner)
