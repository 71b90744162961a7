"""One broken or huge part of an organisation does not hide the rest."""

from contextlib import suppress

import pytest

from hostler.errors import AdapterError, Unavailable
from tests.forges.github.stage import states
from tests.support import until

pytestmark = pytest.mark.slow

POLLED = {"webhook_secret": None, "mode": "webhook"}
POLL = 5


@pytest.mark.parametrize("statuses", [[403], [451], [500], [403, 451, 500]], ids=str)
async def test_a_repository_that_fails_is_named_and_holds_up_no_other(stage, statuses):
    stage.add_repos(4)
    broken = stage.switches.failing_repos = {f"acme/r{n}": s for n, s in enumerate(statuses)}
    forge = stage.forge(**POLLED)
    for _ in range(60):
        job = stage.world.queue(["linux"], repo="acme/r3")
        demand = await forge.demand()
        assert states(demand.jobs)[job.id] == "queued"
        assert demand.queued_complete and sorted(demand.unread) == sorted(broken)
        assert all(repo in demand.problem for repo in broken)
        stage.world.finish(job)
        stage.clock.advance(POLL)
    assert len(stage.requests("/acme/r0/")) <= 10
    broken.clear()
    stage.clock.advance(60)
    demand = await forge.demand()
    assert (demand.unread, demand.problem) == ((), "")


async def test_a_quiet_scope_with_a_failing_repository_is_not_a_failed_read(stage):
    stage.add_repos(1)
    stage.switches.failing_repos = {"acme/app": 500}
    assert "acme/app" in (await stage.forge(**POLLED).demand()).problem


async def test_known_repositories_are_read_while_their_list_fails(stage):
    forge = stage.forge(**POLLED)
    await forge.demand()
    job = stage.world.queue(["linux"])
    stage.clock.advance(900)
    stage.switches.server_errors = 1
    demand = await forge.demand()
    assert states(demand.jobs) == {job.id: "queued"} and "/orgs/acme/repos" in demand.problem
    stage.clock.advance(60)
    assert not (await forge.demand()).problem


async def test_when_every_repository_fails_so_does_the_read_and_it_costs_little(stage):
    stage.add_repos(50)
    stage.switches.failing_repos = dict.fromkeys(stage.world.repos, 500)
    with pytest.raises(Unavailable, match="500"):
        await stage.forge(**POLLED).demand()
    assert len(stage.requests()) < 15


async def test_a_repository_that_hangs_is_named_and_holds_up_no_other(stage, monkeypatch):
    for name in ("STALLED_AFTER", "ROUND_TIMEOUT"):
        monkeypatch.setattr(f"hostler.forges.repo_reads.{name}", 0.01)
    stage.add_repos(1)
    stage.switches.silent_repos = {"acme/app"}
    forge, late = stage.forge(**POLLED), stage.world.queue(["linux"])
    for _ in range(3):
        job = stage.world.queue(["linux"], repo="acme/r0")
        demand = await forge.demand()
        assert states(demand.jobs)[job.id] == "queued"
        assert demand.unread == ("acme/app",) and "acme/app" in demand.problem
    stage.switches.silent_repos.clear()

    async def is_read():
        return late.id in states((await forge.demand()).jobs)

    await until(is_read)


async def test_a_slow_repository_is_waited_for_when_polls_are_too_far_apart(stage, monkeypatch):
    for name in ("STALLED_AFTER", "ROUND_TIMEOUT", "FRESH_FOR"):
        monkeypatch.setattr(f"hostler.forges.repo_reads.{name}", 0)
    stage.add_repos(1)
    stage.switches.silent_repos = {"acme/app"}
    forge, late = stage.forge(**POLLED), stage.world.queue(["linux"])
    assert (await forge.demand()).unread == ("acme/app",)
    stage.switches.silent_repos.clear()
    await until(lambda: not forge._poller._scanner.reads.unread)
    demand = await forge.demand()
    assert (states(demand.jobs), demand.unread) == ({late.id: "queued"}, ())


async def test_a_failing_repository_holds_up_no_others_recheck(stage):
    forge = stage.forge(scope="enterprise:megacorp")
    stage.hook(forge, "enterprises/megacorp")
    _, job = (stage.world.queue(["linux"], repo=repo) for repo in ("acme/broken", "acme/app"))
    stage.switches.failing_repos = {"acme/broken": 500}
    demand = await forge.demand(stage.heard)
    assert states(demand.jobs) == {job.id: "queued"} and "acme/broken" in demand.problem
    assert "acme/broken" in (await forge.demand()).problem


async def test_a_failing_repository_holds_up_no_others_missed_delivery(stage):
    stage.add_repos(80)
    forge = stage.forge()
    stage.hook(forge)
    await forge.demand()
    vars(stage.switches).update(dropped={"queued"}, failing_repos={"acme/r78": 500})
    _, job = (stage.world.queue(["linux"], repo=repo) for repo in ("acme/r78", "acme/r79"))
    stage.clock.advance(60)
    assert states((await forge.demand()).jobs) == {job.id: "queued"}


async def test_300_runs_for_other_runners_hide_no_job_of_ours(stage):
    stage.add_repos(1)
    for _ in range(300):
        stage.world.queue(["macos"])
    forge = stage.forge(**POLLED)
    first = await forge.demand()
    assert first.unread == ("acme/app",) and "acme/app" in first.problem
    for repo in ("acme/r0", "acme/app") * 3:
        stage.clock.advance(POLL)
        job = stage.world.queue(["linux"], repo=repo)
        assert job.id in states((await forge.demand()).jobs)


@pytest.mark.parametrize("fault", ["none", "the last page fails"])
async def test_9900_other_runners_cost_an_idle_hostler_little(stage, monkeypatch, fault):
    """A hundredth of the runners, on pages of one, make the same 99 pages."""
    stage.switches.page_size = 1
    for number in range(99):
        stage.world.register("orgs/acme", f"other-{number}", ["linux"])
    page = stage.github.gateway.page

    def all_but_the_last(request, *more):
        stage.switches.server_errors = int(request.query.get("page") == "98")
        return page(request, *more)

    if fault != "none":
        monkeypatch.setattr(stage.github.gateway, "page", all_but_the_last)
    forge = stage.forge(mode="scale_set")
    for minute in range(59):
        # One more changes `total_count`, and so every page's ETag. This does that, and adds none.
        for runner in stage.world.runners.values():
            runner.name = f"other-{runner.id}-{minute}"
        await forge.demand()
        with suppress(AdapterError):
            await forge.runners()
        stage.clock.advance(60)
    print("requests in an hour:", len(stage.requests()))
    assert len(stage.requests()) <= (100 if fault == "none" else 650)


async def test_a_long_list_is_read_again_once_a_runner_of_ours_may_be_in_it(stage):
    stage.switches.page_size = 1
    for number in range(10):
        stage.world.register("orgs/acme", f"other-{number}", ["linux"])
    forge = stage.forge(mode="scale_set")
    await forge.runners()
    runner = await stage.register(forge)
    for _ in range(2):
        stage.clock.advance(120)
        assert runner.name in [one.name for one in await forge.runners()]
