"""Jobs that do not end well."""

import psutil
import pytest

from hostler.providers.local_host import MARK
from tests.e2e.project import in_both_modes
from tests.e2e.stage import pull_the_plug
from tests.support import runs

pytestmark = pytest.mark.slow


@in_both_modes
async def test_a_job_cancelled_while_queued_loses_its_machine(project, mode):
    async with project.hostler(server=mode, provider={"boot_delay": "3s"}) as hostler:
        await hostler.start()
        await project.push(held=True)
        await hostler.until(hostler.machines, "a machine")
        await project.cancel()
        assert await project.conclusions(hostler, 1) == ["cancelled"]
        await project.cleaned(hostler)


@in_both_modes
async def test_a_job_cancelled_while_running_is_ended_with_its_machine(project, mode):
    async with project.hostler(server=mode) as hostler:
        await hostler.start()
        await project.push(held=True)
        await project.running(hostler, 1)
        await project.cancel()
        assert await project.conclusions(hostler, 1) == ["cancelled"]
        await project.cleaned(hostler)
        assert not runs(project.ran()[0][2])


@in_both_modes
async def test_a_job_whose_machine_dies_fails_long_before_giteas_ten_minutes(project, mode):
    async with project.hostler(server=mode) as hostler:
        await hostler.start()
        await project.push(held=True)
        await project.running(hostler, 1)
        runner = psutil.Process(int(project.ran()[0][2]))
        pull_the_plug(runner.environ()[MARK])
        assert await project.conclusions(hostler, 1) == ["failure"]
        await project.cleaned(hostler)
        assert hostler.warnings()
