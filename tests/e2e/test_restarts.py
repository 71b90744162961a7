"""hostler stops, politely or not, and the jobs never notice."""

import signal

import pytest

from tests.e2e.project import PATIENT, in_both_modes

pytestmark = pytest.mark.slow


@in_both_modes
async def test_sigterm_leaves_jobs_running_and_the_next_start_picks_them_up(project, mode):
    async with project.hostler(server=mode, pool=PATIENT | {"max_machines": 2}) as hostler:
        await hostler.start()
        await project.push(3, held=True)
        await project.running(hostler, 2)
        assert await hostler.stop(signal.SIGTERM) == 0
        before = {seen.id for seen in await hostler.machines()}
        await hostler.start()
        assert {machine["id"] for machine in (await hostler.status())["machines"]} == before
        project.let_go()
        await project.passed(hostler, 3)
        assert project.peak == 2
        assert await hostler.metric("hostler_machines_created_total") == 1
        assert hostler.warnings() == []


@in_both_modes
async def test_kill_9_in_the_middle_of_a_burst_loses_and_repeats_nothing(project, mode):
    """The first kill is among the creates. After the second, the jobs end with hostler down."""
    async with project.hostler(server=mode) as hostler:
        await hostler.start()
        await project.push(4, held=True)
        await hostler.until(lambda: hostler.logged("machine.creating"), "the burst", every=0.005)
        await hostler.kill()
        await hostler.start()
        await project.running(hostler, 4)
        await hostler.kill()
        project.let_go()
        await project.conclusions(hostler, 4)
        await hostler.start()
        await project.passed(hostler, 4)
