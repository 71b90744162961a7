"""What `why` tells the author of a job whose shape gets no machine."""

import pytest

from hostler.testing.fakes.github import FakeGitHub
from tests.explain.test_forges import serve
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


async def test_with_scale_sets_an_unseen_job_leads_to_the_menu(scene):
    scene.pool["shapes"] = {"menu": ["cpu=1", "cpu=2"]}
    async with FakeGitHub() as github, serve(scene, "github", github, "org:acme", mode="scale_set"):
        await until(lambda: scene.state.spec.providers["box"].catalogs, "the catalogue")
        job = github.world.queue(["linux/cpu=0.5"])
        answer = await scene.why(github.shapes.job(job)["html_url"])
        assert "only if it is on the menu" in answer["advice"]
        assert "`hostler why small`" in answer["advice"]
        summary = (await scene.why("small"))["summary"]
        assert summary.endswith("None of its providers can make `linux/cpu=2`.")
