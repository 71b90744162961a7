"""What the runtime carries between the core and the adapters, besides calls and their answers."""

import pytest

from hostler.core.events import JobsHinted, MachineRead, SetPoolMode
from hostler.core.reports import JobReport, JobState, Power, Sighting
from hostler.forges.port import ForgeTraits
from hostler.runtime.service import Runtime
from tests.runtime import fakes
from tests.support import until

LINUX = frozenset({"linux"})


async def test_a_forge_is_told_its_capacity_at_the_start_after_a_reload_and_at_a_change(
    tmp_path, monkeypatch
):
    told = []
    monkeypatch.setattr(fakes.FakeForge, "traits", ForgeTraits(advertises=True))
    monkeypatch.setattr(fakes.FakeForge, "advertise", lambda *said: told.append(said))
    async with Runtime.open(fakes.config(tmp_path)) as runtime, runtime.running():
        old = runtime.setup.forges["main"]
        await until(lambda: told)
        await runtime.reload(fakes.config(tmp_path, forges={"main": fakes.forge(scope="two")}))
        await runtime.submit(SetPoolMode("small", "paused"))
        new, cap = runtime.setup.forges["main"], runtime.setup.spec.pools["small"].max_machines
    assert new is not old
    assert told == [(old, "small", cap), (new, "small", cap), (new, "small", 0)]


@pytest.mark.parametrize(
    ("last_line", "cause"),
    [("hostler: a process was killed: out of memory", "out of memory"), ("bye", "exit code 137")],
)
async def test_the_console_of_a_machine_that_cannot_call_home_gives_its_jobs_cause(
    tmp_path, last_line, cause
):
    async def console(machine):
        used = "hostler: usage time=500 memory=1024\r\n"
        return f"{used}{last_line}\r\nhostler: the runner exited with code 137\r\nPower down\r\n"

    config = fakes.config(tmp_path, providers={"box": {"kind": "fake", "url": False}})
    async with Runtime.open(config) as runtime, runtime.running():
        box = runtime.setup.providers["box"]
        box.console = console
        await runtime.submit(JobsHinted("main", (JobReport("1", JobState.QUEUED, LINUX),)))
        (machine,) = await until(lambda: list(box.made))
        (runner,) = runtime.core.state.runners.values()
        await runtime.submit(
            JobsHinted("main", (JobReport("1", JobState.RUNNING, LINUX, runner.id),))
        )
        await runtime.submit(
            MachineRead(machine, runtime.clock.now(), Sighting(machine, Power.STOPPED))
        )
        await until(lambda: cause in runner.as_ref().cause, "the console to be read")
        assert (runner.usage.peak_memory, runner.out_of_memory) == (2**20, "memory" in cause)
