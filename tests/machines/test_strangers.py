"""Allow and deny lists and caps, from the config file through the real process."""

import pytest

pytestmark = pytest.mark.slow

EVERYONE = {"scope": "instance"}


async def test_only_allowed_jobs_get_machines(standin, hostler_for):
    lists = {"allow": ["ACME", "labs/app-*"], "deny": "acme/secret"}
    async with hostler_for(forge=EVERYONE | lists) as hostler:
        # The forge hands out the oldest first, so a refused job that is older would take a runner.
        wanted = [standin.queue(repo=repo)[0] for repo in ("acme/app", "labs/app-1")]
        refused = [standin.queue(repo=r)[0] for r in ("acme/secret", "labs/web", "acmecorp/app")]
        await hostler.start()
        await hostler.until(lambda: all(job.done for job in wanted))
        await hostler.drained()
        assert len(hostler.logged("machine.creating")) == 2
    assert [job.starts for job in refused] == [0, 0, 0]


@pytest.mark.parametrize(("cap", "other"), [("max_per_repo", "a/two"), ("max_per_owner", "b/one")])
async def test_a_flood_is_served_within_its_cap_beside_other_jobs(
    standin, stage, hostler_for, cap, other
):
    (bystander,) = standin.queue(repo=other, run=stage.held("bystander"))
    flood = standin.queue(repo="a/one", run=[stage.held(n) for n in range(4)])
    async with hostler_for(forge=EVERYONE | {cap: 2}, max_machines=5) as hostler:
        await hostler.start()
        for name in ("bystander", 0, 1):
            await stage.started(hostler, name)
        reads = standin.calls["jobs"]
        await hostler.until(lambda: standin.calls["jobs"] > reads + 4, "a few more reads")
        assert len(hostler.logged("machine.creating")) == 3
        stage.let_go()
        await hostler.until(lambda: all(job.done for job in (bystander, *flood)))
    assert {job.status for job in (bystander, *flood)} == {"success"}
