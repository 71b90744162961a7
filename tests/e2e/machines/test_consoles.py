"""A failed machine's console is read before its deletion, and cannot hold that up."""

import pytest

from hostler.core.events import Acquire, GuestFailed
from hostler.runtime.failures import collector
from hostler.runtime.service import Runtime
from tests.runtime import fakes
from tests.support import until


@pytest.mark.parametrize(
    ("behaviour", "console", "problem"),
    [
        (0.05, "the key is [secret]", ""),
        pytest.param(3600, "", "no answer in 1s", marks=pytest.mark.slow),
        (KeyError(fakes.HOOK_SECRET), "", "KeyError: '[secret]'"),
    ],
)
async def test_the_machine_goes_whatever_its_console_does(
    tmp_path, monkeypatch, behaviour, console, problem
):
    async def read_console(machine):
        await box.do("console")
        return f"the key is \x1b[1m{fakes.HOOK_SECRET}" if machine.id in box.made else ""

    monkeypatch.setattr(collector, "CONSOLE_TIMEOUT", 1 if behaviour == 3600 else 60)
    async with Runtime.open(fakes.config(tmp_path)) as runtime, runtime.running():
        box = runtime.setup.providers["box"]
        box.console, box.behave["console"] = read_console, behaviour
        await runtime.submit(Acquire("small", "key", ttl=60))
        (machine,) = await until(lambda: list(box.made))
        await runtime.submit(GuestFailed(machine, "oops"))
        await until(lambda: machine not in box.made)
        await until(lambda: runtime.failures.idle, "the report to be written")
        (report,) = await runtime.failures.reports()
    assert (report.machine, report.console, report.console_problem) == (machine, console, problem)
