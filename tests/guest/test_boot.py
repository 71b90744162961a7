"""The boot scripts, and the guest that boots with its one job."""

import re
import shutil
import subprocess
from functools import partial

import pytest

from hostler.adapters import PoolView
from hostler.forges.github import launch as github_launch
from hostler.guest import boot, scripts
from hostler.guest.bootstrap import preparation
from hostler.guest.launch import Launch, Preparation
from hostler.guest.machine_profile import MachineProfile
from tests.support import ROOT, need, runs

HALT = 'echo halted >>"$OUT/halted"'
STUB = boot.calling_home(
    "m" * 48, "https://hostler.example.org:8470/", "f" * 64, "exit 0 # halt", pin="p" * 52
)


def test_the_stub_is_small():
    assert len(STUB.encode()) < 3000


def test_a_launch_of_3_kb_fits_the_user_data_of_ec2_with_room_to_spare():
    secret = "s" * 2800
    launch = Launch(f"hostler_fetch u d f; exec f {secret}", "#" * 200, secrets=(secret,))
    script = boot.one_job(launch, "exit 0 # halt", profile=MachineProfile(stock_image=True))
    assert len(scripts.without_meter(script).encode()) < 14_000 < len(script.encode()) < 16_000


def test_boot_data_can_go_without_the_link_of_a_github_job_and_is_then_as_it_was():
    def script(link):
        return boot.one_job(github_launch.render({"jit_config": "j"}, "", PoolView("p"), link), "")

    linked = script("https://ci.example.org/jobs/r1/0f")
    assert "/jobs/r1/0f" in linked
    unnamed = partial(re.sub, r"[0-9a-f]{16}", "")  # some names are digests of the script
    assert unnamed(scripts.without_optional(linked)) == unnamed(script(""))


@pytest.mark.slow
def test_compacting_changes_nothing_that_bash_parses():
    def parsed(text):
        shown = subprocess.check_output(["bash", "-c", f"f() {{\n{text}\n}}; declare -f f"])
        return shown.split()

    files = list((ROOT / "src").rglob("*.sh"))
    assert len(files) > 20
    for file in files:
        assert parsed(scripts.compact(file.read_text())) == parsed(file.read_text()), file


def test_a_bootstrap_script_has_the_functions_that_it_needs_and_no_others():
    script = preparation(MachineProfile(user="ci")).script
    assert {"add_user", "need_root", "is_root"} <= set(re.findall(r"(?m)^(\w+)\(\)", script))
    assert "docker version" not in script and "apt-get" not in script


def test_no_boot_script_looks_like_a_template():
    first = preparation(MachineProfile(recipe=True, docker="private"))
    assert "{{" not in STUB + boot.one_job(Launch("hostler_fetch", ""), "", first)


@pytest.mark.slow
@pytest.mark.parametrize("calls_home", [True, False])
def test_the_joined_guest_uses_no_variable_that_it_does_not_set(calls_home):
    need(shutil.which("shellcheck"), "shellcheck")
    settings = "url= pinned_key= halt= patience= grace= shares_host= cwd= signal= drains=\n"
    settings += "boot_limit= idle_limit= job_limit= limit_notice=\n"
    checked = subprocess.run(
        ["shellcheck", "-s", "sh", "-i", "SC2154", "-"],
        input=settings + scripts.guest(calls_home=calls_home), capture_output=True, text=True,
    )  # fmt: skip
    assert (checked.returncode, checked.stdout) == (0, "")


@pytest.mark.slow
@pytest.mark.parametrize("box", ["dash", "bash", "busybox"], indirect=True)
async def test_one_job_prepares_runs_prints_and_halts(box):
    script = 'sleep 300 & echo $! >"$OUT/left"; cat "$OUT/prepared"; echo \'hush é\u0101\'; exit 5'
    launch = Launch(script, "false", secrets=("hush",))
    box.boot(boot.one_job(launch, HALT, Preparation('echo prepared >"$OUT/prepared"')))
    assert await box.exits() == 5
    expected = "prepared\n*** é\u0101\nhostler: the runner exited with code 5\n"
    assert box.console.read_text() == expected
    assert await box.file("halted") == "halted\n"
    assert not runs(await box.file("left"))
    assert not [f for f in box.dir.rglob("*") if f.is_file() and b"hush" in f.read_bytes()]


@pytest.mark.slow
async def test_one_job_starts_no_runner_after_a_failed_preparation(box):
    box.boot(boot.one_job(Launch('touch "$OUT/ran"', ""), "", Preparation("echo no disk; exit 3")))
    assert await box.exits() == 3
    assert box.console.read_text() == "no disk\nhostler: the preparation exited with code 3\n"
    assert not (box.out / "ran").exists()


@pytest.mark.slow
async def test_a_reboot_halts_and_does_not_start_the_runner_again(box):
    launch = Launch('echo working; echo ran >>"$OUT/ran"; echo >"$OUT/up"; sleep 300', "")
    script = boot.one_job(launch, HALT, Preparation('echo prepared >>"$OUT/ran"'))
    box.boot(script)
    await box.file("up")
    await box.power_off()
    box.boot(script)
    assert await box.exits() == 137
    assert await box.file("ran") == "prepared\nran\n"
    assert await box.file("halted") == "halted\n"
    assert box.console.read_text().startswith("working\n")


@pytest.mark.slow
async def test_a_directory_that_cannot_be_made_is_named(box):
    box.dir.touch()
    box.boot(boot.one_job(Launch("true", ""), HALT))
    assert await box.exits() == 1
    assert box.console.read_text() == f"hostler: cannot write to {box.dir}\n"


@pytest.mark.slow
async def test_a_long_credential_is_in_the_script_once_and_still_arrives_and_is_redacted(box):
    secret = "Ab+/" * 100
    script = boot.one_job(
        Launch(f"echo 'a{secret}z' | tee \"$OUT/got\"", "", secrets=(secret,)), ""
    )
    assert script.count(secret) == 1
    box.boot(script)
    assert await box.exits() == 0
    assert await box.file("got") == f"a{secret}z\n" and "a***z\n" in box.console.read_text()
