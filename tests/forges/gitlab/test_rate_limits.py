from collections import Counter
from contextlib import suppress

import pytest

from hostler.core.reports import JobState
from hostler.errors import Throttled
from hostler.testing.fakes.gitlab.responses import RateLimit
from tests.forges.gitlab.support import SECRET, by_id, delivery, registered

POLL = 5


@pytest.fixture
def projects(gitlab):
    """Far more than one read can cover at 24 requests a minute."""
    return [gitlab.project("acme/app"), *(gitlab.project(f"acme/p{n}") for n in range(23))]


async def poll(adapter, clock, times):
    reads = []
    for _ in range(times):
        with suppress(Throttled):
            reads.append(await adapter.demand())
        clock.now += POLL
    return reads


def visits(gitlab, projects):
    counts = Counter(gitlab.requests)
    return [counts[f"GET /projects/{project.id}/jobs"] for project in projects]


async def test_a_large_group_is_read_in_turn_within_the_budget(gitlab, forge, clock, projects):
    reads = await poll(forge(requests_per_minute=24), clock, 24)
    assert len(gitlab.requests) <= 2 * 24 + 4  # two minutes, and the first burst
    assert set(visits(gitlab, projects)) == {2}
    assert not any(read.queued_complete or read.running_complete for read in reads)


async def test_blocked_jobs_are_not_read_while_polling_is_short_of_requests(
    gitlab, forge, clock, projects
):
    job = gitlab.add_job(projects[-1].path, pipeline=9)
    gitlab.add_job(projects[-1].path, pipeline=9, status="created")
    reads = await poll(forge(requests_per_minute=24), clock, 16)
    assert any(job.id in by_id(read) for read in reads)
    assert not any(read.blocked for read in reads)


async def test_a_job_that_ends_between_turns_is_still_reported_done(gitlab, forge, clock, projects):
    adapter, job = forge(requests_per_minute=24), gitlab.add_job(projects[-1].path)
    await poll(adapter, clock, 13)
    gitlab.cancel(job)
    reports = [report for read in await poll(adapter, clock, 3) for report in read.jobs]
    assert [(report.id, report.state) for report in reports] == [(str(job.id), JobState.DONE)]


async def test_active_projects_come_first_and_starve_none(gitlab, forge, clock, projects):
    for project in projects[-3:]:
        project.last_activity_at = clock.now - 60
    await poll(forge(requests_per_minute=24), clock, 36)
    counts = visits(gitlab, projects)
    assert min(counts[-3:]) >= 12
    assert min(counts) >= 1


async def test_a_woken_project_is_read_at_once_after_a_full_round(gitlab, forge, clock, projects):
    adapter = forge(requests_per_minute=48, webhook_secret=SECRET)
    await adapter.demand()
    job = gitlab.add_job(projects[-1].path)
    adapter.webhook(*delivery(gitlab, job))
    assert job.id in by_id(await adapter.demand())


async def test_a_storm_of_hooks_breaks_no_budget_and_starves_none(gitlab, forge, clock, projects):
    adapter = forge(requests_per_minute=24, webhook_secret=SECRET)
    hook = delivery(gitlab, gitlab.add_job("acme/app"))
    for _ in range(1800):
        adapter.webhook(*hook)
        await adapter.demand()
        clock.now += 0.1
    assert len(gitlab.requests) <= 3 * 24 + 4
    assert min(visits(gitlab, projects)) >= 1


async def test_a_refusal_without_headers_stops_polling_for_a_minute(gitlab, forge, clock):
    gitlab.job_list_limit = RateLimit(0, clock=clock.time)
    adapter = forge()
    with pytest.raises(Throttled, match="requests_per_minute") as caught:
        await adapter.demand()
    assert caught.value.retry_after == 60
    gitlab.job_list_limit.requests = 600
    gitlab.requests.clear()
    assert await poll(adapter, clock, 12) == [] and gitlab.requests == []
    assert (await registered(adapter)).ref
    clock.now += POLL
    assert (await adapter.demand()).queued_complete


@pytest.mark.slow
async def test_polling_resumes_at_half_the_rate_and_then_recovers(gitlab, forge, clock, projects):
    adapter = forge(requests_per_minute=60)
    gitlab.job_list_limit = RateLimit(0, clock=clock.time)
    await poll(adapter, clock, 12)
    gitlab.job_list_limit.requests = 600
    minutes = []
    for _ in range(7):
        gitlab.requests.clear()
        await poll(adapter, clock, 12)
        minutes.append(len(gitlab.requests))
    assert 25 <= minutes[0] <= 40 and minutes[-1] == 60


async def test_a_refusal_with_headers_gives_its_wait(gitlab, forge, clock):
    gitlab.api_limit = RateLimit(0, period=17, clock=clock.time)
    with pytest.raises(Throttled) as caught:
        await registered(forge())
    assert caught.value.retry_after == 17


async def test_polling_spreads_an_announced_limit_and_leaves_room(gitlab, forge, clock, projects):
    gitlab.api_limit = RateLimit(100, period=300, clock=clock.time)
    adapter = forge(requests_per_minute=60)
    await poll(adapter, clock, 30)
    halfway = len(gitlab.requests)
    await poll(adapter, clock, 29)
    assert halfway + 25 <= len(gitlab.requests) <= 82
    for _ in range(15):
        await registered(adapter)


async def test_a_huge_instance_is_polled_while_it_is_still_being_listed(gitlab, forge, clock):
    first = gitlab.add_job("acme/app")
    for n in range(320):
        gitlab.project(f"acme/p{n}")
    adapter = forge("instance", requests_per_minute=60)
    assert first.id in by_id(await adapter.demand())
    assert gitlab.requests.count("GET /projects") == 3
    await poll(adapter, clock, 4)
    assert gitlab.requests.count("GET /projects") == 4
