from dataclasses import replace

import pytest
from aiohttp import web

from hostler.core.reports import JobState
from hostler.errors import BadPayload, Misconfigured, Unavailable
from hostler.testing.fakes.gitlab.world import OWNER, WAITING
from tests.forges.gitlab.support import SECRET, by_id, delivery, working


def states(demand):
    return {number: job.state for number, job in by_id(demand).items()}


async def test_a_group_covers_its_subgroups_and_nothing_that_its_runners_cannot_serve(
    gitlab, forge
):
    ours = [gitlab.add_job(path) for path in ("acme/app", "acme/team/deep/lib")]
    gitlab.add_job("acme-other/app")
    gitlab.add_job("partner/app").project.shared_with.add("acme")
    gitlab.add_job("acme/old").project.archived = True
    gitlab.add_job("acme/no-ci").project.jobs_enabled = False
    gitlab.add_job("acme/own-runners").project.group_runners_enabled = False
    demand = await forge("group:ACME").demand()
    assert set(by_id(demand)) == {job.id for job in ours}
    assert demand.queued_complete and demand.running_complete


async def test_an_instance_skips_projects_that_turned_its_runners_off(gitlab, forge):
    ours = gitlab.add_job("anyone/app")
    gitlab.add_job("acme/app").project.shared_runners_enabled = False
    assert set(by_id(await forge("instance").demand())) == {ours.id}


async def test_a_report_names_the_project_pipeline_and_job(gitlab, forge):
    job = gitlab.add_job("acme/app", ["linux"], name="unit", pipeline=9)
    (report,) = (await forge("repo:acme/app").demand()).jobs
    assert (report.repo, report.run, report.name) == ("acme/app", "9", "unit")
    assert report.url == f"{gitlab.url}/acme/app/-/jobs/{job.id}"


async def test_a_new_pipelines_later_jobs_are_listed_once_and_a_schedule_is_named(gitlab, forge):
    adapter = forge("repo:acme/app")
    gitlab.add_job("acme/app", pipeline=8, status="created")  # as behind a manual job
    assert (await adapter.demand()).blocked == ()
    gitlab.add_job("acme/app", pipeline=9, source="schedule")
    later = gitlab.add_job("acme/app", ["gpu"], pipeline=9, status="created")
    demand = await adapter.demand()
    assert [job.scheduled for job in demand.jobs] == [True]
    assert [(job.id, job.labels) for job in demand.blocked] == [(str(later.id), {"gpu"})]
    assert (await adapter.demand()).blocked == ()


@pytest.mark.parametrize("status", WAITING)
async def test_a_job_that_waits_for_anything_but_a_runner_is_not_demand(gitlab, forge, status):
    adapter, job = forge(), gitlab.add_job("acme/app")
    await adapter.demand()
    gitlab.move(job, status)
    assert states(await adapter.demand()) == {job.id: JobState.BLOCKED}
    assert (await adapter.demand()).jobs == ()


async def test_a_pending_job_that_a_runner_already_holds_is_not_demand(gitlab, forge):
    gitlab.two_phase_commit = True
    runner, job, report = await working(gitlab, forge())
    assert job.status == "pending"
    assert (report.state, report.runner) == (JobState.RUNNING, runner.name)


async def test_a_job_that_is_being_cancelled_still_runs(gitlab, forge):
    _, job, _ = await working(gitlab, forge())
    gitlab.cancel(job)
    assert states(await forge().demand()) == {job.id: JobState.RUNNING}


async def test_a_server_from_before_canceling_is_polled_too(gitlab, forge):
    gitlab.version = (16, 4)
    jobs = [gitlab.add_job(f"acme/p{n}") for n in range(3)]
    assert set(by_id(await forge().demand())) == {job.id for job in jobs}


async def test_a_finished_job_is_reported_done_once_with_its_runner_and_result(gitlab, forge):
    adapter = forge()
    runner, job, _ = await working(gitlab, adapter)
    gitlab.move(job, "failed")
    await adapter.deregister(runner)
    (report,) = (await adapter.demand()).jobs
    assert (report.state, report.conclusion, report.runner) == (
        JobState.DONE,
        "failed",
        runner.name,
    )
    assert (await adapter.demand()).jobs == ()


async def test_many_jobs_that_end_together_cost_one_request(gitlab, forge):
    adapter, jobs = forge(), [gitlab.add_job("acme/app") for _ in range(40)]
    await adapter.demand()
    for job in jobs:
        gitlab.cancel(job)
    gitlab.requests.clear()
    assert states(await adapter.demand()) == {job.id: JobState.DONE for job in jobs}
    assert len(gitlab.requests) == 2


async def test_after_a_restart_rechecked_jobs_are_accounted_for(gitlab, forge):
    ended, closed = gitlab.add_job("acme/app"), gitlab.add_job("acme/lib")
    known = (await forge().demand()).jobs
    gitlab.cancel(ended)
    closed.project.group_runners_enabled = False
    expected = {ended.id: JobState.DONE, closed.id: JobState.BLOCKED}
    assert states(await forge().demand(known)) == expected


@pytest.mark.parametrize("keyset", [True, False])
async def test_a_list_that_shifts_while_it_is_read_is_whole_or_says_not(gitlab, forge, keyset):
    gitlab.keyset_paging = keyset
    jobs = [gitlab.add_job("acme/app") for _ in range(150)]

    def newest_ends_after_page_one(request):
        if {"cursor", "page"} & request.query.keys():
            gitlab.cancel(jobs[-1])

    gitlab.intercept = newest_ends_after_page_one
    demand = await forge().demand()
    assert (len(demand.jobs), demand.queued_complete) == ((150, True) if keyset else (149, False))


async def test_paging_keeps_to_our_url_when_gitlab_knows_itself_by_another(gitlab, forge):
    gitlab.external_url = f"{gitlab.url}/elsewhere"
    for _ in range(101):
        gitlab.add_job("acme/app")
    assert len((await forge().demand()).jobs) == 101


async def test_one_failing_project_leaves_the_rest_read(gitlab, forge):
    good, bad = gitlab.add_job("acme/app"), gitlab.add_job("acme/lib")
    failing = f"/projects/{bad.project.id}/jobs"
    gitlab.intercept = lambda r: web.Response(status=502) if r.path.endswith(failing) else None
    demand = await forge().demand()
    assert set(by_id(demand)) == {good.id}
    assert demand.unread == ("acme/lib",) and "502" in demand.problem
    with pytest.raises(Unavailable, match="502"):
        await forge("project:acme/lib").demand()


async def test_an_answer_of_the_wrong_shape_is_not_an_empty_queue(gitlab, forge):
    gitlab.intercept = lambda r: web.json_response({}) if r.path.endswith("/jobs") else None
    with pytest.raises(Unavailable, match="unexpected answer"):
        await forge().demand()


async def test_a_project_whose_jobs_we_may_not_read_is_named(gitlab, forge):
    gitlab.project("acme/app").jobs_enabled = False
    with pytest.raises(Misconfigured, match="jobs of acme/app"):
        await forge("project:acme/app").demand()


async def test_a_new_project_is_found_at_the_next_refresh(gitlab, forge, clock):
    adapter = forge()
    await adapter.demand()
    job = gitlab.add_job("acme/new")
    assert (await adapter.demand()).jobs == ()
    clock.now += 300
    assert set(by_id(await adapter.demand())) == {job.id}


async def test_a_project_that_a_listing_skipped_is_kept(gitlab, forge, clock):
    adapter, job = forge(), gitlab.add_job("acme/app")
    await adapter.demand()
    gitlab.intercept = lambda r: web.json_response([]) if r.path.endswith("/projects") else None
    clock.now += 300
    assert states(await adapter.demand()) == {job.id: JobState.QUEUED}


async def test_a_project_that_leaves_the_group_sees_its_running_job_out(gitlab, forge, clock):
    adapter = forge()
    _, running, _ = await working(gitlab, adapter)
    queued = gitlab.add_job("acme/app")
    await adapter.demand()
    running.project.path = "elsewhere/app"
    gitlab.add_job("elsewhere/app")
    clock.now += 300
    expected = {running.id: JobState.RUNNING, queued.id: JobState.BLOCKED}
    assert states(await adapter.demand()) == expected
    gitlab.move(running, "success")
    assert states(await adapter.demand()) == {running.id: JobState.DONE}
    gitlab.requests.clear()
    await adapter.demand()
    assert gitlab.requests == []


async def test_a_deleted_project_has_no_demand(gitlab, forge):
    adapter, job = forge(), gitlab.add_job("acme/app")
    await adapter.demand()
    del gitlab.projects[job.project.id]
    assert states(await adapter.demand()) == {job.id: JobState.BLOCKED}


async def test_a_running_job_that_we_can_no_longer_see_is_not_called_done(gitlab, forge):
    user = gitlab.add_user({"acme": OWNER})
    adapter = forge(token=user.token)
    _, _, report = await working(gitlab, adapter)
    user.roles.clear()
    assert await adapter.job(report) is None
    assert (await adapter.job(replace(report, state=JobState.QUEUED))).state is JobState.DONE


async def test_a_webhook_finds_a_new_project_at_once_but_not_a_foreign_one(gitlab, forge):
    adapter = forge(webhook_secret=SECRET)
    await adapter.demand()
    ours, foreign = gitlab.add_job("acme/new"), gitlab.add_job("other/app")
    for job in (ours, foreign):
        assert adapter.webhook(*delivery(gitlab, job)) == ()
    assert set(by_id(await adapter.demand())) == {ours.id}
    assert adapter.webhook(*delivery(gitlab, foreign)) is None


async def test_other_hooks_are_of_no_interest_and_broken_ones_are_refused(gitlab, forge):
    adapter = forge(webhook_secret=SECRET)
    headers, body = delivery(gitlab, gitlab.add_job("acme/app", status="created"))
    assert adapter.webhook(headers, body) is None
    assert adapter.webhook(headers, b'{"object_kind": "push"}') is None
    for broken in (b"", b"[]", b'{"object_kind": "build"}', b"[" * 100_000):
        with pytest.raises(BadPayload):
            adapter.webhook(headers, broken)
