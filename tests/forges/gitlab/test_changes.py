"""Projects that move, fail or hang, ids that are used again, and many other runners."""

import asyncio
from contextlib import suppress
from dataclasses import replace

import pytest
from aiohttp import web

from hostler.adapters import Notes
from hostler.core.reports import JobState, Presence
from hostler.errors import Throttled
from hostler.testing.fakes.gitlab.world import OWNER
from tests.forges.gitlab.support import by_id, registered, working
from tests.support import until


def is_ended_by(demand, job):
    """As the core reads it."""
    if shown := by_id(demand).get(int(job.id)):
        return shown.state is JobState.DONE
    return demand.running_complete and job.repo not in demand.unread


async def test_a_job_whose_project_is_hidden_runs_while_its_runner_does(gitlab, forge, clock):
    gitlab.project("acme/other")
    adapter = forge(token=gitlab.add_user({"acme": OWNER}).token)
    runner, job, known = await working(gitlab, adapter)
    job.project.path = "far/app"
    for _ in range(3):
        assert not is_ended_by(await adapter.demand([known]), known)
        assert await adapter.runner(runner, known) == (Presence.BUSY, None)
        clock.now += 300
    gitlab.move(job, "success")
    await adapter.deregister(runner)
    assert is_ended_by(await adapter.demand(), known)


async def test_after_a_restart_a_job_that_left_the_group_is_not_ended_again_and_again(
    gitlab, forge
):
    runner, job, known = await working(gitlab, forge())
    job.project.path = gitlab.project("far/other").path.replace("other", "app")
    adapter = forge()
    presence, fresh = await adapter.runner(runner, known)
    assert (presence, fresh.state) == (Presence.BUSY, JobState.RUNNING)
    assert not is_ended_by(await adapter.demand(), fresh)


async def test_a_404_does_not_end_a_job_that_its_runner_still_has(gitlab, forge):
    adapter = forge()
    runner, job, known = await working(gitlab, adapter)
    gitlab.intercept = lambda r: web.Response(status=404) if r.path.endswith(known.id) else None
    presence, fresh = await adapter.runner(runner, known)
    assert presence is Presence.BUSY and (fresh is None or fresh.state is JobState.RUNNING)
    assert await adapter.job(known) is None
    del gitlab.jobs[job.id]
    _, ended = await adapter.runner(runner, replace(known, conclusion="failed"))
    assert (ended.state, ended.conclusion) == (JobState.DONE, "")


@pytest.mark.parametrize("owner", ["acme", "rival"])
async def test_after_a_restore_another_runner_with_our_id_is_neither_believed_nor_touched(
    gitlab, forge, owner
):
    adapter = forge(token=gitlab.add_user({"acme": OWNER}).token)
    runner = await registered(adapter)
    heir = gitlab.runners[int(runner.ref)]
    heir.description, heir.owner = "another", gitlab.group(owner)
    job = gitlab.add_job(f"{owner}/app", ["linux"])
    assert gitlab.assign(heir) is job
    assert await adapter.runner(runner) == (Presence.GONE, None)
    await adapter.close_door(runner)
    assert await adapter.deregister(runner) is False
    assert list(gitlab.runners.values()) == [heir] and not heir.paused


@pytest.mark.parametrize(
    ("old", "new"), [("project:acme/app", "project:apex/app"), ("group:acme", "group:apex")]
)
async def test_a_renamed_scope_is_served_after_a_restart_with_one_warning(
    gitlab, forge, clock, caplog, old, new
):
    notes = Notes()
    before = forge(old, notes=notes)
    await before.demand()
    gitlab.group("acme").path, gitlab.project("acme/app").path = "apex", "apex/app"
    for adapter in (before, forge(old, notes=notes)):
        caplog.clear()
        for _ in range(2):
            clock.now += 300
            _, _, report = await working(gitlab, adapter, "apex/app")
            assert report.repo == "apex/app"
        (warning,) = caplog.messages
        assert f'scope = "{new}"' in warning and warning in await adapter.advice()


@pytest.mark.parametrize("status", [403, 451, 500])
async def test_a_project_that_fails_is_named_and_holds_up_no_other(gitlab, forge, clock, status):
    adapter, path = forge(), f"/projects/{gitlab.project('acme/lib').id}/jobs"
    gitlab.intercept = lambda r: web.Response(status=status) if r.path.endswith(path) else None
    for _ in range(50):
        job = gitlab.add_job("acme/app")
        demand = await adapter.demand()
        assert job.id in by_id(demand) and demand.queued_complete
        assert demand.unread == ("acme/lib",) and "acme/lib" in demand.problem
        gitlab.cancel(job)
        clock.now += 5
    assert gitlab.requests.count(f"GET {path}") <= 10
    gitlab.intercept, job = None, gitlab.add_job("acme/lib")
    clock.now += 60
    demand = await adapter.demand()
    assert job.id in by_id(demand) and (demand.unread, demand.problem) == ((), "")


async def test_a_project_that_hangs_is_named_and_holds_up_no_other(gitlab, forge, monkeypatch):
    monkeypatch.setattr("hostler.forges.repo_reads.ROUND_TIMEOUT", 0.01)
    adapter, late = forge(), gitlab.add_job("acme/lib")
    answers = gitlab.stalled[f"/projects/{late.project.id}/jobs"] = asyncio.Event()
    for _ in range(3):
        job = gitlab.add_job("acme/app")
        demand = await adapter.demand()
        assert job.id in by_id(demand)
        assert demand.unread == ("acme/lib",) and "acme/lib" in demand.problem
    answers.set()

    async def is_read():
        return late.id in by_id(await adapter.demand())

    await until(is_read)


async def test_a_long_list_of_runners_keeps_to_a_tenth_of_the_budget(gitlab, forge, clock):
    group = gitlab.group("acme")
    for number in range(950):
        gitlab.add_runner(group, f"other-{number}")
    adapter = forge(requests_per_minute=20)
    for _ in range(20):
        with suppress(Throttled):
            await adapter.runners()
        clock.now += 60
    assert 20 < len(gitlab.requests) <= 20 * 20 / 10 + 1


async def test_a_subgroup_reads_no_other_runner_by_id(gitlab, forge):
    gitlab.project("acme/team/app")
    for number in range(20):
        gitlab.add_runner(gitlab.group("acme"), f"other-{number}")
    await forge("group:acme/team").runners()
    assert len(gitlab.requests) == 2


async def test_a_poll_writes_nothing(gitlab, forge):
    adapter = forge()
    await working(gitlab, adapter)
    assert [one for one in gitlab.requests if not one.startswith("GET")] == ["POST /user/runners"]
