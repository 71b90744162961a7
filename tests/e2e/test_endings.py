"""Jobs that do not end well."""

import signal
from contextlib import suppress

import psutil
import pytest

pytestmark = pytest.mark.slow


async def test_a_job_cancelled_while_queued_loses_its_machine(project, mode):
    async with project.hostler(server=mode, provider={"boot_delay": "4s"}) as hostler:
        await hostler.start()
        await project.push(held=True)
        await hostler.until(hostler.machines, "a machine")
        await project.cancel()
        assert await project.conclusions(hostler, 1) == ["cancelled"]
        await project.cleaned(hostler)


async def test_a_job_cancelled_while_running_is_ended_with_its_machine(project, mode):
    async with project.hostler(server=mode) as hostler:
        await hostler.start()
        await project.push(held=True)
        await project.running(hostler, 1)
        runner = psutil.Process(int(project.ran()[0][2]))
        await project.cancel()
        assert await project.conclusions(hostler, 1) == ["cancelled"]
        await project.cleaned(hostler)
        assert not runner.is_running() or runner.status() == psutil.STATUS_ZOMBIE


async def test_a_job_whose_machine_dies_fails_long_before_giteas_ten_minutes(project, mode):
    async with project.hostler(server=mode) as hostler:
        await hostler.start()
        await project.push(held=True)
        await project.running(hostler, 1)
        runner = psutil.Process(int(project.ran()[0][2]))
        (first,) = (p for p in runner.parents() if p.ppid() == hostler.process.pid)
        machine = [first, *first.children(recursive=True)]
        for number in (signal.SIGSTOP, signal.SIGKILL):  # frozen first, so that none can report
            for process in machine:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
        assert await project.conclusions(hostler, 1) == ["failure"]
        await project.cleaned(hostler)
        assert hostler.logged(level="warning")
