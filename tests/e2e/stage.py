"""A config around fake forges, and shell for jobs that a test can hold up or pull down."""

import signal
from contextlib import suppress

import psutil

from hostler.providers.local_host import MARK
from tests.e2e.harness import Hostler

QUICK = {"poll": "300ms", "settle": "300ms"}  # as a forge's keys


def pull_the_plug(mark):
    """Kill one local machine's processes. They are frozen first, so that none can report."""
    for number in (signal.SIGSTOP, signal.SIGSTOP, signal.SIGKILL):
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(MARK) == mark:
                    process.send_signal(number)


class Stage:
    def __init__(self, directory):
        self.directory = directory

    def hostler(self, forges, *, server=None, provider=None, **pool):
        small = {
            "labels": ["linux"],
            "forges": list(forges),
            "max_machines": 3,
            "warm": {"idle_time": "300ms"},
        }
        return Hostler(
            self.directory / "hostler",
            server=server,
            forges=forges,
            providers={"box": {"kind": "local", **(provider or {})}},
            pools={"small": small | pool},
        )

    def held(self, name):
        """A job that says which machine it is on, and runs until `let_go`."""
        wait = f"until [ -e {self.directory}/go ]; do sleep 0.1; done"
        return f"printf %s ${MARK} >{self.directory}/{name}.mark; {wait}"

    async def started(self, hostler, name):
        """The mark of the machine that a `held` job is on."""
        mark = self.directory / f"{name}.mark"
        return await hostler.until(lambda: mark.exists() and mark.read_text(), f"the job {name}")

    def let_go(self):
        (self.directory / "go").touch()
