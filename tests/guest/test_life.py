"""A guest that calls home, from its boot to its halt, through faults on either side."""

import resource
import signal
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from hostler.core.events import GuestEnrolled, GuestFailed, GuestLost, GuestSeen, RunnerReported
from hostler.guest import boot, scripts
from hostler.guest.bootstrap import preparation
from hostler.guest.machine_profile import MachineProfile
from tests.guest.world import PATIENT, Box, waits_for
from tests.support import runs, until

pytestmark = pytest.mark.slow
JOB = f'touch job; echo $$ >>"$OUT/job"; {waits_for("end")}'


async def start_job(box, server):
    server.start_runner(JOB)
    await server.home.hears(RunnerReported, had_job=True)
    return await box.file("job")


async def test_the_stub_waits_for_hostler(box, server, home):
    await server.stop()
    box.call_home(server)
    await until(lambda: box.console.read_text(), "a failed download")
    await server.start()
    await home.hears(GuestSeen)
    assert [type(event) for event in home.events] == [GuestEnrolled, GuestSeen]


async def test_preparation_runs_once_and_first_and_its_services_stay(box, server, home):
    home.script = f'sleep 300 & echo $! >>"$OUT/service"; {waits_for("go")}'
    box.call_home(server)
    service = await box.file("service")
    await server.start()
    await until(lambda: server.polls_held, "a poll")
    assert not home.all(GuestSeen)
    box.touch("go")
    await home.hears(GuestSeen)
    assert await box.file("service") == service
    assert runs(service)


async def test_a_failed_preparation_is_reported_with_its_output(box, server, home):
    home.script = "echo no such package >&2; exit 100"
    box.call_home(server)
    failure = await home.hears(GuestFailed)
    assert failure.detail == "its preparation exited with code 100\nno such package"
    assert not home.all(GuestSeen)


async def test_a_job_outlives_hostler_and_is_reported_before_the_guest_is_seen(guest, server, home):
    await start_job(guest, server)
    await server.start()
    await home.hears(GuestSeen)
    assert home.events == [RunnerReported("m1", "r1", True), GuestSeen("m1")]
    await server.stop()
    guest.touch("end")
    await until((guest.dir / "state/tasks/r.r1/exit").exists, "the job's end")
    await server.start()
    await home.hears(GuestSeen)
    assert home.events == [RunnerReported("m1", "r1", True, 0), GuestSeen("m1")]


async def test_the_version_1_guest_is_served_in_the_middle_of_a_job(box, server, home, monkeypatch):
    """Never edit that file: machines keep the guest that they got, through every upgrade."""
    released = Path(__file__).with_name("guest_v1.txt").read_text()
    with monkeypatch.context() as before_the_upgrade:
        before_the_upgrade.setattr(scripts, "guest", lambda calls_home: released)
        await box.ready(server)
        await start_job(box, server)
    assert (box.dir / "state/guest.sh").read_text() == released
    await server.start()
    await home.hears(RunnerReported, had_job=True)
    box.touch("end")
    assert (await home.hears_exit()).exit_code == 0
    server.start_runner("exit 3", "r2")
    assert (await home.hears_exit("r2")).exit_code == 3
    async with server.hub.execute("m1", 1, "lease", "echo served") as execution:
        assert b"".join([data async for _, data in execution.output()]) == b"served\n"


async def test_a_frozen_guest_is_lost_and_goes_on_when_thawed(box, server, home):
    await server.start(replace(PATIENT, hold=0.2, overdue=0.5, slowest=0))
    await box.ready(server)
    await start_job(box, server)
    box.signal_all(signal.SIGSTOP)
    await until(lambda: box.signal_all(signal.SIGSTOP) and home.events[-1] == GuestLost("m1"))
    home.events.clear()
    box.signal_all(signal.SIGCONT)
    await home.hears(GuestSeen)
    box.touch("end")
    assert (await home.hears_exit()).exit_code == 0


async def test_after_a_stop_and_start_the_key_holds_and_dead_tasks_have_ended(guest, server, home):
    pid = await start_job(guest, server)
    await guest.power_off()
    await server.start()
    await guest.ready(server)
    assert home.events == [RunnerReported("m1", "r1", True, 137), GuestSeen("m1")]
    assert await guest.file("job") == pid


async def test_a_job_survives_the_killing_of_its_keeper_and_the_guest(guest, server, home):
    pid = await start_job(guest, server)
    psutil.Process(int(pid)).parent().kill()
    guest.process.kill()
    await guest.exits()
    await server.start()
    await guest.ready(server)
    assert home.events == [RunnerReported("m1", "r1", True), GuestSeen("m1")]
    assert runs(pid)
    guest.touch("end")
    assert (await home.hears_exit()).had_job


async def test_a_machine_that_returns_without_its_key_is_turned_away(guest, server, home, tmp_path):
    impostor = Box(tmp_path / "other", "dash")
    try:
        impostor.call_home(server)
        assert await impostor.exits() == 0
    finally:
        await impostor.power_off()
    assert await impostor.file("halted")
    assert len(home.all(GuestEnrolled)) == 1
    server.start_runner("true")
    await home.hears_exit()


@pytest.mark.parametrize("why", ["unknown", "unreachable"])
async def test_an_unwanted_guest_stops_idle_runners_and_halts_after_its_job(box, server, home, why):
    await box.ready(server, patience=0 if why == "unreachable" else 1800)
    server.start_runner('echo $$ >"$OUT/idle"; exec sleep 300', "r2")
    idle, job = await box.file("idle"), await start_job(box, server)
    if why == "unknown":
        del home.machines["m1"]
        server.hub.forget("m1")
    else:
        await server.stop()
    await until(lambda: not runs(idle), "the idle runner's end")
    assert runs(job)
    assert not (box.out / "halted").exists()
    box.touch("end")
    assert await box.exits() == 0
    assert await box.file("halted") == "halted\n"


async def test_a_stub_that_never_reaches_hostler_halts(box, server):
    await server.stop()
    box.call_home(server, patience=0)
    assert await box.exits() == 1
    assert await box.file("halted")


@pytest.mark.parametrize("box", ["busybox"], indirect=True)
async def test_no_key_is_sent_over_tls_that_is_not_checked(box, server):
    box.boot(boot.calling_home("m1", server.url.replace("http", "https"), "token", ""))
    assert await box.exits() == 1
    assert "needs curl" in box.console.read_text()


def prepared_with(home, **keys):
    made = preparation(MachineProfile(shares_host=True, **keys))
    home.script, home.after_reboot = made.script, made.after_reboot


async def test_a_step_that_lasts_is_reported_while_it_runs(box, server, home):
    prepared_with(home, setup=waits_for("set up"), ready_command=waits_for("ready"))
    box.call_home(server)
    await until(lambda: home.steps == ["setup"], "the first step")
    box.touch("set up")
    await until(lambda: home.steps == ["setup", "ready_command"], "the second step")
    box.touch("ready")
    await home.hears(GuestSeen)
    assert server.hub.step("m1") == ""


async def test_each_boot_runs_on_boot_and_the_ready_command_and_fails_with_them(box, server, home):
    steps = {name: f'echo {name} $V >>"$OUT/ran"' for name in ("setup", "on_boot")}
    ready = 'echo ready >>"$OUT/ran"; echo hush; [ ! -e "$OUT/broken" ]'
    prepared_with(home, **steps, ready_command=ready, env={"V": "1"})
    for _ in range(2):
        await box.ready(server)
        await box.power_off()
        await server.start()
    assert await box.file("ran") == "setup 1\n" + "on_boot 1\nready\n" * 2
    box.touch("broken")
    box.call_home(server)
    failure = await home.hears(GuestFailed)
    assert failure.detail.endswith("***\nhostler: ready_command exited with code 1")
    assert not home.all(GuestSeen)


async def test_a_task_yields_to_the_guest_and_has_no_trace_of_the_service_that_booted_it(
    box, server
):
    box.env["NOTIFY_SOCKET"] = "/nowhere"
    token = server.hub.boot_token("m1")
    box.boot("ulimit -Sn 1024\n" + boot.calling_home("m1", server.url, token, ""))
    server.start_runner('echo $$ $(ulimit -Sn) $NOTIFY_SOCKET >"$OUT/job"; exec sleep 300')
    pid, files = (await box.file("job")).split()
    assert int(files) == min(65536, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    guest = psutil.Process(box.process.pid).nice()
    assert psutil.Process(int(pid)).nice() == min(guest + 10, 19)
