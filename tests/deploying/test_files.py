"""The systemd unit and the Compose file."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support import ROOT, need
from tests.test_manual import assert_usable

DEPLOY = ROOT / "deploy"


def test_systemd_accepts_the_unit_and_rates_it_as_little_exposed(tmp_path):
    need(shutil.which("systemd-analyze"), "systemd-analyze")
    text = (DEPLOY / "systemd/hostler.service").read_text()
    assert_usable(re.search(r"ExecStart=\S+ (.*)", text)[1].split())
    unit = tmp_path / "hostler.service"
    unit.write_text(text.replace("/opt/hostler/bin", str(Path(sys.executable).parent)))
    for check in (["verify"], ["security", "--offline=true", "--threshold=25"]):
        done = subprocess.run(["systemd-analyze", *check, unit], capture_output=True, text=True)
        assert done.returncode == 0 and "hostler" not in done.stderr, done.stdout + done.stderr


def test_the_compose_file_gives_a_usable_command_and_names_its_own_network():
    compose = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
    words = compose["services"]["hostler"]["command"]
    assert_usable([re.sub(r"\$\{\w+:-(.*?)\}", r"\1", word) for word in words])
    assert f"--set=providers.box.network={compose['networks']['default']['name']}" in words
