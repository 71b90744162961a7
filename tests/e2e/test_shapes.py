"""Shapes through the real hostler process: on the real Gitea with Docker, and for a caller."""

import asyncio
import json

import pytest

from tests.e2e.project import PATIENT

pytestmark = pytest.mark.slow

# In bytes and in hundredths of a CPU, under either version of cgroups.
LIMITS = """cd /sys/fs/cgroup
echo limits $(cat memory.max memory/memory.limit_in_bytes 2>/dev/null) \
    $(($(cat cpu.max cpu/cpu.cfs_quota_us 2>/dev/null | cut -d ' ' -f 1) / 1000))"""
SHAPES = {"cpu=0.5/ram=0.25": (2**28, 50), "cpu=1/ram=0.5": (2**29, 100), "ram=1": (2**30, 75)}
RULES = {"cpu": [0.5, 1], "ram": {"max": 1}}


async def test_each_leg_of_a_matrix_gets_its_shape_and_a_refused_one_nothing(
    project, docker_engine
):
    box = docker_engine.provider_config(f"{project.shared}:{project.shared}", cpus=0.75)
    step = {"run": f"({LIMITS}) > {project.shared}/$N"}
    matrix = {"include": [{"n": n, "shape": s} for n, s in enumerate([*SHAPES, "cpu=64"])]}
    build = {
        "runs-on": project.label + "/${{ matrix.shape }}",
        "strategy": {"matrix": matrix},
        "env": {"N": "${{ matrix.n }}"},
        "steps": [step],
    }
    workflow = json.dumps({"name": "CI", "on": "push", "jobs": {"build": build}})

    async def jobs(status):
        return await asyncio.to_thread(project.gitea.jobs, project.scope, status)

    async def three_ended():
        return len(ended := await jobs("completed")) == 3 and ended

    async with project.hostler(provider=box, pool=PATIENT | {"shapes": RULES}) as hostler:
        await hostler.start()
        await asyncio.to_thread(project.gitea.push, project.repo, workflow)
        ended = await hostler.until(three_ended, every=0.3, timeout=200)
        assert [job["conclusion"] for job in ended] == ["success"] * 3
        for n, (memory, cpu) in enumerate(SHAPES.values()):
            assert (project.shared / str(n)).read_text() == f"limits {memory} {cpu}\n"
        (waiting,) = await jobs("queued")
        said = (await hostler.command("why", str(waiting["id"]))).stdout
        assert "cpu=64 is not allowed" in said and "cpu 0.5 or 1; ram 0.1 to 1" in said
        await project.cleaned(hostler)
        assert await hostler.metric("hostler_machines_created_total", pool="small") == 3


async def test_a_caller_names_its_shape(stage, docker_engine):
    box = docker_engine.provider_config()
    async with stage.hostler({}, provider=box, labels=[], shapes=RULES) as hostler:
        await hostler.start()
        done, refused = await asyncio.gather(
            hostler.command("exec", "--shape", "cpu=0.5/ram=0.25", "--", "sh", "-c", LIMITS),
            hostler.command("exec", "--shape", "small/ram=2", "--", "true"),
        )
        assert done.stdout == f"limits {2**28} 50\n", done.stderr
        assert refused.returncode and "ram=2 is not allowed" in refused.stderr
        assert "ram 0.1 to 1" in refused.stderr
        await hostler.drained()
