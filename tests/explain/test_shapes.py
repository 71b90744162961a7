"""What `why` tells the author of a job whose shape gets no machine."""

import pytest

from tests.explain.test_stuck_jobs import queued, stuck
from tests.support import until

pytestmark = pytest.mark.slow


@pytest.fixture
def scene(scene):
    scene.pool["shapes"] = {"cpu": {"max": 2}}
    scene.provider["max_cpus"] = 1
    return scene


async def test_the_advice_fits_the_reason_for_a_refusal(scene):
    advice = {
        "linux/cpu=3": "Change the job's label, or allow it in pools.small.shapes.",
        "linux/cpu=two": "Change the job's label.",
        "linux/cpu=2": "Change the job's label, or give pool small a provider that can make it. "
        "A provider's max_cpus and max_memory also limit one machine.",
    }
    async with scene.running():
        await until(lambda: scene.state.spec.providers["box"].catalogs, "the catalogue")
        for label, expected in advice.items():
            job = await queued(scene, labels=[label])
            assert (await stuck(scene, job, "shape_refused"))["advice"] == expected


async def test_labels_that_were_cut_are_named_as_such(scene):
    async with scene.running():
        job = await queued(scene, labels=["linux/cpu=" + "9" * 3000])
        await stuck(scene, job, "no_pool", "label of over 1024 characters")
        job = await queued(scene, labels=[f"l{n}" for n in range(300)])
        await stuck(scene, job, "no_pool", "over 256 labels")


async def test_a_cap_in_cpus_says_that_it_lists_machines(scene):
    async with scene.running():
        await scene.busy(labels=["linux/cpu=0.75"])
        job = await queued(scene, labels=["linux/cpu=0.75"])
        await stuck(scene, job, "provider_cap", r"cap of 1 CPUs? \(1 machine in small\)")
