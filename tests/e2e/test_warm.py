"""On the real Gitea, hostler learns to boot a workflow's second stage during its first."""

import asyncio
import json

import pytest

pytestmark = pytest.mark.slow

RUNS, TESTS = 12, 2
MOST_RUNS = 36  # a loaded machine keeps poor time, so its waves are harder to learn


async def test_a_second_stage_ends_up_on_machines_that_were_booted_for_it(project):
    builder = f"{project.label}-build"
    test = {"needs": "build", "runs-on": [project.label], "steps": [{"run": "true"}]}
    jobs = {"build": {"runs-on": [builder], "steps": [{"run": "sleep 1.5"}]}}
    jobs |= {f"test{number}": test for number in range(TESTS)}
    workflow = json.dumps({"name": "CI", "on": "push", "jobs": jobs})
    hostler = project.hostler(provider={"boot_delay": "1s"}, pool={"warm": {"wait_cost": 30}})
    # The first stage has a pool of its own, so no spare in "small" can have been meant for it.
    hostler.config["pools"]["build"] = project.pool(labels=[builder], warm={"min_idle": 1})
    async with hostler:
        await hostler.start()
        await project.hook(f"{hostler.url}/hooks/main")
        for run in range(1, MOST_RUNS + 1):
            await asyncio.to_thread(project.gitea.push, project.repo, workflow)
            await hostler.until(
                lambda run=run: len(hostler.logged("job.done")) >= run * len(jobs), f"run {run}"
            )
            if run >= RUNS:
                assert await project.conclusions(hostler, run * TESTS) == ["success"] * run * TESTS
                by_run = booted_ahead(hostler.logged(), await project.jobs("completed"))
                if sum(by_run) >= 3:
                    break
    assert not by_run[0]
    assert sum(by_run) >= 3, by_run


def booted_ahead(log, ran):
    """For each run, whether its whole second stage ran on machines that were made for it."""

    def first(kind, **about):
        wanted = {"kind": kind, **about}.items()
        return next((n, entry) for n, entry in enumerate(log) if wanted <= entry.items())

    runs = {}
    for job in sorted(ran, key=lambda job: job["id"]):
        machine = first("runner.working", runner=job["runner_name"])[1]["machine"]
        queued, _ = first("job.queued", job=f"main/{job['id']}")
        created, creation = first("machine.creating", machine=machine)
        reason = creation["message"]
        for_it = f"run {job['run_id']} " in reason and f"queues {TESTS} jobs about now" in reason
        runs.setdefault(job["run_id"], []).append(for_it and created < queued)
    return list(map(all, runs.values()))
