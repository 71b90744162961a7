import json
import os
import signal
import subprocess
import sys

import pytest

from tests.e2e.harness import HOSTLER, processes_in

pytestmark = pytest.mark.slow


@pytest.fixture
def demo(tmp_path):
    """Starts it, and afterwards proves that it left no file and no process."""
    started = []

    def start(*command):
        env = os.environ | {"TMPDIR": str(tmp_path)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, env=env, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.terminate()
    assert (list(tmp_path.iterdir()), processes_in(tmp_path)) == ([], [])


def test_ctrl_c_in_the_middle_of_jobs_leaves_nothing_behind(demo, tmp_path):
    process = demo(*HOSTLER, "demo")
    next(line for line in process.stdout if "running on" in line)
    assert processes_in(tmp_path)
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate()
    assert (process.returncode, errors) == (130, "Stopped. Nothing is left behind.\n")


def test_the_demo_fails_when_a_job_does(demo):
    script = "from hostler.cli import main; from hostler.cli.commands import demo; "
    script += "demo.JOBS[:] = 'true', 'false'; "
    script += "demo.BOOT_SECONDS = 0; main(['demo', '--json'])"
    process = demo(sys.executable, "-c", script)
    output, errors = process.communicate()
    assert (process.returncode, errors) == (1, "1 of 2 jobs did not pass\n")
    assert [job["result"] for job in json.loads(output)["jobs"]] == ["passed", "failed"]
