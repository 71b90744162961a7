import json
import signal
import sys
import time
from urllib.request import Request, urlopen

import pytest

from tests.e2e.test_demo import demo

__all__ = ["demo"]
pytestmark = pytest.mark.slow

SHORT = (
    "from hostler.cli import main; from hostler.cli.commands import demo; "
    "demo.JOBS[:] = ['sleep 1']; demo.BOOT_SECONDS = 0"
)


def test_the_demo_goes_on_while_its_dashboard_is_open_and_ctrl_c_leaves_nothing(demo):
    process = demo(sys.executable, "-c", f"{SHORT}; main(['demo'])")
    url, _, rest = next(process.stdout).removeprefix("Dashboard: ").partition("/#ticket=")

    def call(method, path, secret):
        headers = {"Authorization": f"Bearer {secret}"}
        with urlopen(Request(url + path, method=method, headers=headers), timeout=60) as reply:
            return json.load(reply)

    given = call("POST", "/dashboard/sign-in", rest.partition("&")[0])["pass"]
    while not (shown := call("GET", "/api/v1/dashboard/present", given))["problems"]:
        time.sleep(0.1)
    assert "the nearest is `gpu-a10`" in shown["problems"][0]["summary"]
    while not call("GET", "/api/v1/dashboard/present", given)["total"]["busy"]:
        time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    output, errors = process.stdout.read(), process.stderr.read()
    assert (process.wait(), errors) == (0, "")
    assert output.count("1 of 1 jobs passed") == 1 and output.endswith("Nothing is left behind.\n")
