from dataclasses import replace

import pytest
from aiohttp import web

from hostler.core.reports import JobState, Presence, RunnerRef
from hostler.errors import Misconfigured, NoCapacity, OutcomeUnknown
from tests.forges.gitlab.support import pool, registered, working


@pytest.mark.parametrize("scope", ["project:acme/team/app", "group:acme/team", "group:acme"])
async def test_a_scope_lists_neither_its_ancestors_runners_nor_the_instances(gitlab, forge, scope):
    gitlab.project("acme/team/app")
    scopes = ["project:acme/team/app", "group:acme/team", "group:acme", "instance"]
    runners = {one: await registered(forge(one)) for one in scopes}
    assert [one.name for one in await forge(scope).runners()] == [runners[scope].name]
    assert await forge(scope).deregister(RunnerRef(runners["instance"].name)) is False
    assert len(gitlab.runners) == 4


async def test_runners_beyond_the_first_page_are_listed(gitlab, forge):
    for n in range(101):
        gitlab.add_runner(gitlab.group("acme"), f"r{n}")
    assert len(await forge().runners()) == 101


async def test_the_runner_cap_is_no_capacity_with_a_remedy(gitlab, forge):
    gitlab.runner_cap = 1
    await registered(forge())
    with pytest.raises(NoCapacity, match=r"\(1\) exceeded.*max_runners"):
        await registered(forge())


async def test_a_registration_that_fails_at_the_gateway_has_an_unknown_outcome(gitlab, forge):
    gitlab.intercept = lambda r: web.Response(status=502) if r.method == "POST" else None
    with pytest.raises(OutcomeUnknown):
        await registered(forge())


async def test_every_registration_under_a_lost_name_is_removed(gitlab, forge):
    adapter, runner = forge(), RunnerRef("hostler-abc123-twice", "small")
    await adapter.register(runner)
    await adapter.register(runner)
    assert await adapter.deregister(runner) is True
    assert gitlab.runners == {}


@pytest.mark.parametrize("version", [(16, 0), (19, 3)])
async def test_a_working_runner_is_busy_with_or_without_gitlabs_flag(gitlab, forge, version):
    gitlab.version = version
    adapter = forge()
    runner, job, _ = await working(gitlab, adapter)
    assert [one.presence for one in await adapter.runners()] == [Presence.BUSY]
    presence, found = await forge().runner(runner)
    assert (presence, found.id, found.labels) == (Presence.BUSY, str(job.id), {"linux"})


@pytest.mark.parametrize("status", ["pending", "canceling"])
async def test_a_runner_is_busy_before_and_after_its_job_shows_as_running(gitlab, forge, status):
    runner, job, _ = await working(gitlab, forge())
    gitlab.move(job, status)
    assert (await forge().runner(runner))[0] is Presence.BUSY


async def test_a_deleted_runner_is_gone_and_its_job_goes_on(gitlab, forge):
    adapter = forge()
    runner, _, report = await working(gitlab, adapter)
    assert await adapter.deregister(runner) is False
    presence, job = await adapter.runner(runner, report)
    assert (presence, job.state, job.runner) == (Presence.GONE, JobState.RUNNING, runner.name)


async def test_a_runner_that_takes_a_job_as_it_is_removed_was_not_unused(gitlab, forge):
    adapter = forge()
    runner = await registered(adapter)
    gitlab.add_job("acme/app", ["linux"])

    def polls_before_our_write(request):
        if request.method != "GET":
            gitlab.assign(gitlab.runners[int(runner.ref)])

    gitlab.intercept = polls_before_our_write
    assert await adapter.deregister(runner) is False


async def test_a_lost_job_is_ended_alone_even_once_its_runner_is_deleted(gitlab, forge):
    adapter = forge()
    runner, job, report = await working(gitlab, adapter, pipeline=5)
    _, sibling, _ = await working(gitlab, adapter, pipeline=5)
    await adapter.deregister(runner)
    assert await adapter.fail_job(RunnerRef("hostler-abc123-another"), report) is True
    assert job.status == "running"
    assert await adapter.fail_job(runner, report) is True
    assert (job.status, sibling.status) == ("canceled", "running")


async def test_a_job_that_went_back_to_the_queue_is_not_cancelled(gitlab, forge):
    gitlab.two_phase_commit = True
    runner, job, report = await working(gitlab, forge())
    job.runner = None
    assert await forge().fail_job(runner, report) is True
    assert job.status == "pending"


async def test_a_server_that_cannot_force_a_cancel_is_asked_again(gitlab, forge):
    gitlab.version = (17, 5)
    runner, job, report = await working(gitlab, forge())
    assert await forge().fail_job(runner, report) is False
    assert job.status == "canceling"


async def test_a_lost_job_is_rerun_once_however_often_we_ask(gitlab, forge):
    adapter = forge()
    runner, job, report = await working(gitlab, adapter, name="unit")
    assert await adapter.rerun([report]) is False
    await adapter.fail_job(runner, report)
    assert await adapter.rerun([report]) is True
    gitlab.requests.clear()
    assert await adapter.rerun([report]) is True
    assert [one.status for one in gitlab.jobs.values()] == ["canceled", "pending"]
    assert job.retried and not any(one.startswith("POST") for one in gitlab.requests)


async def test_a_job_that_succeeded_after_all_or_is_gone_is_not_rerun(gitlab, forge):
    _, job, report = await working(gitlab, forge())
    gitlab.move(job, "success")
    assert await forge().rerun([report, replace(report, id="1", run="1")]) is True
    assert len(gitlab.jobs) == 1


async def test_a_refused_cancel_or_retry_names_the_role(gitlab, forge):
    runner, job, report = await working(gitlab, forge())
    reporter = forge(token=gitlab.add_user({"acme": 20}).token)
    with pytest.raises(Misconfigured, match=r"cancel jobs of acme/app.*Maintainer"):
        await reporter.fail_job(runner, report)
    gitlab.move(job, "failed")
    with pytest.raises(Misconfigured, match=r"retry jobs of acme/app.*Maintainer"):
        await reporter.rerun([report])


@pytest.mark.parametrize(("limit", "timeout"), [(15, 600), (7200.5, 7201), (1e12, 2**31 - 1)])
async def test_a_runner_is_given_the_pools_time_limit(gitlab, forge, limit, timeout):
    runner = await registered(forge(pools=[replace(pool("linux"), max_job_time=limit)]))
    assert gitlab.runners[int(runner.ref)].maximum_timeout == timeout


async def test_a_job_with_no_log_after_two_minutes_was_never_delivered(gitlab, forge):
    adapter = forge()
    runner, job, report = await working(gitlab, adapter)
    assert (await adapter.runner(runner, report))[0] is Presence.BUSY
    job.started_at -= 121
    assert (await adapter.runner(runner, report))[0] is Presence.UNDELIVERED
    job.trace = b"Running with gitlab-runner"
    gitlab.requests.clear()
    for _ in range(2):
        assert (await adapter.runner(runner, report))[0] is Presence.BUSY
    assert sum(request.endswith("/trace") for request in gitlab.requests) == 1


async def test_a_job_that_two_phase_commit_holds_is_left_for_gitlab_to_retry(gitlab, forge):
    gitlab.two_phase_commit, adapter = True, forge()
    runner, job, report = await working(gitlab, adapter)
    assert not await adapter.fail_job(runner, report) and job.status == "pending"


@pytest.mark.parametrize(("trace", "status"), [(b"", "canceled"), (b"at work", "running")])
async def test_a_job_that_its_runner_never_got_ends_though_the_runner_took_another(
    gitlab, forge, trace, status
):
    adapter = forge()
    runner, first = await registered(adapter), gitlab.add_job("acme/app", ["linux"])
    second = gitlab.add_job("acme/app", ["linux"])
    for _ in range(2):
        gitlab.assign(gitlab.runners[int(runner.ref)])
    first.trace = trace
    await adapter.deregister(runner)
    assert (first.status, second.status) == (status, "running")
