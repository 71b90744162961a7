import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from hostler.core.reports import MachineRef, Power
from hostler.errors import Misconfigured
from hostler.providers import local_host
from hostler.providers.local import Local
from hostler.testing.provider_conformance import Harness, ProviderConformance
from tests.providers.support import output_of
from tests.support import runs, until, words_of

pytestmark = pytest.mark.slow

REMOVE = """
import pathlib, sys
from hostler.providers.local_host import remove_tree
remove_tree(pathlib.Path(sys.argv[1]))
"""
DIES = """
import asyncio, os, pathlib, subprocess, sys
from hostler.adapters import Installation
from hostler.providers.local import Local
from hostler.providers.port import MachineRequest

async def main(name, data_dir, machine_id):
    home = Installation(name, "aaaaaa", pathlib.Path(data_dir))
    provider = Local("box", Local.Config(kind="local"), home, {{}})
    {step} = lambda *args, **keys: os.kill(os.getpid(), 9)
    await provider.create(MachineRequest(machine_id, "small", "exec sleep 600"))
    await asyncio.sleep(60)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
async def harness(tmp_path):
    harness = Harness(Local, {"kind": "local"}, tmp_path)
    yield harness
    await harness.close()


class TestConformance(ProviderConformance):
    test_a_service_that_is_down_is_an_error_and_never_an_absence = None  # it has no service


async def place_of(provider, machine):
    return Path((await provider.connect_info(machine)).address).parent


async def test_a_machine_inherits_nothing_but_the_path(harness, monkeypatch):
    monkeypatch.setenv("FORGE_TOKEN", "admin")
    monkeypatch.setenv("PATH", f".::/opt/tools:{os.defpath}")
    harness.config = {"kind": "local", "env": {"LANG": "C.UTF-8"}}
    provider = harness.provider()
    machine, output = await output_of(harness, provider, "env")
    env = dict(line.split("=", 1) for line in output.splitlines())
    assert "FORGE_TOKEN" not in env
    assert env["LANG"] == "C.UTF-8"
    assert env["PATH"].startswith("/opt/tools:")
    place = await place_of(provider, machine)
    assert {Path(env[name]).parent for name in ("HOME", "TMPDIR", "HOSTLER_DIR")} == {place}
    assert place.stat().st_mode & 0o077 == 0


async def test_delete_ends_processes_that_left_their_session_parent_or_environment(harness):
    provider = harness.provider()
    bystander, spared = await output_of(harness, provider, "echo $$")
    script = """
        (setsid sleep 600 & echo $!)
        (env -i sleep 600 & echo $!)
        setsid env -i sleep 600 & echo $!
        setsid sh -c 'env -i sleep 600 & echo $!; sleep 600 & echo $!'
        (trap '' TERM HUP; exec sleep 600) & echo $!
    """
    machine, output = await output_of(harness, provider, script)
    await until(lambda: all(psutil.Process(int(pid)).name() == "sleep" for pid in output.split()))
    assert len(output.split()) == 6
    assert await provider.delete(machine)
    assert not any(map(runs, output.split()))
    assert runs(spared)
    await harness.lists(provider, bystander)


async def test_delete_removes_read_only_files_and_follows_no_link(harness, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir(mode=0o500)
    provider = harness.provider()
    script = f"mkdir -p a/b; touch a/b/c; ln -s '{outside}' a/link; chmod 0 a/b/c a/b; chmod 500 a"
    machine, _ = await output_of(harness, provider, script)
    place = await place_of(provider, machine)
    await provider.suspend(machine)
    # Root may remove anything, so the removal runs without that right.
    drop = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    subprocess.run([*drop, sys.executable, "-c", REMOVE, place], check=True)
    assert not place.exists()
    assert outside.stat().st_mode & 0o777 == 0o500


async def test_a_machine_is_stopped_when_its_script_ends_whatever_that_left_running(harness):
    provider = harness.provider()
    machine = await harness.create(provider, "sleep 600 & echo $!; exit 7")
    assert (await harness.reaches(provider, machine, Power.STOPPED)).detail == "exit code 7"
    straggler = await provider.console(machine)
    assert runs(straggler)
    assert await provider.delete(machine)
    assert not runs(straggler)


async def test_a_suspended_machine_does_not_run(harness):
    provider = harness.provider()
    machine, pid = await output_of(harness, provider, "setsid sleep 600 & echo $!")
    process = psutil.Process(int(pid))
    await provider.suspend(machine)
    await until(lambda: process.status() == psutil.STATUS_STOPPED)
    assert (await harness.provider().get(machine)).power is Power.SUSPENDED
    await provider.resume(machine)
    await until(lambda: process.status() == psutil.STATUS_SLEEPING)


@pytest.mark.parametrize(
    "step", ["pathlib.Path.write_text", "subprocess.Popen", "subprocess.Popen.wait"]
)
async def test_a_kill_in_the_middle_of_create_leaves_a_machine_that_can_be_found(harness, step):
    provider = harness.provider()
    machine = MachineRef(harness.request(provider).id)
    home = harness.installation
    arguments = [home.name, home.data_dir, machine.id]
    killed = subprocess.run([sys.executable, "-c", DIES.format(step=step), *arguments])
    assert killed.returncode == -signal.SIGKILL
    started = step == "subprocess.Popen.wait"
    seen = (await harness.lists(provider, machine))[machine.id]
    assert seen.power is (Power.RUNNING if started else Power.STOPPED)
    assert await provider.delete(machine)
    await harness.lists(provider)


async def test_the_script_waits_for_the_boot_delay(harness):
    harness.config = {"kind": "local", "boot_delay": "10m"}
    provider = harness.provider()
    machine = await harness.running(provider)
    place = await place_of(provider, machine)
    await until(lambda: ["sleep", "600"] in map(words_of, local_host.processes(place)))
    assert await provider.console(machine) == ""


async def test_a_directory_that_cannot_hold_machines_is_named(harness, tmp_path):
    (tmp_path / "file").touch()
    harness.config = {"kind": "local", "directory": tmp_path / "file"}
    provider = harness.provider()
    for call in (provider.check, lambda: provider.create(harness.request(provider))):
        with pytest.raises(Misconfigured, match=re.escape(str(tmp_path / "file"))):
            await call()


async def test_what_else_lies_in_the_directory_is_left_alone(harness, tmp_path):
    provider = harness.provider()
    machine = await harness.create(provider)
    root = (await place_of(provider, machine)).parent
    (root / "notes").mkdir()
    await harness.lists(provider, machine)
    for name in ("..", "", "../box"):
        with pytest.raises(Misconfigured):
            await provider.delete(MachineRef(name))
    assert (root / "notes").exists()
