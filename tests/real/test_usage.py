"""What jobs use, with the real Gitea and its runner, in containers and beside them."""

import asyncio
import csv
import json

import pytest

from tests.real.act import job
from tests.real.test_act_endings import begin, side_by_side

__all__ = ["side_by_side"]

MB = 2**20
BOX = {"memory": "512m", "cpus": 1}
# The engine's files are in memory here, so tests/e2e has the test of page cache.
# 150 MB for some seconds, 20 MB of files, and one second of CPU time.
MODEST = """\
dd if=/dev/zero of=file bs=1M count=20
dd if=/dev/zero bs=150M count=1 | sleep 6
(ulimit -t 1; while :; do :; done) || sleep 2
"""
GREEDY = "dd if=/dev/zero of=/dev/null bs=700M count=1"


async def asked(hostler, *words):
    done = await hostler.command(*words, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("forge", ["gitea-1.25-sqlite"])
async def test_jobs_are_measured_and_only_the_kernels_kill_is_blamed_on_memory(side_by_side):
    async def measured(repo, hostler):
        await hostler.start()
        await repo.push({"modest": job(MODEST), "greedy": job(f"sleep 3; {GREEDY}")})
        assert await repo.ended(2) == {"modest": "success", "greedy": "failure"}
        await hostler.drained()
        jobs = await repo.jobs()
        modest = await asked(hostler, "why", str(jobs["modest"]["id"]))
        greedy = await asked(hostler, "why", str(jobs["greedy"]["id"]))
        used = modest["usage"]
        assert 150 * MB <= used["peak_memory"] < 300 * MB and 20 * MB <= used["disk"] < 70 * MB
        assert 1 <= used["cpu_seconds"] < used["seconds"] and used["oom_kills"] == 0
        assert (used["memory_limit"], used["cpu_limit"]) == (512 * MB, 1)
        assert greedy["cause"] == "out_of_memory" and "limit of 512 MB" in greedy["summary"]
        (report,) = (await asked(hostler, "logs"))["machines"]
        assert (report["machine"], report["cause"]) == (greedy["machine"], "memory")
        assert await hostler.metric("hostler_jobs_out_of_memory_total") == 1
        assert await hostler.metric("hostler_job_usage_ratio_count", resource="memory") == 2
        rows = csv.DictReader((await hostler.command("trace", "export")).stdout.splitlines())
        assert {row["job"]: row["oom_kills"] for row in rows} == {"modest": "0", "greedy": "1"}
        advice = {each["name"]: each for each in (await asked(hostler, "sizes"))["jobs"]}
        assert advice["greedy"]["label"] == "linux/ram=1"
        assert advice["modest"]["verdict"] == "too_few_runs"

    async def killed(repo, hostler):
        await asyncio.to_thread(repo.host.docker, "kill", await begin(repo, hostler))
        assert await repo.ended(1) == {"long": "failure"}
        await hostler.drained()
        (report,) = (await asked(hostler, "logs"))["machines"]
        assert report["cause"] == "" and "memory" not in await repo.log("long")
        assert not hostler.logged("runner.out_of_memory")

    await side_by_side(
        (measured, {"provider": BOX, "docker": "runner"}),
        (measured, {"provider": BOX}),
        (killed, {"provider": BOX}),
    )
