"""Allow and deny lists and caps, from the config file through the real process."""

import pytest

from hostler.testing.fakes.act_runner import runner_program
from tests.e2e.machines.support import forge_table

pytestmark = pytest.mark.slow


@pytest.fixture
def hostler_for(fake, stage):
    def make(forge, **pool):
        main = forge_table(fake, runner_program(stage.directory), scope="instance", **forge)
        return stage.hostler({"main": main}, provider={"whole_instance": True}, **pool)

    return make


async def test_only_allowed_jobs_get_machines(fake, hostler_for):
    lists = {"allow": ["ACME", "labs/app-*"], "deny": "acme/secret"}
    async with hostler_for(lists) as hostler:
        # The forge hands out the oldest first, so a refused job that is older would take a runner.
        wanted = [fake.queue(repo=repo)[0] for repo in ("acme/app", "labs/app-1")]
        refused = [fake.queue(repo=r)[0] for r in ("acme/secret", "labs/web", "acmecorp/app")]
        await hostler.start()
        await hostler.until(lambda: all(job.done for job in wanted))
        await hostler.drained()
        assert len(hostler.logged("machine.creating")) == 2
    assert [job.starts for job in refused] == [0, 0, 0]


async def test_floods_are_served_within_their_caps_beside_other_jobs(fake, stage, hostler_for):
    # The forge hands out the oldest first, so those that the caps admit are queued first.
    admitted = ["a/one", "a/two", "b/one"]
    jobs = [
        fake.queue(repo=repo, run=stage.held(n))[0]
        for n, repo in enumerate([*admitted, "a/three", "b/one"])
    ]
    async with hostler_for({"max_per_owner": 2, "max_per_repo": 1}, max_machines=5) as hostler:
        await hostler.start()
        for n in range(len(admitted)):
            await stage.started(hostler, n)
        reads = fake.calls["jobs"]
        await hostler.until(lambda: fake.calls["jobs"] > reads + 4, "a few more reads")
        assert len(hostler.logged("machine.creating")) == len(admitted)
        stage.let_go()
        await hostler.until(lambda: all(job.done for job in jobs))
    assert {job.status for job in jobs} == {"success"}
