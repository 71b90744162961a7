"""Kills at random moments, judged by what Gitea, the provider and the jobs themselves saw.

HOSTLER_CHAOS_SEED=2 tries another seed. A seed fixes the kills, though not the scheduler.
"""

import asyncio
import os
import random
import signal

import pytest

from tests.e2e.harness import processes_in
from tests.e2e.project import in_both_modes

pytestmark = pytest.mark.slow

JOBS, CAP, KILLS = 12, 3, 5
SEED = os.environ.get("HOSTLER_CHAOS_SEED", "1")


@in_both_modes
async def test_every_job_runs_once_and_nothing_leaks_whenever_hostler_is_killed(project, mode):
    dice = random.Random(f"{SEED} {mode}")
    async with project.hostler(server=mode, pool={"max_machines": CAP}) as hostler:
        await project.hook(f"{hostler.url}/hooks/main")
        await project.push(JOBS, then="sleep 0.$((N % 10))")
        kills = 0
        while kills < KILLS and len(project.ran()) < JOBS:
            await hostler.start()
            # Counted in decisions and not in seconds, so that kills land where things happen.
            enough = len(hostler.logged()) + dice.randrange(1, 30)
            await hostler.until(
                lambda n=enough: len(hostler.logged()) >= n or len(project.ran()) == JOBS,
                every=0.005,
            )
            await asyncio.sleep(dice.uniform(0, 0.05))
            await hostler.stop(dice.choice([signal.SIGKILL] * 4 + [signal.SIGTERM]))
            await project.look(hostler)
            kills += 1
        assert kills >= 3
        await hostler.start()
        await project.passed(hostler, JOBS)
        assert project.peak <= CAP
        assert processes_in(hostler.directory) == []
