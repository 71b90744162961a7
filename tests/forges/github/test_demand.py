import pytest

from hostler.errors import Misconfigured, Unavailable
from tests.forges.github.stage import states

REPO = "repo:acme/app"


async def test_a_repository_is_polled_completely(stage):
    forge, world = stage.forge(scope=REPO, webhook_secret=None, mode="webhook"), stage.world
    stage.switches.page_size = 2
    running = world.queue(["linux"])
    stage.take(await stage.register(forge))
    beside = [world.queue(["linux"], run=running.run) for _ in range(3)]
    gated = world.queue(["linux"], gated=True)
    queued = [world.queue(["linux"], run=gated.run), *(world.queue(["gpu"]) for _ in range(3))]
    world.queue(["linux"], repo="acme/other")
    demand = await forge.demand()
    assert demand.queued_complete and demand.running_complete
    expected = {job.id: "queued" for job in beside + queued}
    assert states(demand.jobs) == expected | {running.id: "running", gated.id: "blocked"}


async def test_polls_that_find_no_change_are_free(stage):
    forge = stage.forge(scope=REPO)
    job = stage.world.queue(["linux"])
    await forge.demand()
    used = stage.github.gateway.user.used
    for _ in range(10):
        demand = await forge.demand()
        assert demand.queued_complete and states(demand.jobs) == {job.id: "queued"}
    assert stage.github.gateway.user.used == used


async def test_a_run_that_leaves_the_lists_is_read_once_more(stage):
    forge = stage.forge(scope=REPO)
    job = stage.world.queue(["linux"])
    await forge.demand()
    stage.world.finish(job, "failure")
    (done,) = (await forge.demand()).jobs
    assert (done.state, done.conclusion) == ("done", "failure")
    assert (await forge.demand()).jobs == ()


async def test_a_complete_read_has_a_job_that_only_a_webhook_has_shown(stage, monkeypatch):
    forge = stage.forge(scope=REPO)
    stage.hook(forge)
    job = stage.world.queue(["linux"])
    monkeypatch.setattr(type(job.run), "status", "requested")
    demand = await forge.demand()
    assert demand.queued_complete and states(demand.jobs) == {job.id: "queued"}


async def test_a_failed_poll_never_claims_to_be_complete(stage):
    forge = stage.forge(scope=REPO)
    assert (await forge.demand()).queued_complete
    stage.switches.server_errors = 1
    with pytest.raises(Unavailable, match="502"):
        await forge.demand()
    assert (await forge.demand()).queued_complete


async def test_a_missing_permission_stays_reported_between_turns_of_the_rotation(stage):
    stage.add_repos(50)
    forge = stage.forge()
    del stage.github.gateway.user.permissions["actions"]
    for _ in range(40):
        with pytest.raises(Misconfigured, match="Actions: read"):
            await forge.demand()
    assert len(stage.requests()) < 35


async def test_a_large_organization_is_read_in_turn_and_never_claimed_complete(stage):
    stage.add_repos(30)
    forge = stage.forge()
    job = stage.world.queue(["linux"], repo="acme/r29")
    seen = {}
    for _ in range(4):
        demand = await forge.demand()
        assert not demand.queued_complete
        seen |= states(demand.jobs)
        stage.clock.advance(200)
    assert seen == {job.id: "queued"}


async def test_repositories_that_use_our_runners_are_read_first(stage):
    stage.add_repos(200)
    forge = stage.forge()
    stage.hook(forge)
    stage.world.finish(stage.world.queue(["linux"], repo="acme/r150"))
    stage.switches.unsent = {"queued"}
    job = stage.world.queue(["linux"], repo="acme/r150")
    assert states((await forge.demand()).jobs) == {job.id: "queued"}


@pytest.fixture
def large(stage):
    """An organization whose last repository the rotation does not reach within a test."""
    stage.add_repos(80)
    return "acme/r79"


@pytest.mark.parametrize("hook", ["orgs/acme", "app"])
@pytest.mark.parametrize("fault", [{"dropped": {"queued", "completed"}}, {"badly_signed": True}])
async def test_a_delivery_that_failed_is_recovered_once(stage, large, hook, fault):
    """None arrives, since that would bring the repository forward in the rotation."""
    forge = stage.forge(**stage.app("acme", "rival") if hook == "app" else {})
    stage.hook(forge, hook)
    await forge.demand()
    vars(stage.switches).update(fault)
    missed, over = (stage.world.queue(["linux"], repo=large) for _ in range(2))
    stage.world.finish(over)
    stage.world.queue(["ubuntu-latest"], repo=large)
    stage.world.queue(["linux"], repo="rival/app")
    stage.heard.clear()
    stage.clock.advance(60)
    demand = await forge.demand()
    assert (states(demand.jobs), demand.problem) == ({missed.id: "queued", over.id: "done"}, "")
    stage.clock.advance(60)
    await forge.demand()
    assert len(stage.requests("/deliveries/")) == 3
    assert len(stage.requests("/actions/jobs/")) == 2


@pytest.mark.slow
async def test_a_start_goes_back_to_when_deliveries_last_arrived(stage, large):
    stage.switches.page_size = 10
    hook = stage.github.webhooks.add("orgs/acme", "http://127.0.0.1/hooks/main", "", lambda *_: 202)
    for _ in range(40):
        stage.world.finish(stage.world.queue(["linux"], repo=large))
    hook.receiver = lambda *_: 502
    missed = [stage.world.queue(["linux"], repo=large) for _ in range(25)]
    stage.clock.advance(5 * 3600)
    demand = await stage.forge().demand()
    assert states(demand.jobs) == {job.id: "queued" for job in missed}
    assert sum(e.path.endswith("/deliveries") for e in stage.requests()) == 4


async def test_deliveries_that_cannot_be_read_are_a_problem_with_a_remedy(stage, large):
    forge = stage.forge()
    stage.hook(forge)
    del stage.github.gateway.user.permissions["organization_hooks"]
    assert "Webhooks: read" in (await forge.demand()).problem


async def test_tracked_jobs_of_one_run_are_rechecked_with_one_request(stage):
    forge = stage.forge(scope="enterprise:megacorp")
    stage.hook(forge, "enterprises/megacorp")
    first = stage.world.queue(["linux"])
    second = stage.world.queue(["linux"], run=first.run)
    known = list(stage.heard)
    stage.switches.unsent = {"completed"}
    stage.world.finish(first)
    demand = await forge.demand(known)
    assert states(demand.jobs) == {first.id: "done", second.id: "queued"}
    assert not demand.queued_complete and len(stage.requests("/jobs")) == 1


async def test_other_peoples_jobs_cannot_crowd_ours_out_of_the_rechecks(stage):
    forge = stage.forge(scope="enterprise:megacorp")
    stage.hook(forge, "enterprises/megacorp")
    hosted = [stage.world.queue(["ubuntu-latest"]) for _ in range(40)]
    ours = stage.world.queue(["linux"])
    seen = states((await forge.demand(stage.heard)).jobs)
    assert ours.id in seen and hosted[-1].id not in seen
    stage.clock.advance(500)
    assert hosted[-1].id in states((await forge.demand()).jobs)


async def test_a_job_queued_for_ever_in_a_run_that_has_ended_is_done(stage):
    forge = stage.forge(scope=REPO)
    job = stage.world.queue(["linux"])
    (known,) = (await forge.demand()).jobs
    job.run.abandoned = True
    assert states((await forge.demand()).jobs) == {job.id: "done"}
    stage.clock.advance(601)
    assert (await forge.job(known)).state == "done"


async def test_a_job_that_we_may_not_read_is_not_taken_for_done(stage):
    stage.hook(stage.forge(scope="enterprise:megacorp"), "enterprises/megacorp")
    stage.world.queue(["linux"], repo="rival/app")
    assert await stage.forge(**stage.app("acme")).job(stage.heard[0]) is None
