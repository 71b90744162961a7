import hmac
import random

import pytest

from hostler.core.reports import JobState, Presence
from hostler.errors import BadPayload, Misconfigured, Unavailable
from hostler.forges.gitea.forge import MAX_RECHECKS
from tests.forges.act import SECRET


def ids(jobs):
    return {str(job.id) for job in jobs}


@pytest.mark.parametrize(("version", "requests"), [("1.25.5", 1), ("1.26.0", 5)])
async def test_a_long_queue_is_read_whole_with_or_without_forced_paging(fake, version, requests):
    server, scene = await fake("gitea", version)
    jobs = server.queue(count=120)
    demand = await scene.forge.demand()
    assert ids(demand.jobs) == ids(jobs) and len(demand.jobs) == 120
    assert demand.queued_complete and demand.running_complete
    assert server.calls["jobs"] == requests + 1  # for the new run's blocked jobs


async def test_blocked_jobs_are_listed_once_for_each_run_and_never_while_idle(fake):
    server, scene = await fake("gitea", "1.26.0")
    server.queue(count=120, blocked=True)  # as behind an approval
    assert (await scene.forge.demand()).blocked == () and server.calls["jobs"] == 1
    stages = {"build": {"runs-on": "a"}, "test": {"runs-on": "b", "needs": ["build"]}}
    build, test, caller = server.run_workflow(stages | {"call": stages["test"]}, event="schedule")
    caller.labels = []
    demand = await scene.forge.demand()
    assert [(job.id, job.scheduled) for job in demand.jobs] == [(str(build.id), True)]
    assert [(job.id, job.labels) for job in demand.blocked] == [(str(test.id), {"b"})]
    before = server.calls["jobs"]
    assert (await scene.forge.demand()).blocked == () and server.calls["jobs"] == before + 1


async def test_a_new_runs_blocked_jobs_cost_few_requests_however_many_others_are_blocked(fake):
    server, scene = await fake("gitea", "1.26.0")
    server.queue(count=420, blocked=True)
    wave = {f"test {n}": {"runs-on": "b", "needs": ["build"]} for n in range(60)}
    _, *tests = server.run_workflow({"build": {"runs-on": "a"}, **wave})
    assert [job.id for job in (await scene.forge.demand()).blocked] == [str(t.id) for t in tests]
    assert server.calls["jobs"] == 1 + 3


async def test_a_read_that_says_complete_has_every_job_that_waited_throughout(fake):
    server, scene = await fake("gitea", "1.26.0")
    server.faults.page_size, dice, verdicts = 3, random.Random(1), set()
    server.queue(count=10)

    def shift(_):
        # The length stays the same, so no count gives it away.
        if dice.random() < 0.25:
            server.cancel(dice.choice([job for job in server.jobs if not job.done]))
            server.queue()

    server.faults.after_page = shift
    for _ in range(25):
        before = list(server.jobs)
        demand = await scene.forge.demand()
        verdicts.add(demand.queued_complete)
        if demand.queued_complete:
            assert ids(job for job in before if not job.done) <= ids(demand.jobs)
    assert verdicts == {True, False}


async def test_queued_jobs_come_back_when_running_ones_cannot_be_read(fake):
    server, scene = await fake("gitea")
    runner, _ = await scene.working()
    jobs = server.queue(count=60)
    server.faults.failing.add("running_jobs")
    server.faults.stale_busy = True
    demand = await scene.forge.demand()
    assert ids(demand.jobs) == ids(jobs)
    assert (demand.queued_complete, demand.running_complete) == (True, False)
    assert "database is locked" in demand.problem
    for call in (scene.forge.runner, scene.forge.deregister):
        with pytest.raises(Unavailable):
            await call(runner)


async def test_a_job_is_named_in_full_with_one_look_at_its_run(fake):
    server, scene = await fake("gitea")
    server.queue(["linux"], workflow="release.yml", name="pack")
    await scene.forge.demand()
    (job,) = (await scene.forge.demand()).jobs
    assert (job.repo, job.run, job.workflow, job.name) == ("acme/app", "1", "release.yml", "pack")
    assert job.url.startswith(f"{server.url}/acme/app/actions/runs/1")
    assert server.calls["runs"] == 1
    server.faults.failing |= {"runs", "run"}
    server.queue()
    assert [job.workflow for job in (await scene.forge.demand()).jobs] == ["release.yml", ""]


async def test_many_unlisted_jobs_are_found_in_lists_and_only_a_few_are_read_by_id(fake):
    server, scene = await fake("gitea")
    known = await scene.queued(count=30)
    for job in server.jobs[10:]:
        server.cancel(job)
    for job in server.jobs[:10]:
        job.status = "blocked"
    ended = [job for job in (await scene.forge.demand(known)).jobs if job.state is JobState.DONE]
    assert (len(ended), server.calls["job"]) == (20, MAX_RECHECKS)
    assert {job.conclusion for job in ended} == {"cancelled"}


async def test_a_runner_with_a_job_is_busy_whatever_its_flag_says(fake):
    server, scene = await fake("gitea")
    server.faults.stale_busy = True
    runner, job = await scene.working()
    assert [listed.presence for listed in await scene.forge.runners()] == [Presence.IDLE]
    assert await scene.forge.runner(runner) == (Presence.BUSY, job)


async def test_a_job_in_a_repository_that_is_gone_is_done(fake):
    server, scene = await fake("gitea")
    scene.harness.repo = "acme/web"
    (job,) = await scene.queued()
    server.repos.remove("acme/web")
    assert await scene.forge.job(job) is None  # still listed, so merely hidden
    server.jobs.clear()
    assert (await scene.forge.job(job)).state is JobState.DONE


async def test_a_rotated_registration_token_costs_one_try(fake):
    server, scene = await fake("gitea")
    await scene.registered(), await scene.registered()
    assert server.calls["registration_token"] == 1
    server.registration_tokens.clear()
    with pytest.raises(Unavailable):
        await scene.registered()
    assert (await scene.registered()).ref


@pytest.mark.parametrize("lost", [1, 2])
async def test_lost_jobs_run_again_together_once_their_run_has_ended(fake, lost):
    server, scene = await fake("gitea", "1.26.0", reruns=1)
    await scene.forge.check()
    jobs = await scene.queued(count=3)
    for job in server.jobs[:2]:
        server.end(job, "failure")
    assert await scene.forge.rerun(jobs[:lost]) is False
    server.end(server.jobs[2], "success")
    assert await scene.forge.rerun(jobs[:lost]) is True
    assert ids(await scene.jobs(JobState.QUEUED)) == ids(jobs[:lost])


async def test_check_says_that_1_25_cannot_rerun(fake):
    _, scene = await fake("gitea", reruns=1)
    with pytest.raises(Misconfigured, match=r"1\.26 or later, or remove `reruns`"):
        await scene.forge.check()


@pytest.mark.parametrize(
    ("scope", "ours"),
    [
        ("instance", ["acme/app", "acme/app2", "acme2/app", "root/own"]),
        ("org:Acme", ["acme/app", "acme/app2"]),
        ("repo:acme/app", ["acme/app"]),
        ("user", ["root/own"]),
    ],
)
async def test_an_instance_wide_hook_is_news_only_of_our_scope(fake, scope, ours):
    server, scene = await fake("gitea", scope=scope)
    await scene.forge.demand()
    for repo in ("acme/app", "acme/app2", "acme2/app", "root/own"):
        server.queue(repo=repo)
    reports = [scene.forge.webhook(*delivery) for delivery in server.deliveries]
    assert [jobs[0].repo for jobs in reports if jobs is not None] == ours


async def test_a_blocked_job_is_not_demand_and_other_events_are_ignored(fake):
    server, scene = await fake("gitea")
    server.queue(blocked=True)
    ((headers, body),) = server.deliveries
    assert [job.state for job in scene.forge.webhook(headers, body)] == [JobState.BLOCKED]
    assert scene.forge.webhook(headers | {"x-gitea-event": "push"}, body) is None
    signature = hmac.digest(SECRET.encode(), b"{}", "sha256").hex()
    with pytest.raises(BadPayload, match="workflow_job"):
        scene.forge.webhook(headers | {"x-gitea-signature": signature}, b"{}")
