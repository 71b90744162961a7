import random
from collections import defaultdict

import pytest

from hostler.core.reports import JobState
from hostler.errors import Throttled


@pytest.mark.parametrize("status", [403, 429])
async def test_an_exhausted_limit_is_named_and_no_call_is_made_until_its_reset(stage, status):
    stage.switches.rate_limit, stage.switches.limit_status = 2, status
    forge = stage.forge()
    await forge.runners()
    await stage.register(forge)
    for call in (forge.check, forge.runners, forge.demand, lambda: stage.register(forge)):
        with pytest.raises(Throttled, match=r"2 requests an hour is used up.*App") as caught:
            await call()
        assert 3500 < caught.value.retry_after <= 3601
    assert len(stage.requests()) == 3
    stage.clock.advance(caught.value.retry_after)
    await stage.register(forge)


@pytest.mark.parametrize("status", [403, 429])
@pytest.mark.parametrize(("header", "waits"), [(90, [90, 90, 90]), (None, [60, 120, 240])])
async def test_a_secondary_limit_is_waited_out(stage, status, header, waits):
    vars(stage.switches).update(points_per_minute=0, limit_status=status, retry_after=header)
    forge = stage.forge()
    for wait in waits:
        for _ in range(2):
            with pytest.raises(Throttled, match="secondary") as caught:
                await forge.runners()
            assert wait - 30 < caught.value.retry_after <= wait
        stage.clock.advance(wait)
    assert len(stage.requests()) == len(waits)
    stage.switches.points_per_minute = 900
    assert not (await forge.demand()).queued_complete  # registration goes first
    await stage.register(forge)
    assert len(stage.requests()) == len(waits) + 1


@pytest.mark.slow
async def test_polling_leaves_half_the_limit_to_registration_whoever_used_the_rest(stage):
    stage.switches.rate_limit = 100
    forges = [
        stage.forge(scope="repo:acme/app", webhook_secret=None, mode="webhook") for _ in "abcd"
    ]
    for _ in range(20):
        stage.world.queue(["linux"])
        stage.clock.advance(150)
        demands = [await forge.demand() for forge in forges]
    assert all("polling is paused" in d.problem and not d.queued_complete for d in demands)
    for _ in range(50 - len(forges)):
        await stage.register(forges[0])
        stage.clock.advance(1)


@pytest.mark.slow
async def test_a_server_with_no_rate_limit_is_still_polled_with_restraint(stage):
    stage.switches.rate_limit = None
    stage.add_repos(500)
    forge = stage.forge()
    for _ in range(5):
        await forge.demand()
    assert 10 < len(stage.requests()) < 50


@pytest.mark.slow
async def test_500_repos_and_1000_jobs_an_hour_use_under_half_of_5000_requests(stage):
    """Every request counts, even a 304. It is called as the core calls it, for two hours.

    Jobs take ten minutes on average. One delivery in fifty fails. As many jobs again go to
    GitHub's own runners.
    """
    stage.add_repos(500)
    forge, world, clock, dice = (
        stage.forge(**stage.app()),
        stage.world,
        stage.clock,
        random.Random(1),
    )
    stage.hook(forge, "app")
    traits, began = forge.traits, clock()
    tracked, mentioned, served, agenda, ours = {}, {}, set(), defaultdict(list), []

    def flaky():
        stage.switches.dropped = (
            {"queued", "in_progress", "completed"} if dice.random() < 0.02 else set()
        )

    async def start(runner, now):
        flaky()
        job = stage.take(runner)
        agenda[now + 5 * dice.randint(6, 234)].append((end, runner, job))

    async def end(runner, job, now):
        flaky()
        world.finish(job)
        if runner:
            await forge.deregister(runner)

    for now in range(0, 7200 + 300, 5):
        while len(ours) < min(now, 7200) / 3.6:
            flaky()
            repo = f"acme/r{dice.randrange(500)}"
            ours.append(world.queue(["linux"], repo=repo))
            hosted = world.queue(["ubuntu-latest"], repo=repo)
            agenda[now + 5 * dice.randint(6, 234)].append((end, None, hosted))
        for step, *arguments in agenda.pop(now, ()):
            await step(*arguments, now)
        stale = [j for j in tracked.values() if now - mentioned[j.id] >= traits.recheck_after]
        mentioned |= {job.id: now for job in stale}
        reports, stage.heard[:] = [*stage.heard, *(await forge.demand(stale)).jobs], []
        for job in reports:
            tracked[job.id], mentioned[job.id] = job, now
            if job.state is JobState.DONE:
                del tracked[job.id]
            if "linux" in job.labels and job.id not in served:
                served.add(job.id)
                agenda[now + 30].append((start, await stage.register(forge)))
        if now % traits.sweep_interval == 0:
            await forge.runners()
        clock.ahead += began + now + 5 - clock()

    assert len(ours) == 2000
    assert max(job.started_at - job.created_at for job in ours if job.started_at) < 3600
    assert all(job.started_at for job in ours)
    times = [exchange.at - began for exchange in stage.requests()]
    busiest = max(sum(s <= at < s + 3600 for at in times) for s in range(0, 3900, 60))
    print("requests in the busiest hour:", busiest)
    assert 1000 < busiest < 2500


async def test_the_limit_on_registration_tokens_holds_up_no_other_call(stage):
    stage.switches.registration_limit = 0
    forge = stage.forge()
    with pytest.raises(Throttled):
        await forge.check()
    assert await stage.register(forge)


async def test_a_long_list_of_runners_keeps_to_its_share(stage):
    vars(stage.switches).update(page_size=1, rate_limit=500)
    for number in range(10):
        stage.world.register("orgs/acme", f"other-{number}", ["linux"])
    forge = stage.forge()
    await stage.register(forge)
    with pytest.raises(Throttled, match="read less often"):
        for number in range(10):
            stage.world.register("orgs/acme", f"more-{number}", ["linux"])
            await forge.runners()
    assert stage.github.gateway.user.used < 50
    stage.clock.advance(3600)
    assert await forge.runners()
