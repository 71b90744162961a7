"""Jobs and runners that end in unusual ways. The test plays the forge and the guest."""

from dataclasses import replace

import pytest

from hostler.core.events import DemandRead, GuestSeen, JobsHinted, RunnerRead, RunnerReported
from hostler.core.lifecycle import undelivered_jobs
from hostler.core.reports import Demand, JobReport, JobState, Presence, Usage
from hostler.explain.view import View
from hostler.explain.why import why
from hostler.forges.port import ForgeTraits
from hostler.runtime.service import Runtime
from hostler.server.api.status import status
from tests.runtime import fakes
from tests.support import until

QUEUED = JobReport("1", JobState.QUEUED, frozenset({"linux"}))


@pytest.fixture
async def runtime(tmp_path, monkeypatch):
    monkeypatch.setattr(fakes.FakeForge, "traits", ForgeTraits(settle=0.01, may_lose_jobs=True))
    monkeypatch.setattr(undelivered_jobs, "MARGIN", 0)
    async with Runtime.open(fakes.config(tmp_path)) as runtime, runtime.running():
        await runtime.submit(JobsHinted("main", (QUEUED,)))
        await until(lambda: runtime.setup.providers["box"].made)
        yield runtime


async def listening(runtime):
    state = runtime.core.state
    await runtime.submit(GuestSeen(*state.machines))
    (runner,) = state.runners.values()
    await until(lambda: runner.state == "starting")
    await runtime.submit(RunnerReported(runner.machine, runner.id))
    return runner


async def given(runtime, runner, state=JobState.RUNNING, **more):
    report = replace(QUEUED, state=state, runner=runner.id, **more)
    await runtime.submit(JobsHinted("main", (report,)))


@pytest.mark.parametrize("conclusion", ["cancelled", "canceled"])
async def test_a_job_that_was_cancelled_as_its_machine_booted_never_waited_for_room(
    runtime, conclusion
):
    async def read_by_id(job):
        return replace(job, state=JobState.DONE, conclusion=conclusion)

    runtime.setup.forges["main"].job = read_by_id
    await runtime.submit(DemandRead("main", runtime.clock.now(), Demand((), True, True)))
    answer = await why(View(runtime), "main/1")
    assert answer.cause == "cancelled" and "cancelled before any runner" in answer.summary
    assert answer.wait.room == 0 < answer.wait.booting


async def test_a_job_that_was_cancelled_as_it_ran_says_so_and_its_runner_is_not_busy(runtime):
    runner = await listening(runtime)
    await runtime.submit(RunnerReported(runner.machine, runner.id, True))
    assert status(runtime)["pools"][0]["busy"] == 1
    await given(runtime, runner, JobState.DONE, conclusion="cancelled")
    await runtime.submit(RunnerRead(runner.id, runtime.clock.now(), Presence.SPENT))
    assert (await why(View(runtime), "main/1")).summary.startswith("It was cancelled")
    assert status(runtime)["pools"][0]["busy"] == 0
    assert "is being stopped" in (await why(View(runtime), runner.machine)).summary


async def test_a_runner_that_listens_or_that_its_forge_has_deleted_is_not_busy(runtime):
    runner = await listening(runtime)
    assert "(1 waiting for a job)" in (await why(View(runtime), "small")).summary
    await runtime.submit(JobsHinted("main", (replace(QUEUED, state=JobState.DONE),)))
    await runtime.submit(RunnerRead(runner.id, runtime.clock.now(), Presence.GONE))
    assert "(1 stopping a runner)" in (await why(View(runtime), "small")).summary
    answer = await why(View(runtime), runner.machine)
    assert answer.cause != "busy" and "the forge no longer has it" in answer.summary


async def test_a_job_that_its_runner_never_got_is_not_said_to_run(runtime):
    runner = await listening(runtime)
    await given(runtime, runner)
    await until(lambda: runner.stop_sent_at)
    await runtime.submit(RunnerReported(runner.machine, runner.id, False, 0))
    answer = await why(View(runtime), "main/1")
    assert answer.cause == "lost" and "never received it" in answer.summary
    assert "running" not in answer.summary


@pytest.mark.parametrize("conclusion", ["failure", "success"])
async def test_a_step_that_the_kernel_killed_is_named_with_its_limit(runtime, conclusion):
    runner = await listening(runtime)
    await given(runtime, runner)
    used = Usage(60.0, 90.0, 510 << 20, 3 << 30, 1, 512 << 20, 2.0)
    await runtime.submit(RunnerReported(runner.machine, runner.id, True, 0, usage=used))
    await given(runtime, runner, JobState.DONE, conclusion=conclusion)
    await until(lambda: not runtime.core.state.machines and runtime.failures.idle)
    answer, failed = await why(View(runtime), "main/1"), conclusion == "failure"
    assert "at its limit of 512 MB" in answer.summary
    assert (answer.cause == "out_of_memory") == failed
    assert answer.usage.summary == (
        "memory 510 MB of 512 MB at the peak, CPU 1m30s in 1m (1.5 of 2 CPUs), disk 3 GB"
    )
    assert "runner.out_of_memory" in [entry.kind for entry in answer.timeline]
    report = await runtime.failures.find("main/1")
    assert (report and (report.cause, report.reason)) == (
        ("memory", "its job ran out of memory, at a limit of 512 MB") if failed else None
    )
