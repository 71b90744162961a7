"""The systemd unit and the Compose file."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import own_host
from tests.deploying.host import COMPOSE, DEBIAN, WHEELS
from tests.services.gitea import program
from tests.support import ROOT, need
from tests.test_manual import assert_usable

DEPLOY = ROOT / "deploy"


@pytest.mark.slow
def test_systemd_accepts_the_unit_and_rates_it_as_little_exposed(tmp_path):
    need(shutil.which("systemd-analyze"), "systemd-analyze")
    text = (DEPLOY / "systemd/hostler.service").read_text()
    assert_usable(re.search(r"ExecStart=.*/bin/hostler (.*)", text)[1].split())
    unit = tmp_path / "hostler.service"
    unit.write_text(text.replace("/opt/hostler/bin", str(Path(sys.executable).parent)))
    for check in (["verify"], ["security", "--offline=true", "--threshold=25"]):
        done = subprocess.run(["systemd-analyze", *check, unit], capture_output=True, text=True)
        assert done.returncode == 0 and "hostler" not in done.stderr, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_jobs_outlive_hostler_under_compose_and_under_systemd(tmp_path):
    need(program(), "gitea")
    need(COMPOSE.exists(), "Docker Compose (scripts/services/compose.sh)")
    need(DEBIAN.exists(), "Debian's root file system (scripts/services/debian.sh)")
    need((WHEELS / "ready").exists(), "the wheels (scripts/services/wheels.sh)")
    own_host.tell("tests.deploying.deployed", tmp_path)
