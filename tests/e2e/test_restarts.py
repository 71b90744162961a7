"""hostler stops, politely or not, and the jobs never notice."""

import signal

import pytest

pytestmark = pytest.mark.slow


async def test_sigterm_leaves_jobs_running_and_the_next_start_picks_them_up(project, mode):
    async with project.hostler(server=mode, pool={"max_machines": 2}) as hostler:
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
        assert hostler.logged(level="warning") == []


async def test_jobs_that_end_while_hostler_is_down_are_cleaned_up_afterwards(project, mode):
    async with project.hostler(server=mode) as hostler:
        await hostler.start()
        await project.push(2, held=True)
        await project.running(hostler, 2)
        await hostler.kill()
        project.let_go()
        await project.conclusions(hostler, 2)
        await hostler.start()
        await project.passed(hostler, 2)


async def test_kill_9_in_the_middle_of_a_burst_loses_and_repeats_nothing(project):
    async with project.hostler(pool={"max_machines": 8}) as hostler:
        await hostler.start()
        await project.push(8)
        await hostler.until(hostler.machines, "the first machine", every=0.005)
        await hostler.kill()
        await hostler.start()
        await project.passed(hostler, 8)
