"""Jobs that name their machines, with the real Gitea, its runner and Docker."""

import json

import pytest

from tests.e2e.test_shapes import LIMITS, RULES, SHAPES
from tests.real.act import job
from tests.real.test_act_endings import side_by_side
from tests.real.test_usage import GREEDY, asked

__all__ = ["side_by_side"]

BOX = {"memory": "512m", "cpus": 0.75}


def junk(count):
    """Distinct labels, of which none is allowed."""
    forms = ("cpu={}", "ram={}gb", "cpu=1/cpu={}", "image=evil{}", "network=n{}", "ram=-{}", "={}")
    return [f"linux/{forms[n % len(forms)].format(n + 2)}" for n in range(count)]


async def three_shapes(repo, hostler):
    await hostler.start()
    matrix = {"matrix": {"shape": list(SHAPES)}}
    await repo.push({"leg": job(LIMITS, "linux/${{ matrix.shape }}", strategy=matrix)})
    assert set((await repo.ended(3)).values()) == {"success"}
    for shape, (memory, cpu) in SHAPES.items():
        assert f"limits {memory} {cpu}\n" in await repo.log(f"leg ({shape})")
    assert await hostler.metric("hostler_machines_created_total") == 3


@pytest.mark.parametrize("forge", ["gitea-1.25-postgresql", "gitea-1.27-postgresql"])
async def test_each_leg_of_a_matrix_sees_its_own_limits(side_by_side):
    keys = {"provider": BOX, "shapes": RULES}
    await side_by_side(
        (three_shapes, keys),
        (three_shapes, keys | {"docker": "runner"}),
        (three_shapes, keys | {"calls_home": False}),
    )


@pytest.mark.parametrize("forge", ["gitea-1.27-postgresql"])
async def test_a_job_that_outgrows_its_memory_passes_with_no_help(side_by_side):
    async def passes(repo, hostler, machines):
        async def passed():
            return await repo.results() == {"greedy": "success"}

        await hostler.until(passed, "the job to pass", timeout=300, every=0.5)
        await hostler.drained()
        assert f"limits {2**30} 75\n" in await repo.log("greedy")
        assert await hostler.metric("hostler_machines_created_total") == machines

    async def grows(repo, hostler):
        await hostler.start()
        await repo.push({"greedy": job(f"{LIMITS}; {GREEDY}")})
        await passes(repo, hostler, 2)
        (report,) = (await asked(hostler, "logs"))["machines"]
        assert report["cause"] == "memory"
        await hostler.stop()
        await hostler.start()
        await repo.push_again()
        await hostler.until(lambda: len(hostler.logged("job.running")) == 3, timeout=300)
        await passes(repo, hostler, 1)

    async def never_fits(repo, hostler):
        await hostler.start()
        await repo.push({"greedy": job(GREEDY.replace("700M", "1500M"))})
        await hostler.until(lambda: len(hostler.logged("runner.out_of_memory")) == 2, timeout=300)
        await hostler.drained()
        answer = await asked(hostler, "why", str((await repo.jobs())["greedy"]["id"]))
        assert answer["cause"] == "out_of_memory" and "limit of 1 GB" in answer["summary"]
        assert await repo.results() == {"greedy": "failure"}
        assert await hostler.metric("hostler_machines_created_total") == 2

    keys = {"provider": BOX, "shapes": RULES, "grow_on_oom": True}
    await side_by_side((grows, keys), (grows, keys | {"docker": "runner"}), (never_fits, keys))


@pytest.mark.parametrize("forge", ["gitea-1.27-postgresql"])
async def test_a_thousand_bad_labels_start_nothing_and_hold_up_no_job(side_by_side):
    async def story(repo, hostler):
        labels, files = junk(1000), {}
        for n in range(0, len(labels), 250):  # a run has at most 256 jobs
            jobs = {f"j{n + i}": job("true", each) for i, each in enumerate(labels[n : n + 250])}
            files[f".gitea/workflows/junk{n}.yml"] = json.dumps({"on": "push", "jobs": jobs})
        await hostler.start()
        await repo.push({"good": job("true", "linux/ram=1")}, **files)
        await hostler.until(lambda: hostler.logged("job.running"), timeout=400)
        assert await repo.ended(1) == {"good": "success"}
        assert await hostler.metric("hostler_machines_created_total") == 1
        answer = await asked(hostler, "why", str((await repo.jobs())["j3"]["id"]))
        assert answer["cause"] == "shape_refused" and "linux/image=evil5" in answer["summary"]

    await side_by_side((story, {"provider": BOX, "shapes": RULES}))
