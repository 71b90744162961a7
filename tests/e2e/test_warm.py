"""On the real Gitea, hostler boots a workflow's second stage during its first."""

import asyncio
import json

import pytest

from tests.e2e.project import PATIENT

pytestmark = pytest.mark.slow

LESSONS, TESTS = 2, 2


def waits_for(gate):
    return f"until [ -e {gate} ]; do sleep 0.1; done"


def in_pool(hostler, pool, kind):
    return [entry for entry in hostler.logged(kind) if entry["pool"] == pool]


async def test_after_two_runs_a_second_stage_gets_machines_that_were_booted_for_it(
    project, tmp_path
):
    boot_ends, test_ends, builder = tmp_path / "boot", tmp_path / "test", f"{project.label}-build"
    test = {"needs": "build", "runs-on": [project.label], "steps": [{"run": waits_for(test_ends)}]}
    jobs = {"build": {"runs-on": [builder], "steps": [{"run": "true"}]}}
    jobs |= {f"test{number}": test for number in range(TESTS)}
    workflow = json.dumps({"name": "CI", "on": "push", "jobs": jobs})
    hostler = project.hostler(pool={"warm": {"wait_cost": 0.1}})  # it learns, and keeps no spare
    pools = hostler.config["pools"]
    # The first stage has a pool of its own, so no other spare can have been meant for it.
    pools["build"] = project.pool(labels=[builder], warm={"min_idle": 1})

    async def finish(runs):
        """Hold the second stage until all of it runs, so that no later machine gets a part."""

        async def all_run():
            return len(await project.jobs("in_progress")) == TESTS

        async def is_over():
            done = {entry["job"] for entry in hostler.logged("job.done")}
            return len(done) == runs * len(jobs) and not (await hostler.status())["runners"]

        await hostler.until(all_run, "the second stage")
        test_ends.touch()
        assert await project.conclusions(hostler, runs * TESTS) == ["success"] * runs * TESTS
        test_ends.unlink()
        if runs <= LESSONS:
            await hostler.until(is_over, "the end of the run and of its runners")

    async with hostler:
        await hostler.start()
        await project.hook(f"{hostler.url}/hooks/main")
        for number in range(LESSONS):
            await asyncio.to_thread(project.gitea.push, project.repo, workflow)
            await finish(number + 1)
        await hostler.stop()
        # A new pool has only those runs to go by. Until it has timed a boot it looks a minute
        # ahead, so it answers the first stage at once, however fast or slow this host is. Its
        # machines boot until their jobs wait, so a slow first stage cannot outlast them.
        del pools["small"]
        pools["new"] = project.pool(
            setup=waits_for(boot_ends), max_machines=TESTS, warm={"wait_cost": 30}, **PATIENT
        )
        await hostler.start()
        await asyncio.to_thread(project.gitea.push, project.repo, workflow)
        await hostler.until(lambda: len(in_pool(hostler, "new", "lease.waiting")) >= TESTS)
        boot_ends.touch()
        await finish(LESSONS + 1)
        ran = await project.jobs("completed")
    assert booted_ahead(hostler.logged(), ran) == [False] * LESSONS * TESTS + [True] * TESTS


async def test_a_first_ever_run_gets_a_machine_for_the_job_that_gitea_lists_as_blocked(
    project, tmp_path
):
    gate, builder = tmp_path / "gate", f"{project.label}-build"
    jobs = {
        "build": {"runs-on": [builder], "steps": [{"run": waits_for(gate)}]},
        "test": {"needs": "build", "runs-on": [project.label], "steps": [{"run": "true"}]},
    }
    # At this price the spare outlasts any build, however fast this host's boots turn out to be.
    hostler = project.hostler(pool={"warm": {"wait_cost": 10_000}, "max_machines": 1, **PATIENT})
    hostler.config["pools"]["build"] = project.pool(labels=[builder], **PATIENT)
    async with hostler:
        await hostler.start()
        workflow = json.dumps({"name": "CI", "on": "push", "jobs": jobs})
        await asyncio.to_thread(project.gitea.push, project.repo, workflow)
        await hostler.until(lambda: in_pool(hostler, "small", "machine.ready"), "the spare")
        gate.touch()
        assert await project.conclusions(hostler, 1) == ["success"]
        ran = await project.jobs("completed")
    assert booted_ahead(hostler.logged(), ran, "has 1 job blocked on earlier ones") == [True]


def booted_ahead(log, ran, reason=f"usually queues {TESTS} jobs about now"):
    """For each job, whether its machine was made for its run before it was queued.

    It reads only entries that come before a job can start. A short job may never be seen to run.
    """

    def places(kind, **about):
        wanted = {"kind": kind, **about}.items()
        return [n for n, entry in enumerate(log) if wanted <= entry.items()]

    def for_it(job):
        (registered,) = places("runner.registering", runner=job["runner_name"])
        (created,) = places("machine.creating", machine=log[registered]["machine"])
        made_for_it = f"run {job['run_id']} {reason}" in log[created]["message"]
        return made_for_it and created < places("job.queued", job=f"main/{job['id']}")[0]

    return [for_it(job) for job in sorted(ran, key=lambda job: job["id"])]
