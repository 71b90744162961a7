"""On the real Gitea, hostler boots a workflow's second stage during its first."""

import asyncio
import json

import pytest

pytestmark = pytest.mark.slow

LESSONS, TESTS = 2, 2


async def test_after_two_runs_a_second_stage_gets_machines_that_were_booted_for_it(project):
    builder = f"{project.label}-build"
    test = {"needs": "build", "runs-on": [project.label], "steps": [{"run": "true"}]}
    jobs = {"build": {"runs-on": [builder], "steps": [{"run": "true"}]}}
    jobs |= {f"test{number}": test for number in range(TESTS)}
    workflow = json.dumps({"name": "CI", "on": "push", "jobs": jobs})
    hostler = project.hostler(pool={"warm": {"wait_cost": 0.1}})  # it learns, and keeps no spare
    pools = hostler.config["pools"]
    # The first stage has a pool of its own, so no other spare can have been meant for it.
    pools["build"] = project.pool(labels=[builder], warm={"min_idle": 1})

    async def run(number):
        await asyncio.to_thread(project.gitea.push, project.repo, workflow)
        await hostler.until(lambda: len(hostler.logged("job.done")) >= number * len(jobs))

    async with hostler:
        await hostler.start()
        await project.hook(f"{hostler.url}/hooks/main")
        for number in range(LESSONS):
            await run(number + 1)
        await hostler.stop()
        # A new pool has only those runs to go by. Until it has timed a boot it looks a minute
        # ahead, so it answers the first stage at once, however fast or slow this host is.
        del pools["small"]
        pools["new"] = project.pool(providers=["slow"], warm={"wait_cost": 30})
        hostler.config["providers"]["slow"] = {"kind": "local", "boot_delay": "8s"}
        await hostler.start()
        await run(LESSONS + 1)
        count = (LESSONS + 1) * TESTS
        assert await project.conclusions(hostler, count) == ["success"] * count
        ran = await project.jobs("completed")
    assert booted_ahead(hostler.logged(), ran) == [False] * LESSONS * TESTS + [True] * TESTS


async def test_a_first_ever_run_gets_a_machine_for_the_job_that_gitea_lists_as_blocked(
    project, tmp_path
):
    gate, builder = tmp_path / "gate", f"{project.label}-build"
    wait = f"until [ -e {gate} ]; do sleep 0.1; done"
    jobs = {
        "build": {"runs-on": [builder], "steps": [{"run": wait}]},
        "test": {"needs": "build", "runs-on": [project.label], "steps": [{"run": "true"}]},
    }
    # At this price the spare outlasts any build, however fast this host's boots turn out to be.
    hostler = project.hostler(pool={"warm": {"wait_cost": 10_000}})
    hostler.config["pools"]["build"] = project.pool(labels=[builder])
    async with hostler:
        await hostler.start()
        workflow = json.dumps({"name": "CI", "on": "push", "jobs": jobs})
        await asyncio.to_thread(project.gitea.push, project.repo, workflow)
        await hostler.until(lambda: len(hostler.logged("machine.ready")) >= 2)
        gate.touch()
        assert await project.conclusions(hostler, 1) == ["success"]
        ran = await project.jobs("completed")
    assert booted_ahead(hostler.logged(), ran, "has 1 job blocked on earlier ones") == [True]


def booted_ahead(log, ran, reason=f"usually queues {TESTS} jobs about now"):
    """For each job, whether its machine was made for its run before it was queued."""

    def first(kind, **about):
        wanted = {"kind": kind, **about}.items()
        return next((n, entry) for n, entry in enumerate(log) if wanted <= entry.items())

    def for_it(job):
        machine = first("runner.working", runner=job["runner_name"])[1]["machine"]
        queued, _ = first("job.queued", job=f"main/{job['id']}")
        created, creation = first("machine.creating", machine=machine)
        return f"run {job['run_id']} {reason}" in creation["message"] and created < queued

    return [for_it(job) for job in sorted(ran, key=lambda job: job["id"])]
