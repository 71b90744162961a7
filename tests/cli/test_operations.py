"""drain, pause, resume and remove, against the real process and jobs that are running."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from tests.cli.support import Terminal, cli
from tests.e2e.harness import HOSTLER

pytestmark = pytest.mark.slow


async def working(hostler, count=1):
    """The machines of that many runners, once hostler knows that they have jobs."""

    async def machines():
        found = [
            r["machine"] for r in (await hostler.status())["runners"] if r["state"] == "working"
        ]
        return len(found) == count and found

    return await hostler.until(machines, f"{count} runners to work")


async def test_only_force_ends_a_job(forge, stage, hostler_for):
    jobs = [*forge.queue(run=stage.held("a")), *forge.queue(run=stage.held("b"))]
    async with hostler_for(warm={"min_idle": 1}) as hostler:
        await hostler.start()
        spared, doomed = await working(hostler, 2)

        refused = await cli(hostler, "remove", spared)
        assert refused.exit_code == 1
        assert refused.stderr.startswith(f"{spared} has a job or a lease; drain it")
        drained = await cli(hostler, "drain", spared[-9:])
        assert drained.stdout == f"{spared} will be deleted, but 1 job or lease may finish first\n"
        outcome = json.loads((await cli(hostler, "drain", "small", "--json")).stdout)
        assert (outcome["mode"], outcome["busy"], outcome["forced"]) == ("draining", 2, False)

        assert (await cli(hostler, "remove", doomed, "--force", "--wait")).exit_code == 0
        assert doomed not in [seen.id for seen in await hostler.machines()]
        await hostler.until(lambda: any(job.done for job in jobs), "the forced job to end")
        stage.let_go()
        assert (await cli(hostler, "drain", "small", "--wait")).exit_code == 0
        assert sorted(job.status for job in jobs) == ["failure", "success"]
        assert await hostler.machines() == []
        (entry,) = hostler.logged("operator.remove")
        assert entry["message"] == f"token admin asked to remove {doomed} by force, from 127.0.0.1"


async def test_a_pause_outlives_a_restart_and_a_forced_drain_ends_jobs(forge, stage, hostler_for):
    async with hostler_for() as hostler:
        await hostler.start()
        assert "small is paused" in (await cli(hostler, "pause", "small")).stdout
        await hostler.kill()
        (job,) = forge.queue(run=stage.held("a"))
        await hostler.start()
        await hostler.until(lambda: hostler.logged("pool.waiting"), "the job to be held up")
        assert await hostler.machines() == []
        assert await hostler.metric("hostler_pool_paused") == 1
        assert (await cli(hostler, "resume", "small")).stdout == "small is active\n"
        await working(hostler)
        ended = await cli(hostler, "drain", "small", "--force", "--wait")
        assert "1 machine will be deleted; 1 job or lease ended by force" in ended.stdout
        await hostler.until(lambda: job.done, "the job to end")
        assert job.status == "failure"


async def test_a_pool_that_leaves_the_config_finishes_its_job_and_goes(forge, stage, hostler_for):
    (job,) = forge.queue(run=stage.held("a"))
    async with hostler_for(warm={"min_idle": 1}) as hostler:
        await hostler.start()
        (busy,) = await working(hostler)
        hostler.config["pools"] = {"other": {"labels": ["other"], "forges": ["main"]}}
        assert await hostler.reload()

        async def only_the_busy_one():
            return [seen.id for seen in await hostler.machines()] == [busy]

        await hostler.until(only_the_busy_one, "the spare machine to go")
        stage.let_go()
        await hostler.drained()
        assert job.status == "success"


async def test_watching_completing_and_mistyping_beside_an_idle_runner(hostler_for):
    async with hostler_for(warm={"min_idle": 1, "listening": True}) as hostler:
        await hostler.start()
        await hostler.until(lambda: hostler.logged("runner.starting"), "the spare runner")
        (machine,) = (seen.id for seen in await hostler.machines())
        for words, message in [
            (("pause", "smal"), 'no pool "smal"; did you mean "small"?'),
            (("remove", "small"), "small is a pool, and remove takes a machine"),
            (("pause", machine), f"{machine} is a machine, and pause takes a pool"),
            (("drain", "\x1b[2J"), r'no pool or machine "\x1b[2J"'),
        ]:
            result = await cli(hostler, *words)
            assert (result.exit_code, result.stderr[: len(message)]) == (1, message)

        path = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "PS1": "ready> "}
        with (
            Terminal(*HOSTLER, "status", "--watch", cwd=hostler.directory) as watch,
            Terminal("bash", "--norc", env=path, cwd=hostler.directory) as bash,
        ):
            await watch.shows(machine)
            assert (await cli(hostler, "remove", machine)).stdout == f"{machine} will be deleted\n"
            bash.type('eval "$(hostler completion bash)"\nhostler pau\tsm\t--js\t\n')
            await asyncio.gather(bash.shows('"mode": "paused"'), watch.shows("paused"))
            await hostler.stop()
            await watch.shows("hostler is not running")
            watch.type("\x03")
            assert await watch.exit_code() == 0
