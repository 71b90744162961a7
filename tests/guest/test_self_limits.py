"""A machine that hostler does not reach ends by itself. Its naps are a hundredth as long here."""

import shutil
from dataclasses import replace

import pytest

from hostler.core.events import RunnerReported
from hostler.guest import boot, bootstrap
from hostler.guest.launch import Launch, Preparation
from hostler.guest.machine_profile import MachineProfile
from tests.support import files_under, runs

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("box", ["dash"], indirect=True)]

HALT = 'echo halted >>"$OUT/halted"'
SLEEP = shutil.which("sleep")
HANGS = f'echo $$ >"$OUT/pid"; exec {SLEEP} 300'
HAS_JOB = '[ -e "$OUT/job" ]'
LONG = MachineProfile(max_job_time=10**6, boot_timeout=10**6, max_idle=10**6)


@pytest.fixture(autouse=True)
def hurried(box, monkeypatch):
    monkeypatch.setattr(bootstrap, "MARGIN", 10)
    sleep = box.sh.with_name("sleep")
    sleep.write_text(f'#!/bin/sh\necho "$1" >>"$OUT/naps"; exec {SLEEP} "$1e-2"\n')
    sleep.chmod(0o755)


def after_naps(count):
    """Shell that waits until the guest has slept for five times so many seconds."""
    return f'until [ "$(grep -cx 5 "$OUT/naps")" -gt {count} ]; do {SLEEP} 0.02; done 2>/dev/null'


async def halts(box, words):
    await box.exits()
    assert await box.file("halted") == "halted\n" and words in box.console.read_text()
    assert not runs(await box.file("pid"))


async def test_a_preparation_that_hangs_halts_the_machine(box):
    profile = replace(LONG, boot_timeout=100)
    box.boot(boot.one_job(Launch('touch "$OUT/ran"', ""), HALT, Preparation(HANGS), profile))
    await halts(box, "halting: the preparation has passed its time limit")
    assert not (box.out / "ran").exists()


@pytest.mark.parametrize("deaf", ["", "trap '' TERM; "])
async def test_a_runner_that_gets_no_job_halts_the_machine(box, deaf):
    box.boot(boot.one_job(Launch(deaf + HANGS, HAS_JOB), HALT, None, replace(LONG, max_idle=100)))
    await halts(box, "stopping the runner: no job for 100 s")


async def test_a_job_outlasts_the_idle_limit(box):
    box.touch("job")
    box.boot(boot.one_job(Launch(after_naps(30), HAS_JOB), HALT, None, replace(LONG, max_idle=10)))
    assert await box.exits() == 0
    assert "stopping" not in box.console.read_text()


@pytest.mark.parametrize(("shows", "drains"), [('touch "$OUT/job"', False), (":", True)])
async def test_a_job_that_slips_in_as_the_runner_is_stopped_finishes(box, shows, drains):
    script = f"trap '{shows}' TERM; {after_naps(50)}"
    launch = Launch(script, HAS_JOB, stop_drains=drains)
    box.boot(boot.one_job(launch, HALT, None, replace(LONG, max_idle=100)))
    assert await box.exits() == 0
    assert "stopping the runner" in box.console.read_text()


async def test_a_job_that_never_ends_is_told_why_and_halts_the_machine_after_its_time(box):
    box.touch("job")
    script = f'echo "$HOSTLER_NOTICE" >"$OUT/notice"; {HANGS}'
    box.boot(boot.one_job(Launch(script, HAS_JOB), HALT, None, replace(LONG, max_job_time=120)))
    await halts(box, "halting: the job has passed its time limit")
    assert (await box.file("naps")).split().count("5") >= (120 + 10) / 5
    assert "(max_job_time, 2m)" in await box.file((await box.file("notice")).strip())


@pytest.mark.parametrize("why", ["unknown", "unreachable"])
async def test_a_guest_that_has_lost_hostler_halts_under_a_job_that_never_ends(
    box, server, monkeypatch, why
):
    monkeypatch.setattr(bootstrap, "MARGIN", 1)
    await box.ready(server, patience=0, profile=replace(LONG, max_job_time=1))
    server.start_runner(HANGS, probe="true")
    await server.home.hears(RunnerReported, had_job=True)
    if why == "unknown":
        del server.home.machines["m1"]
        server.hub.forget("m1")
    else:
        await server.stop()
    await halts(box, "halting: ")


async def test_a_job_finds_no_boot_script_and_a_reboot_still_halts(box):
    script = box.console.with_name("boot.sh")
    box.env["HOSTLER_BOOT"] = str(script)
    box.boot(boot.one_job(Launch(HANGS, HAS_JOB), HALT, Preparation(": the-setup"), LONG))
    await box.file("pid")
    files = files_under(box.dir) | {script: script.read_bytes()}
    assert not [path for path, data in files.items() if b"the-setup" in data]
    await box.power_off()
    box.boot(script.read_text())
    await halts(box, "the runner exited with code 137")
