"""Kills at random moments, judged by what Gitea, the provider and the jobs themselves saw.

HOSTLER_CHAOS_SEED=N chooses other kills. A seed fixes the kills, though not the scheduler, so no
two runs are quite alike.
"""

import asyncio
import os
import random
import signal

import pytest

from tests.e2e.harness import processes_in
from tests.e2e.project import MODES, Project

pytestmark = pytest.mark.slow

JOBS, CAP, KILLS = 12, 3, 5
SEED = os.environ.get("HOSTLER_CHAOS_SEED", "1")


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
async def test_every_job_runs_once_and_nothing_leaks_whenever_hostler_is_killed(
    database, request, gitea, tmp_path
):
    async with asyncio.TaskGroup() as stories:  # at once, since they mostly wait
        for name, server in MODES.items():
            if database == "postgresql":
                state = request.getfixturevalue("postgres").new_database()
                server = server | {"state": state, "state_key": "ab" * 32}
            project = Project(gitea, tmp_path / name.split()[0])
            dice = random.Random(f"{SEED} {database} {name}")
            stories.create_task(story(project, server, dice))


async def story(project, server, dice):
    async with project.hostler(server=server, pool={"max_machines": CAP}) as hostler:
        await project.hook(f"{hostler.url}/hooks/main")
        # One job waits for the last kill, so that every seed has all of its kills.
        hold = f"until [ $N != 0 ] || [ -e {project.shared}/go ]; do sleep 0.2; done"
        await project.push(JOBS, then=f"sleep 0.$((N % 10)); {hold}")
        for _ in range(KILLS):
            await hostler.start()
            # Counted in decisions and not in seconds, so that kills land where things happen.
            enough = len(hostler.logged()) + dice.randrange(1, 30)
            await hostler.until(
                lambda n=enough: len(hostler.logged()) >= n or len(project.ran()) >= JOBS,
                every=0.005,
            )
            await asyncio.sleep(dice.uniform(0, 0.05))
            await hostler.stop(dice.choice([signal.SIGKILL] * 4 + [signal.SIGTERM]))
            await project.look(hostler)
        project.let_go()
        await hostler.start()
        await project.passed(hostler, JOBS)
        assert project.peak <= CAP
        assert processes_in(hostler.directory) == []
