"""What the real Gitea and the real runners were seen to do, on their fakes."""

import asyncio
import signal
from dataclasses import replace

import pytest

from hostler.core.reports import JobState, Presence
from tests.support import until

both = pytest.mark.parametrize("kind", ["gitea", "forgejo"])
QUICK = {"runner": {"fetch_interval": "20ms", "state_report_interval": "20ms"}}


async def states(scene):
    return {job.name: job.state for job in (await scene.forge.demand()).jobs}


@pytest.mark.parametrize(
    ("version", "state"), [("1.27.0", JobState.BLOCKED), ("1.26.0", JobState.QUEUED)]
)
async def test_from_1_27_a_job_that_calls_a_workflow_is_not_demand(fake, version, state):
    server, scene = await fake("gitea", version)
    server.add_caller(*server.queue(["macos"]))
    server.queue([], name="alone")
    assert await states(scene) == {
        "build": JobState.QUEUED,
        "call": state,
        "alone": JobState.QUEUED,
    }


@pytest.mark.parametrize("permissions", [["all"], ["write:organization"]])
async def test_a_job_that_cleans_up_after_a_cancel_runs_until_it_has(fake, permissions):
    server, scene = await fake("gitea", "1.27.0")
    server.tokens[server.token] = set(permissions)
    (job,), runner = server.queue(), await scene.registered()
    assert await scene.harness.take(runner)
    await scene.forge.demand()
    server.cancel(job)
    for _ in range(2):
        assert await states(scene) == {"build": JobState.RUNNING}
    await scene.harness.finish(runner)
    assert JobState.RUNNING not in (await states(scene)).values()


@both
@pytest.mark.parametrize("restarted", [False, True])
async def test_a_poll_says_once_how_and_when_a_job_has_ended(fake, stack, kind, restarted):
    server, scene = await fake(kind)
    runner, _ = await scene.working()
    running = (await scene.forge.demand()).jobs
    await scene.harness.finish(runner)
    if restarted:
        old = scene.forge
        scene.forge = type(old)(old.name, old.config, old.installation, old.pools)
        stack.push_async_callback(scene.forge.close)
    (job,) = server.jobs
    job.started_at, job.finished_at = 1_700_000_000, 1_700_000_042
    (ended,) = (await scene.forge.demand(running if restarted else ())).jobs
    assert (ended.conclusion, ended.ran) == ("success", (job.started_at, job.finished_at))
    assert await states(scene) == {}


@pytest.mark.parametrize("permissions", [["all"], ["write:organization"]])
async def test_a_job_that_no_poll_showed_is_found_once_its_runner_is_gone(fake, permissions):
    server, scene = await fake("gitea")
    server.tokens[server.token] = set(permissions)
    for older in server.queue(count=120):
        server.cancel(older)
    server.queue(repo="acme/quick")
    runner = await scene.registered()
    assert await scene.harness.take(runner)
    await scene.harness.finish(runner)
    await scene.forge.deregister(runner)
    (found,) = (await scene.forge.demand()).jobs
    assert (found.repo, found.runner, found.conclusion) == ("acme/quick", runner.name, "success")
    lists = server.calls["jobs"]
    assert (await states(scene), server.calls["jobs"]) == ({}, lists + 1)


@pytest.mark.slow
@both
async def test_the_ends_of_a_burst_take_a_few_requests_and_then_polls_cost_as_before(fake, kind):
    server, scene = await fake(kind)

    async def poll():
        before = server.calls.total()
        jobs = (await scene.forge.demand()).jobs
        return sum(job.ran is not None for job in jobs), server.calls.total() - before

    await poll()
    assert (idle := await poll()) == (0, {"gitea": 1, "forgejo": 2}[kind])
    server.queue(count=30)
    runners = [await scene.registered() for _ in range(30)]
    for runner in runners:
        assert await scene.harness.take(runner)
    await poll()
    for runner in runners:
        await scene.harness.finish(runner)
        await scene.forge.deregister(runner)
    timed, requests = await poll()
    assert timed == 30 and requests <= idle[1] + 2
    assert await poll() == idle


async def test_a_dead_runners_cancelling_job_is_ended_as_the_runner_is_deleted(fake):
    server, scene = await fake("gitea", "1.27.0")
    (job,), runner = server.queue(), await scene.registered()
    assert await scene.harness.take(runner)
    await scene.forge.demand()
    server.cancel(job)
    await scene.forge.deregister(replace(runner, cause="It ran out of memory."))
    assert job.done and job.log[-1] == "::error::hostler: It ran out of memory."


async def test_a_job_is_undelivered_only_while_gitea_has_no_line_of_it(fake):
    server, scene = await fake("gitea")
    server.faults.stale_busy = True
    (job,), runner = server.queue(), await scene.registered()
    assert await scene.harness.take(runner, report=False)
    assert (await scene.forge.runner(runner))[0] is Presence.UNDELIVERED
    job.log.append("Set up job")
    assert (await scene.forge.runner(runner))[0] is Presence.BUSY


async def test_a_door_that_a_restart_has_opened_is_closed_again(fake):
    server, scene = await fake("gitea", "1.25.5")
    runner = await scene.registered()
    await scene.forge.close_door(runner)
    await scene.harness.rpc(runner, "Declare", {"labels": ["linux"]})
    await scene.forge.runner(replace(runner, closed=True))
    server.queue()
    assert "task" not in await scene.harness.rpc(runner, "FetchTask", {})


@pytest.mark.slow
async def test_before_1_27_a_runner_that_loses_races_still_gets_a_job(fake, tmp_path):
    server, scene = await fake("gitea", "1.25.5", runner_config=QUICK)
    (job,), server.faults.lost_races = server.queue(), 2
    async with scene.started(await scene.registered(), tmp_path) as (process, _):
        assert await asyncio.to_thread(process.wait, 90) == 0
    assert (job.status, server.calls["Declare"]) == ("success", 3)


@pytest.mark.slow
async def test_from_1_27_a_runner_is_not_restarted(fake, tmp_path):
    server, scene = await fake("gitea", "1.27.0", runner_config=QUICK)
    async with scene.started(await scene.registered(), tmp_path):
        await until(lambda: server.calls["FetchTask"] > 3)
    assert server.calls["Declare"] == 1


@pytest.mark.slow
@both
async def test_a_job_with_services_on_the_machine_itself_fails_and_says_why(fake, tmp_path, kind):
    server, scene = await fake(kind)
    service = {"services": {"db": {"image": "postgres"}}, "steps": [{"run": "sleep 300"}]}
    (job,) = server.run_workflow({"test": {"runs-on": "linux", **service}})
    async with scene.started(await scene.registered(), tmp_path) as (process, probe):
        assert await asyncio.to_thread(process.wait, 90) == 0 and await probe()
    assert job.status == "failure" and "hostler: this job has services" in job.log[-1]
    assert "level=debug" not in (tmp_path / "log").read_text()


@pytest.mark.slow
@both
@pytest.mark.parametrize("notice", ["", "It passed its time limit."])
async def test_a_runner_reports_its_jobs_end_unless_hostler_has_a_reason_to_write(
    fake, tmp_path, kind, notice
):
    server, scene = await fake(kind, runner_config=QUICK)
    (job,) = server.queue(
        run=f'echo -n "{notice}" >"$HOSTLER_NOTICE"; touch {tmp_path}/on; sleep 300'
    )
    async with scene.started(await scene.registered(), tmp_path) as (process, _):
        await until((tmp_path / "on").exists)
        process.send_signal(signal.SIGTERM)
        await asyncio.to_thread(process.wait, 90)
    assert job.status == ("running" if notice else "failure")
