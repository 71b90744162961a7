"""What is kept when a machine ends badly, through the real process."""

import pytest

from tests.e2e.machines.support import command, logs
from tests.e2e.project import MODES
from tests.e2e.stage import pull_the_plug
from tests.providers.support import program

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module")]

both_modes = pytest.mark.parametrize("mode", MODES)


def said(report):
    return "\n".join((*(output["text"] for output in report["outputs"]), report["console"]))


@both_modes
async def test_a_failing_setup_shows_its_output_and_backs_off(add_pool, mode):
    setup = "echo no such package via $https_proxy\nprintf '\\033[2Jred\\n'\nfalse\necho went on"
    pool = await add_pool(mode, setup=setup, proxy="http://ci:hunter2@127.0.0.1:9")
    (job,), hostler = pool.queue(), pool.hostler
    report = await pool.first_case()
    assert "no such package via http://ci:***@127.0.0.1:9\nred\n" in said(report)
    assert "setup exited with code 1" in said(report) and "went on" not in said(report)
    assert "preparation exited with code 1" in report["reason"]

    def held_back():  # with room to spare, only a backoff makes the job wait
        waits = [entry["message"] for entry in pool.logged("pool.waiting")]
        return any(wait.startswith(f"machines of pool {pool.name}") for wait in waits)

    await hostler.until(held_back, "the backoff")
    assert job.starts == 0 and pool.logged("problem")
    listing = await command(hostler, "logs")
    shown = await command(hostler, "logs", report["machine"])
    assert report["machine"] in listing.stdout and "\n  red\n" in shown.stdout
    assert "hunter2" not in shown.stdout + hostler.log_text


@both_modes
async def test_a_runner_that_crashes_leaves_its_output_without_its_secrets(add_pool, mode):
    crash = "exec >&2; cat .runner; echo $https_proxy; echo write: no space left on device; exit 3"
    pool = await add_pool(mode, env={"INSTEAD": crash}, proxy="http://ci:pw1@127.0.0.1:9")
    pool.queue()
    report = await pool.first_case()
    assert (
        report["cause"] == "disk" and "exited with" in report["reason"] and "3" in report["reason"]
    )
    assert '"token": "***"' in said(report) and "http://ci:***@" in said(report)


@both_modes
async def test_a_machine_that_dies_in_a_job_leaves_what_its_runner_last_said(add_pool, stage, mode):
    pool = await add_pool(mode)
    pool.queue(run=stage.held("a"))
    mark = await stage.started(pool.hostler, "a")

    async def live_output():
        return " repo is" in said(await logs(pool.hostler, mark.rpartition("/")[2]))

    await pool.hostler.until(live_output, "the running machine's output", every=1)
    pull_the_plug(mark)
    report = await pool.first_case()
    assert "it has stopped: killed" in report["reason"] and " repo is" in said(report)


@both_modes
async def test_a_job_is_ended_at_max_job_time_though_it_has_frozen_the_guest(add_pool, mode):
    guest = "$(cut -d' ' -f1 \"${HOSTLER_LOG%/tasks/*}/guest\")"
    pool = await add_pool(mode, max_job_time="5s", keep_failed="1h")
    (job,) = pool.queue(run=f"trap '' TERM; kill -STOP {guest}; sleep 600")
    report = await pool.first_case()
    await pool.hostler.until(lambda: job.done, "the job's end")
    assert (await logs(pool.hostler, report["outputs"][0]["runner"]))["machine"] == report[
        "machine"
    ]
    assert (report["cause"], job.status) == ("time limit", "failure")


async def test_what_a_timed_out_job_leaves_is_gone_before_the_waiting_job_starts(
    add_pool, tmp_path
):
    pool = await add_pool(max_uses=2, max_machines=1, max_job_time="3s", warm={"idle_time": "5m"})
    pid = tmp_path / "pid"
    pool.queue(run=f"setsid sleep 600 >/dev/null 2>&1 & echo $! >{pid}; sleep 600")
    await pool.hostler.until(pid.exists, "the first job")
    await pool.passes(f"! grep -qs 'State:.[SRT]' /proc/$(cat {pid})/status")
    first, second = [entry["machine"] for entry in pool.logged("lease.held")]
    assert first != second and (await pool.first_case())["cause"] == "time limit"


async def test_a_machine_that_never_calls_home_leaves_its_console(add_pool, tmp_path):
    program(tmp_path / "curl", "echo 'curl: (6) Could not resolve host' >&2; exit 6")
    provider = {"env": {"PATH": f"{tmp_path}:/usr/bin:/bin"}}
    pool = await add_pool(provider=provider, boot_timeout="5s")
    pool.queue()
    report = await pool.first_case()
    assert "did not call home" in report["reason"] and "Could not resolve host" in report["console"]


async def test_a_missing_tool_is_named_before_any_runner_is_registered(add_pool):
    pool = await add_pool(tools=["sh", "no-such-tool"])
    registered = pool.hostler.logged("runner.registering")
    pool.queue()
    assert "this machine lacks no-such-tool" in said(await pool.first_case())
    assert pool.hostler.logged("runner.registering") == registered


async def test_failed_machines_are_kept_up_to_a_bound_and_get_no_job(add_pool, tmp_path):
    ready = f"test -e {tmp_path}/fixed"
    pool = await add_pool(keep_failed="1h", max_kept=1, ready_command=ready, max_machines=4)
    jobs, hostler = pool.queue(count=2), pool.hostler
    await hostler.until(lambda: len(pool.logged("evidence.kept")) >= 2)
    (tmp_path / "fixed").touch()
    await hostler.until(lambda: all(job.done for job in jobs), timeout=200)

    async def one_left():
        return len(left := await pool.machines()) == 1 and left[0]

    kept = await hostler.until(one_left)
    assert [entry["machine"] for entry in pool.logged("machine.kept")] == [kept]
    held = [entry["machine"] for entry in pool.logged("lease.held")]
    assert held and kept not in held
    assert "ready_command exited with code 1" in said(await logs(hostler, kept))


async def test_a_runner_killed_for_memory_has_that_as_its_cause(add_pool, shared, docker_engine):
    # Bounded, so that an engine that ignores the limit fails this test and spares the host.
    hog = "echo growing; exec dd if=/dev/zero of=/dev/null bs=200M count=1"
    limits = {"memory": "48m", "create_options": {"HostConfig": {"MemorySwap": 48 * 2**20}}}
    programs = shared[0].directory.with_name("programs")
    provider = docker_engine.provider_config(f"{programs}:{programs}", **limits)
    pool = await add_pool(provider=provider, env={"INSTEAD": hog})
    pool.queue()
    report = await pool.first_case()
    assert report["cause"] == "memory", report


@both_modes
async def test_a_job_that_merely_fails_leaves_no_failure_report(add_pool, mode):
    pool = await add_pool(mode)
    (job,) = pool.queue(run="false")
    await pool.hostler.until(lambda: job.done, "the job")
    await pool.drained()
    assert job.status == "failure"
    assert await logs(pool.hostler, "--pool", pool.name) == {"machines": []}
    unknown = await command(pool.hostler, "logs", "../hostler.db\x1b")
    assert unknown.exit_code == 1 and 'no logs of "../hostler.db\\x1b"' in unknown.stderr


async def test_a_failure_report_is_read_with_no_hostler_running(add_pool):
    pool = await add_pool(setup="echo last words; false")
    pool.queue()
    await pool.first_case()
    await pool.hostler.stop()
    shown = await pool.hostler.command("logs", "--last")
    await pool.hostler.start()
    assert "\n  last words\n" in shown.stdout


async def test_the_log_status_and_why_say_which_step_a_machine_is_at(add_pool, tmp_path):
    waits = f"until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    pool = await add_pool(on_boot=waits)
    (job,), hostler = pool.queue(), pool.hostler
    (entry,) = await hostler.until(lambda: pool.logged("machine.preparing"), "the step")
    name = entry["machine"]
    assert entry["message"] == "getting ready: running on_boot"
    assert [m["step"] for m in (await hostler.status())["machines"] if m["id"] == name] == [
        "on_boot"
    ]
    for arguments in (["status"], ["why", name], ["logs", name]):
        assert "running on_boot" in " ".join((await command(hostler, *arguments)).stdout.split())
    (tmp_path / "go").touch()
    await hostler.until(lambda: job.done, "the job")
