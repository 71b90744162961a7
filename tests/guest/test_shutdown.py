"""SIGTERM, with which a pod's deletion, a container's stop and a shutdown all begin."""

import asyncio
import subprocess

import pytest

from hostler.core.events import RunnerReported
from hostler.guest import boot, scripts
from hostler.guest.launch import Launch
from tests.guest.world import waits_for
from tests.support import runs, until

pytestmark = pytest.mark.slow
JOB = f"""trap 'echo TERM >"$OUT/signal"; exit 7' TERM
touch job; echo $$ >"$OUT/job"; {waits_for("end")}"""
IDLE = 'echo $$ >"$OUT/idle"; exec sleep 300'


async def with_a_job(box, server, period):
    box.env["HOSTLER_GRACE"] = str(period)
    await box.ready(server)
    server.start_runner(JOB)
    await server.home.hears(RunnerReported, had_job=True)
    await box.file("job")


async def leaves_nothing_and_does_not_halt(box):
    await until(lambda: not box.processes(), "the last process")
    assert not (box.out / "halted").exists()


async def test_a_job_finishes_and_is_reported_and_no_other_is_taken(box, server, home):
    await with_a_job(box, server, 600)
    server.start_runner(IDLE, "r2", slot=1)
    await box.file("idle")
    box.process.terminate()
    assert not (await home.hears_exit("r2")).had_job
    box.process.terminate()  # as when sudo passes on a signal that the guest also got
    server.start_runner('touch "$OUT/taken"', "r3", slot=1)
    assert "shutting down" in (await home.hears_exit("r3")).detail
    box.touch("end")
    assert await box.exits() == 143
    assert home.all(RunnerReported, runner="r1", exit_code=0)
    assert not {"signal", "taken"} & {file.name for file in box.out.iterdir()}
    await leaves_nothing_and_does_not_halt(box)


async def test_a_command_with_three_seconds_left_finishes(box, server):
    box.env["HOSTLER_GRACE"] = "600"
    await box.ready(server)
    script = 'echo >"$OUT/began"; sleep 3; echo finished'
    async with server.hub.execute("m1", 0, "lease", script) as execution:
        await box.file("began")
        box.process.terminate()
        output = await asyncio.wait_for(anext(execution.output()), 60)
    assert output[1] == b"finished\n"
    assert await box.exits() == 143


async def test_a_job_that_outlasts_the_grace_period_gets_term(box, server, home):
    await with_a_job(box, server, 2)
    box.process.terminate()
    assert await box.exits() == 143
    assert home.all(RunnerReported, exit_code=7)
    await leaves_nothing_and_does_not_halt(box)


async def test_a_machine_that_hostler_deletes_does_not_wait_for_its_job(box, server, home):
    await with_a_job(box, server, 600)
    del home.machines["m1"]
    server.hub.forget("m1")
    box.process.terminate()
    assert await box.exits() == 143
    await leaves_nothing_and_does_not_halt(box)


async def test_a_machine_with_no_job_does_not_wait(box, server, home):
    box.env["HOSTLER_GRACE"] = "600"
    home.script = IDLE
    box.call_home(server)
    await box.file("idle")
    box.process.terminate()
    assert await box.exits() == 143
    await leaves_nothing_and_does_not_halt(box)


async def test_a_machine_that_cannot_call_home_lets_its_job_end_too(box):
    box.env["HOSTLER_GRACE"] = "2"
    box.boot(boot.one_job(Launch(JOB, "test -e job"), 'echo >"$OUT/halted"'))
    await box.file("job")
    box.process.terminate()
    assert await box.exits() == 7
    await leaves_nothing_and_does_not_halt(box)


@pytest.mark.parametrize("box", ["dash"], indirect=True)
async def test_the_unit_that_holds_up_a_shutdown_ends_only_after_the_job(box, server, tmp_path):
    """The part runs with a directory in place of /run, and a systemctl that does nothing."""
    await with_a_job(box, server, 600)
    server.start_runner(IDLE, "r2", slot=1)
    idle = await box.file("idle")
    (tmp_path / "systemd/system").mkdir(parents=True)
    (tmp_path / "hostler-m1").symlink_to(box.dir)
    part = scripts.part("shutdown").replace("/run/", f"{tmp_path}/")
    part = part.replace("/var/lib/", f"{tmp_path}/").replace("/home/", f"{tmp_path}/")
    subprocess.run(["sh", "-ec", f"systemctl() {{ :; }}\n{part}"], check=True)
    unit = (tmp_path / "systemd/system/hostler-jobs.service").read_text()
    (stop,) = (line[9:] for line in unit.splitlines() if line.startswith("ExecStop="))
    stopping = await asyncio.create_subprocess_exec(*stop.split())
    await until(lambda: not runs(idle), "the idle runner's end")
    assert stopping.returncode is None
    box.touch("end")
    await box.exits()
    assert await stopping.wait() == 0
    assert server.home.all(RunnerReported, runner="r1", exit_code=0)
