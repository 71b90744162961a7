"""How a launch ends and what the job's log says, with the fake for gitlab-runner."""

import os
import signal
from dataclasses import replace

import pytest

from hostler.testing.fakes.gitlab import install_runner
from tests.forges.gitlab.support import pool, runner_of
from tests.support import free_port, until

pytestmark = pytest.mark.slow


@pytest.fixture
def at_work(gitlab, forge, start, program, tmp_path):
    """The launch's process, and its job, which ends once the file `go` is there."""

    async def run(small=None, **keywords):
        script = f"echo begun; until [ -e {tmp_path}/go ]; do sleep 0.05; done"
        job = gitlab.add_job("acme/app", ["linux"], script, **keywords)
        process = await start(forge(runner=str(program), pools=[small or pool("linux")]))
        await until(lambda: "begun" in job.log, "the job")
        return process, job

    return run


async def exit_code(process):
    await until(lambda: process.returncode is not None, "the launch to end", timeout=60)
    return process.returncode


async def test_a_runner_whose_job_was_cancelled_as_it_arrived_leaves_in_order(
    gitlab, forge, start, program
):
    job = gitlab.add_job("acme/app", ["linux"])
    gitlab.on_change.append(lambda _: job.status == "running" and gitlab.cancel(job))
    process = await start(forge(runner=str(program)), LOG_LEVEL="error")
    assert (await exit_code(process), job.status) == (0, "canceled")


async def test_a_cancelled_job_stops_and_runs_its_after_script(gitlab, at_work):
    process, job = await at_work(after_script="echo tidied")
    gitlab.cancel(job)
    assert (await exit_code(process), job.status) == (0, "canceled")
    assert "tidied" in job.log and job.failure_reason == "job_canceled"


async def test_a_job_that_times_out_ends_in_order(at_work):
    process, job = await at_work(timeout=5)
    assert (await exit_code(process), job.failure_reason) == (0, "job_execution_timeout")


async def test_a_deleted_runner_is_woken_from_its_sleep(gitlab, forge, start, tmp_path):
    process = await start(forge(runner=str(install_runner(tmp_path / "as-real", 3))))
    gitlab.runners.clear()
    assert await exit_code(process) == 0


async def test_a_runner_that_cannot_connect_fails(forge, start, program, tmp_path, monkeypatch):
    monkeypatch.setattr("hostler.forges.gitlab.launch.CONNECT_WITHIN", 1, raising=False)
    url = f"http://127.0.0.1:{free_port()}"
    assert await exit_code(await start(forge(runner=str(program), runner_url=url))) == 1
    assert (tmp_path / "log").read_text().endswith(f"cannot connect to {url}\n")


async def test_a_runner_stays_if_gitlab_answers_again_after_a_failed_call(
    gitlab, forge, start, program, tmp_path, monkeypatch
):
    async def lose_it(_):
        return False

    monkeypatch.setattr("hostler.forges.gitlab.launch.CONNECT_WITHIN", 0, raising=False)
    gitlab.before_answer = lose_it
    gitlab.add_job("acme/app", ["linux"])
    noting = tmp_path / "noting"
    noting.write_text(f'#!/bin/sh\n[ "$1" != verify ] || touch verifying\nexec {program} "$@"\n')
    noting.chmod(0o755)
    process = await start(forge(runner=str(noting)))
    await until((tmp_path / "verifying").exists, "the test of its connection", timeout=60)
    process.send_signal(signal.SIGQUIT)
    assert await exit_code(process) == 0


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
async def test_a_runner_that_dies_in_its_job_fails_whatever_its_own_code(at_work, how):
    process, job = await at_work()
    runner_of(process).send_signal(how)
    assert await exit_code(process) != 0
    if how == signal.SIGKILL:
        assert job.log.endswith("hostler: The runner died during this job, with exit code 137.\n")
        assert job.status == "running"  # for hostler to end, and to run again


async def test_a_notice_reaches_the_log_once_and_the_job_goes_on(at_work, tmp_path):
    process, job = await at_work()
    (tmp_path / "notice").write_text('A "spot" notice.\n')
    await until(lambda: "notice" in job.log, "the notice", timeout=60)
    (tmp_path / "go").touch()
    assert (await exit_code(process), job.status) == (0, "success")
    assert job.log.count('hostler: A "spot" notice.\n') == 1


@pytest.mark.parametrize("runner", ["answers", "hangs"])
async def test_a_job_that_is_stopped_by_force_says_why(at_work, tmp_path, runner):
    process, job = await at_work()
    if runner == "hangs":
        runner_of(process).suspend()
    (tmp_path / "notice").write_text("Time is up.\n")
    os.killpg(process.pid, signal.SIGTERM)
    await exit_code(process)
    assert job.log.count("hostler: Time is up.\n") == 1
    assert job.status == {"answers": "failed", "hangs": "running"}[runner]


async def test_a_job_is_warned_of_its_time_limit_with_no_word_from_hostler(at_work):
    _, job = await at_work(replace(pool("linux"), max_job_time=3))
    await until(lambda: "stopped in 2 s, at its pool's time limit" in job.log, timeout=60)
