"""What Gitea and Forgejo must both do, beyond the conformance suite."""

from dataclasses import replace

import pytest
from aiohttp import web
from pydantic import ValidationError

from hostler.adapters import PoolView
from hostler.core.job_messages import LOST
from hostler.core.reports import JobState, Presence, RunnerRef
from hostler.errors import Misconfigured, OutcomeUnknown, Unavailable
from hostler.forges.forgejo import Forgejo
from hostler.forges.gitea import Gitea

pytestmark = pytest.mark.parametrize("kind", ["gitea", "forgejo"])


def config(kind, **changes):
    table = {"kind": kind, "url": "https://forge.invalid", "scope": "instance", "token": "t"}
    return {"gitea": Gitea, "forgejo": Forgejo}[kind].Config.model_validate(table | changes)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"scope": "acme"}, '"org:NAME"'),
        ({"scope": "org:"}, '"org:NAME"'),
        ({"scope": "org:.."}, '"org:NAME"'),
        ({"scope": "repo:acme"}, '"repo:OWNER/NAME"'),
        ({"scope": "repo:acme/app?x"}, '"repo:OWNER/NAME"'),
        ({"scope": "instance:acme"}, '"instance"'),
        ({"runner_version": "latest"}, "release number"),
        ({"runner_sha256": {"linux-amd64": "abc"}}, "64 hexadecimal"),
        ({"runner_sha256": {"x64": "a" * 64}}, "linux-amd64"),
        ({"runner_config": {"runner": {"labels": ["a"]}}}, "set the pool's `labels`"),
        ({"runner_config": {"level": "debug"}}, "level must be a table"),
    ],
)
def test_a_bad_key_is_refused_with_its_remedy(kind, changes, words):
    with pytest.raises(ValidationError, match=words):
        config(kind, **changes)


def test_keys_read_as_people_write_them(kind):
    read = config(
        kind, scope=" Org: Acme", url="https://f.invalid/api/v1/", runner_version="v1.2.3"
    )
    assert (read.scope, read.url, read.runner_version) == ("org:Acme", "https://f.invalid", "1.2.3")


async def test_a_pool_offers_the_names_of_its_labels_and_nothing_else(fake, kind):
    _, scene = await fake(kind)
    pool = PoolView("p", ("Linux", "big:host", "node:docker://node:22"))
    assert scene.forge.offer(pool) == {"Linux", "big", "node"}
    for bad in ([], [""], ["a:vm"], ["a:docker"], ["a,b"], ["a", "a:docker://b"], ["(no runs-on)"]):
        with pytest.raises(ValueError, match="label"):
            scene.forge.offer(PoolView("p", tuple(bad)))


@pytest.mark.parametrize(
    ("scope", "repos"),
    [
        ("instance", {"acme/app", "acme/web", "root/own"}),
        ("org:ACME", {"acme/app", "acme/web"}),
        ("user", {"root/own"}),
        ("repo:acme/web", {"acme/web"}),
    ],
)
async def test_each_scope_sees_and_serves_its_own_jobs(fake, kind, scope, repos):
    server, scene = await fake(kind, scope=scope)
    for repo in ("acme/app", "acme/web", "root/own"):
        server.queue(repo=repo)
    server.queue(blocked=True)
    await scene.forge.check()
    assert sorted(job.repo for job in await scene.jobs(JobState.QUEUED)) == sorted(repos)
    while await scene.harness.take(await scene.registered()):
        pass
    assert {job.repo for job in server.jobs if job.runner} == repos


async def test_the_other_kind_of_server_is_named_with_the_kind_to_set(fake, kind):
    other = {"gitea": "forgejo", "forgejo": "gitea"}[kind]
    server, _ = await fake(other)
    _, scene = await fake(kind, url=server.url, token=server.token)
    for call in (scene.forge.check, scene.forge.demand):
        with pytest.raises(Misconfigured, match=f'is {other.title()} .*set kind = "{other}"'):
            await call()


async def test_a_server_that_is_too_old_is_told_what_to_upgrade_to(fake, kind):
    old, needed = {"gitea": ("1.24.7", "1.25"), "forgejo": ("14.0.2", "15.0")}[kind]
    _, scene = await fake(kind, old)
    with pytest.raises(Misconfigured, match=f"{old}.*upgrade it to {needed}"):
        await scene.forge.check()


async def test_a_server_that_is_no_forge_is_named(fake, serve, kind):
    async def front_page(_):
        return web.Response(text="<html>")

    _, scene = await fake(kind, url=await serve(front_page))
    with pytest.raises(Misconfigured, match=f"is not a {kind.title()}"):
        await scene.forge.check()


async def test_a_token_that_only_reads_is_told_what_it_lacks(fake, scene_of, kind):
    server, scene = await fake(kind)
    reader = scene_of(scene.harness, token=server.new_token("read:organization"))
    with pytest.raises(Misconfigured, match="an owner of acme, with write:organization"):
        await reader.forge.check()


@pytest.mark.parametrize(
    ("scope", "words"), [("org:typo", "org:typo exists"), ("user:other", "token is root's")]
)
async def test_a_scope_that_the_token_cannot_serve_is_named(fake, kind, scope, words):
    _, scene = await fake(kind, scope=scope)
    with pytest.raises(Misconfigured, match=words):
        await scene.forge.check()


async def test_a_404_that_is_not_about_the_runner_does_not_end_it(fake, kind):
    server, scene = await fake(kind)
    runner = await scene.registered()
    server.repos.clear()
    for call in (scene.forge.runner, scene.forge.deregister):
        with pytest.raises(Misconfigured):
            await call(runner)


async def test_a_runner_outside_a_changed_scope_may_still_finish_its_job(fake, scene_of, kind):
    server, scene = await fake(kind)
    runner, _ = await scene.working()
    narrowed = scene_of(scene.harness, scope="repo:acme/app").forge
    assert (await narrowed.runner(runner))[0] is Presence.GONE
    server.cancel(server.jobs[0])
    assert (await narrowed.runner(runner))[0] is Presence.SPENT


async def test_anothers_runner_under_our_old_id_is_left_alone(fake, kind):
    server, scene = await fake(kind)
    theirs = await scene.registered()
    assert not await scene.forge.deregister(RunnerRef("ours", "small", theirs.ref))
    assert len(server.runners) == 1


async def test_a_registration_whose_reply_is_lost_is_found_on_any_page(fake, kind):
    server, scene = await fake(kind)
    server.faults.forced_paging, server.faults.page_size = True, 2
    for _ in range(4):
        await scene.registered()
    server.faults.lost_replies.update(["Register", "create_runner"])
    with pytest.raises(OutcomeUnknown):
        await scene.forge.register(RunnerRef("lost", "small"))
    assert await scene.forge.deregister(RunnerRef("lost", "small"))
    assert len(server.runners) == 4


async def test_a_runner_missing_from_a_broken_list_is_not_taken_as_gone(fake, kind):
    server, scene = await fake(kind)
    server.faults.forced_paging, server.faults.page_size = True, 1
    _, last = await scene.registered(), await scene.registered()
    server.faults.after_page = lambda _: server.faults.failing.add("runners")
    with pytest.raises(Unavailable):
        await scene.forge.deregister(replace(last, ref=""))


async def test_deregistering_a_dead_runner_fails_its_job_and_no_other(fake, kind):
    server, scene = await fake(kind)
    server.faults.stale_busy = True
    server.queue(run=["true"], name="twin"), server.queue(run=["true"], name="twin")
    dead, alive, idle = [await scene.registered() for _ in range(3)]
    assert [await scene.harness.take(runner) for runner in (dead, alive, idle)] == [1, 1, 0]
    assert await scene.forge.deregister(idle) is True
    assert await scene.forge.deregister(dead) is False
    assert [job.status for job in server.jobs] == ["failure", "running"]
    assert [job.log for job in server.jobs] == [
        ["received", f"::error::hostler: {LOST}"],
        ["received"],
    ]
