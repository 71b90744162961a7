"""Each adapter's runners for one repository, against the forge's fake."""

from dataclasses import replace

import pytest

from hostler.core.reports import Presence, RunnerRef
from hostler.errors import Misconfigured
from hostler.testing.fakes.forgejo import FakeForgejo
from hostler.testing.fakes.gitea import FakeGitea
from hostler.testing.fakes.gitlab.world import OWNER
from hostler.testing.forge_conformance import POOL
from tests.forges.act import FakeGiteaHarness, ForgejoHarness, RealGiteaHarness
from tests.forges.github.conftest import clock, github, stage  # noqa: F401
from tests.forges.github.stage import SMALL
from tests.forges.gitlab.conftest import gitlab  # noqa: F401
from tests.forges.gitlab.support import build


async def register(forge, repo="acme/deploy"):
    runner = RunnerRef("hostler-abc123-r1", "small", repo=repo)
    made = await forge.register(runner)
    return replace(runner, ref=made.ref, credentials=made.credentials)


async def assert_it_is_listed_read_and_removed(forge, runner):
    assert [(r.name, r.repo) for r in await forge.runners()] == [(runner.name, runner.repo)]
    assert (await forge.runner(runner))[0] in (Presence.IDLE, Presence.OFFLINE)
    assert await forge.deregister(replace(runner, ref="")) is True
    assert await forge.runners() == []


@pytest.fixture(params=["gitea", "forgejo"])
async def act(request, tmp_path):
    is_gitea = request.param == "gitea"
    async with FakeGitea() if is_gitea else FakeForgejo() as server:
        server.repos.append("acme/deploy")
        harness = (FakeGiteaHarness if is_gitea else ForgejoHarness)(server, "org:acme", tmp_path)
        harness.forge = harness.build()
        yield harness
        await harness.forge.close()


async def test_gitea_and_forgejo_give_it_only_its_repositorys_job(act):
    await assert_it_is_listed_read_and_removed(act.forge, await register(act.forge))
    runner = await register(act.forge)
    act.server.queue(POOL.labels, repo="acme/app")
    assert not await act.take(runner)
    (own,) = act.server.queue(POOL.labels, repo="acme/deploy")
    assert await act.take(runner) and own.status == "running"
    assert (await act.forge.runner(runner))[0] is Presence.BUSY


async def test_a_runner_of_a_deleted_repository_is_gone(act):
    runner = await register(act.forge)
    act.server.repos.remove("acme/deploy")
    # Hidden from the token, but the forge still knows it.
    assert (await act.forge.runner(runner))[0] is Presence.GONE
    with pytest.raises(Misconfigured, match="repo:acme/deploy exists"):
        await act.forge.deregister(runner)
    act.server.runners.clear()
    assert await act.forge.deregister(runner) is False


async def test_a_token_for_the_organisation_alone_is_told_what_it_lacks(act):
    forge = act.build(token=act.server.new_token("write:organization", "read:repository"))
    forge.pools["small"] = replace(forge.pools["small"], fenced=True)
    for call in (forge.check(), register(forge)):
        with pytest.raises(Misconfigured, match=r"^give .* write:repository.*share_machines"):
            await call
    assert "write:repository" in (await forge.advice())[0]
    await forge.close()
    assert act.server.runners == {}


async def test_gitlab_gives_it_only_its_projects_job(gitlab):  # noqa: F811
    gitlab.project("acme/deploy")
    forge = build(url=gitlab.url, token=gitlab.add_user({"acme": OWNER}).token, scope="group:acme")
    await assert_it_is_listed_read_and_removed(forge, await register(forge))
    runner = gitlab.runners[int((await register(forge)).ref)]
    gitlab.add_job("acme/app", ["linux"])
    assert gitlab.assign(runner) is None
    own = gitlab.add_job("acme/deploy", ["linux"])
    assert gitlab.assign(runner) is own
    with pytest.raises(Misconfigured, match="no project acme/gone"):
        await register(forge, "acme/gone")
    await forge.close()


async def test_github_gives_it_only_its_repositorys_job(stage):  # noqa: F811
    stage.world.add_repo("acme/deploy")
    forge = stage.forge()
    await assert_it_is_listed_read_and_removed(forge, await register(forge))
    runner = await register(forge)
    stage.world.queue(["linux"], repo="acme/app")
    assert stage.take(runner) is None
    own = stage.world.queue(["linux"], repo="acme/deploy")
    assert stage.take(runner) is own


async def test_githubs_default_group_still_keeps_out_a_public_repository(stage):  # noqa: F811
    stage.world.add_repo("acme/deploy")
    stage.world.public.add("acme/deploy")
    with pytest.raises(Misconfigured, match=r'add "acme/deploy" to pools\.small\.repos'):
        await register(stage.forge())
    assert await register(stage.forge(replace(SMALL, repos=("acme/deploy",))))


@pytest.mark.slow
async def test_a_real_gitea_refuses_a_token_that_only_reads_and_follows_a_rename(gitea, tmp_path):
    harness = RealGiteaHarness(gitea, repo := gitea.new_repo(), tmp_path)
    weak, forge = (
        harness.build(token=gitea.new_token("write:organization", f"{right}:repository"))
        for right in ("read", "write")
    )
    for each in (weak, forge):
        each.pools["small"] = replace(POOL, fenced=True, repos=(repo,) * (each is forge))
    with pytest.raises(Misconfigured, match="write:repository"):
        await weak.check()
    await forge.check()
    runner = await register(forge, repo)
    gitea.api("PATCH", f"/repos/{repo}", {"name": "renamed"})
    assert await forge.deregister(runner) is True
    assert gitea.runners(f"repo:{repo.partition('/')[0]}/renamed") == []
    await weak.close()
    await forge.close()
