"""What is kept when a machine ends badly, through the real process."""

import pytest

from tests.e2e.project import MODES
from tests.e2e.stage import pull_the_plug
from tests.machines.support import first_case, logs, passes
from tests.providers.support import program

pytestmark = pytest.mark.slow

both_modes = pytest.mark.parametrize("mode", MODES)


def said(case):
    return "\n".join((*(output["text"] for output in case["outputs"]), case["console"]))


@both_modes
async def test_a_failing_setup_shows_its_output_and_backs_off(standin, hostler_for, mode):
    setup = "echo no such package via $https_proxy\nprintf '\\033[2Jred\\n'\nfalse\necho went on"
    (job,) = standin.queue()
    async with hostler_for(mode, setup=setup, proxy="http://ci:hunter2@127.0.0.1:9") as hostler:
        await hostler.start()
        case = await first_case(hostler)
        assert "no such package via http://ci:***@127.0.0.1:9\nred\n" in said(case)
        assert "setup exited with code 1" in said(case) and "went on" not in said(case)
        assert "preparation exited with code 1" in case["reason"]
        assert any("pool small" in p["message"] for p in (await hostler.status())["problems"])

        def held_back():  # with room to spare, only a backoff makes the job wait
            waits = [entry["message"] for entry in hostler.logged("pool.waiting")]
            return any(wait.startswith("machines of pool small") for wait in waits)

        await hostler.until(held_back, "the backoff")
        assert job.starts == 0

        await hostler.stop()  # the evidence is on disk
        listing, shown = await hostler.command("logs"), await hostler.command("logs", "--last")
        assert case["machine"] in listing.stdout and "\n  red\n" in shown.stdout
        assert "hunter2" not in shown.stdout + hostler.log_text


@both_modes
async def test_a_runner_that_crashes_leaves_its_output_without_its_token(
    standin, hostler_for, mode, tmp_path
):
    crash = "cat .runner; echo; echo write: no space left on device; exit 3"
    standin.queue()
    async with hostler_for(mode, {"runner": program(tmp_path / "crash", crash)}) as hostler:
        await hostler.start()
        case = await first_case(hostler)
    assert case["cause"] == "disk" and "exited with" in case["reason"] and "3" in case["reason"]
    assert '"token": "***"' in said(case)


@both_modes
async def test_a_machine_that_dies_in_a_job_leaves_what_its_runner_last_said(
    standin, stage, hostler_for, mode
):
    standin.queue(run=stage.held("a"))
    async with hostler_for(mode) as hostler:
        await hostler.start()
        mark = await stage.started(hostler, "a")

        async def live_output():
            return "task 1 repo is" in said(await logs(hostler, mark.rpartition("/")[2]))

        await hostler.until(live_output, "the running machine's output")
        pull_the_plug(mark)
        case = await first_case(hostler)
    assert "it has stopped: killed" in case["reason"] and "task 1 repo is" in said(case)


@both_modes
async def test_a_job_is_ended_at_max_job_time_though_it_has_frozen_the_guest(
    standin, hostler_for, mode
):
    guest = "$(cut -d' ' -f1 \"${HOSTLER_LOG%/tasks/*}/guest\")"
    (job,) = standin.queue(run=f"trap '' TERM; kill -STOP {guest}; sleep 600")
    async with hostler_for(mode, max_job_time="5s", keep_failed="1h") as hostler:
        await hostler.start()
        case = await first_case(hostler)
        await hostler.drained()
        assert (await logs(hostler, case["outputs"][0]["runner"]))["machine"] == case["machine"]
    assert (case["cause"], job.status) == ("time limit", "failure")


async def test_a_machine_that_never_calls_home_leaves_its_console(standin, hostler_for, tmp_path):
    program(tmp_path / "curl", "echo 'curl: (6) Could not resolve host' >&2; exit 6")
    provider = {"env": {"PATH": f"{tmp_path}:/usr/bin:/bin"}}
    standin.queue()
    async with hostler_for(provider=provider, boot_timeout="5s") as hostler:
        await hostler.start()
        case = await first_case(hostler)
    assert "did not call home" in case["reason"] and "Could not resolve host" in case["console"]


async def test_a_missing_tool_is_named_before_any_runner_is_registered(standin, hostler_for):
    standin.queue()
    async with hostler_for(tools=["sh", "no-such-tool"]) as hostler:
        await hostler.start()
        assert "this machine lacks no-such-tool" in said(await first_case(hostler))
        assert hostler.logged("runner.registering") == []


async def test_failed_machines_are_kept_up_to_a_bound_and_get_no_job(
    standin, hostler_for, tmp_path
):
    ready = f"test -e {tmp_path}/mended"
    keys = {"keep_failed": "1h", "max_kept": 1, "ready_command": ready, "max_machines": 4}
    jobs = standin.queue(count=2)
    async with hostler_for(**keys) as hostler:
        await hostler.start()
        await hostler.until(lambda: len(hostler.logged("evidence.kept")) >= 2)
        (tmp_path / "mended").touch()
        await hostler.until(lambda: all(job.done for job in jobs), timeout=200)

        async def one_left():
            return len(left := await hostler.machines()) == 1 and left[0].id

        kept = await hostler.until(one_left)
        assert [entry["machine"] for entry in hostler.logged("machine.kept")] == [kept]
        assert kept not in [entry["machine"] for entry in hostler.logged("lease.held")]
        assert "ready_command exited with code 1" in said(await logs(hostler, kept))


async def test_a_runner_killed_for_memory_has_that_as_its_cause(
    standin, hostler_for, docker_engine, tmp_path
):
    hog = program(tmp_path / "hog", "echo growing; exec awk 'BEGIN { for (s = 1; ; ) s = s s }'")
    limits = {"memory": "48m", "create_options": {"HostConfig": {"MemorySwap": 48 * 2**20}}}
    provider = docker_engine.provider_config(f"{tmp_path}:{tmp_path}", **limits)
    standin.queue()
    async with hostler_for(forge={"runner": hog}, provider=provider) as hostler:
        await hostler.start()
        case = await first_case(hostler)
    assert case["cause"] == "memory", case


@both_modes
async def test_a_job_that_merely_fails_leaves_no_evidence(standin, hostler_for, mode):
    (failing,) = standin.queue(run="false")
    async with hostler_for(mode) as hostler:
        await hostler.start()
        await passes(hostler, standin, "true")
        await hostler.drained()
        assert (failing.status, await logs(hostler)) == ("failure", {"machines": []})
        unknown = await hostler.command("logs", "../hostler.db\x1b")
        assert unknown.returncode == 1 and 'no logs of "../hostler.db\\x1b"' in unknown.stderr
