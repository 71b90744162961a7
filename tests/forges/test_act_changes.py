"""Repositories that move, ids that are used again, and scopes with many other runners."""

from dataclasses import replace

import pytest

from hostler.core.reports import JobState, Presence, RunnerRef
from hostler.testing.forge_conformance import POOL

both = pytest.mark.parametrize("kind", ["gitea", "forgejo"])


def states(demand):
    return [job.state for job in demand.jobs]


async def working(scene, repo=""):
    """A runner, of one repository or of the scope, and its job as the core would have it."""
    (job,) = await scene.queued()
    runner = RunnerRef("hostler-abc123-r1", POOL.name, handle=job.handle, repo=repo)
    made = await scene.forge.register(runner)
    runner = replace(runner, ref=made.ref, credentials=made.credentials)
    assert await scene.harness.take(runner)
    (job,) = await scene.jobs(JobState.RUNNING)
    return runner, replace(job, runner=runner.name)


def transfer(server, fate):
    server.repos.append("acme/other")
    server.move("acme/app", "far/app")
    if fate != "seen":
        server.hidden.add("far/app")
    if fate == "replaced":
        server.repos.append("acme/app")


@both
@pytest.mark.parametrize("repo", ["", "acme/app"], ids=["of the scope", "of the repository"])
@pytest.mark.parametrize("fate", ["seen", "hidden", "replaced"])
@pytest.mark.parametrize("restarted", [False, True])
async def test_a_job_that_leaves_the_scope_runs_while_its_runner_is_registered(
    fake, scene_of, kind, repo, fate, restarted
):
    server, scene = await fake(kind)
    runner, job = await working(scene, repo)
    transfer(server, fate)
    forge = scene_of(scene.harness).forge if restarted else scene.forge
    if not restarted:
        assert states(await forge.demand([job])) == [JobState.RUNNING]
    presence, fresh = await forge.runner(runner, job)
    assert presence is not Presence.SPENT and fresh.state is JobState.RUNNING
    for _ in range(2):
        assert states(await forge.demand()) == [JobState.RUNNING]
    by_id = await forge.job(job)
    assert by_id is None or by_id.state is JobState.RUNNING

    await scene.harness.finish(runner)
    assert JobState.RUNNING not in states(await forge.demand())
    assert (await forge.runner(runner, job))[0] is Presence.SPENT


@both
async def test_a_job_whose_runner_cannot_be_read_is_left_as_it_was(fake, kind):
    server, scene = await fake(kind)
    await working(scene)
    transfer(server, "hidden")
    server.faults.failing.add("runner")
    demand = await scene.forge.demand()
    assert (demand.jobs, demand.unread) == ((), ("acme/app",))
    assert "acme/app" in demand.problem


@both
async def test_an_inferred_end_has_no_conclusion(fake, kind):
    server, scene = await fake(kind)
    (job,) = await scene.queued()
    server.jobs.clear()
    ended = await scene.forge.job(replace(job, conclusion="failure"))
    assert (ended.state, ended.conclusion) == (JobState.DONE, "")


@both
async def test_after_a_cancel_and_a_rerun_the_old_runner_is_spent_and_the_job_queued(fake, kind):
    server, scene = await fake(kind)
    runner, job = await working(scene)
    server.cancel(server.jobs[0])
    server.rerun(server.jobs[0])
    assert states(await scene.forge.demand([job])) == [JobState.QUEUED]
    presence, fresh = await scene.forge.runner(runner, job)
    assert (presence, fresh.state, fresh.runner) == (Presence.SPENT, JobState.QUEUED, "")


@both
async def test_after_a_restore_the_old_runner_is_spent_and_its_ids_heirs_are_spared(fake, kind):
    server, scene = await fake(kind)
    runner, job = await working(scene)
    server.jobs.clear()
    heir = server.runners[int(runner.ref)]
    heir.name, heir.token, heir.job = "another", "another-token", None
    (other,) = server.queue(repo="acme/web")
    server.fetch_task(heir, {"requestKey": ""})
    presence, fresh = await scene.forge.runner(runner, job)
    assert presence is Presence.SPENT
    assert fresh is None or fresh.state is JobState.RUNNING
    await scene.forge.close_door(runner)
    await scene.forge.fail_job(runner, job)
    await scene.forge.deregister(runner)
    assert (other.status, heir.labels) == ("running", list(POOL.labels))
    assert list(server.runners.values()) == [heir]


@both
async def test_a_renamed_repository_is_served_after_a_restart_with_one_warning(
    fake, scene_of, kind, caplog
):
    server, before = await fake(kind, scope="repo:acme/app")
    server.move("acme/app", "acme/new")
    before.harness.repo = "acme/new"
    for scene in (before, scene_of(before.harness, scope="repo:acme/app")):
        caplog.clear()
        await scene.forge.check()
        runner, job = await scene.working()
        assert job.repo == "acme/new"
        await scene.harness.finish(runner)
        assert await scene.forge.deregister(await scene.registered()) is True
        (warning,) = caplog.messages
        assert 'scope = "repo:acme/new"' in warning and warning in await scene.forge.advice()


async def test_a_renamed_repositorys_webhooks_are_still_news(fake):
    server, scene = await fake("gitea", scope="repo:acme/app")
    server.move("acme/app", "acme/new")
    await scene.forge.demand()
    server.queue(repo="acme/new")
    assert [job.repo for job in scene.forge.webhook(*server.deliveries[-1])] == ["acme/new"]


@both
async def test_a_repository_that_takes_the_scopes_old_name_gets_the_runners(fake, kind):
    server, scene = await fake(kind, scope="repo:acme/app")
    await scene.registered()
    server.move("acme/app", "acme/old")
    if kind == "gitea":
        server.registration_tokens = {"repos/acme/old": server.registration_tokens.popitem()[1]}
    server.repos.append("acme/app")
    await scene.working()


@pytest.mark.parametrize(("version", "warnings"), [("1.25.5", 1), ("1.26.0", 1), ("1.27.0", 0)])
async def test_a_job_whose_labels_gitea_hides_is_warned_of_once(fake, caplog, version, warnings):
    server, scene = await fake("gitea", version)
    for _ in range(2):
        server.queue([], name="call")
        server.queue(["linux"])
        await scene.forge.demand()
    assert len(caplog.messages) == warnings
    assert all("call of acme/app" in said and "1.27" in said for said in caplog.messages)


async def test_9900_other_runners_cost_a_forgejo_poll_a_few_requests(fake):
    server, scene = await fake("forgejo")
    server.faults.forced_paging = True
    runner, _ = await scene.working()
    for number in range(9900):
        server.add_runner(f"other-{number}", "orgs/acme", [], False).online_at = 2e9
    server.calls.clear()
    demand = await scene.forge.demand()
    assert server.calls.total() <= 10 and demand.queued_complete
    assert [one.presence for one in demand.runners if one.name == runner.name] == [Presence.BUSY]
