"""The real hostler process and local machines, against the fakes for Forgejo and its runner."""

import pytest

from hostler.testing.fakes.act_runner import runner_program
from hostler.testing.fakes.forgejo import FakeForgejo
from tests.e2e.harness import WITH_PATIENT_POLLS
from tests.e2e.project import MODES, PATIENT
from tests.e2e.stage import QUICK, pull_the_plug

pytestmark = pytest.mark.slow


@pytest.fixture
async def forgejo():
    async with FakeForgejo() as fake:
        yield fake


@pytest.fixture
def hostler_for(forgejo, stage):
    def make(mode="calling home", **pool):
        main = {
            "kind": "forgejo",
            "url": forgejo.url,
            "scope": "org:acme",
            "token": forgejo.token,
            "runner": runner_program(stage.directory),
            "runner_config": {"runner": {"fetch_interval": "250ms"}},
            **QUICK,
        }
        return stage.hostler({"main": main}, server=MODES[mode], **pool)

    return make


async def ended(hostler, jobs):
    await hostler.until(lambda: all(job.done for job in jobs), "the jobs to end")
    return [job.status for job in jobs]


@pytest.mark.parametrize(("handles", "mode"), [(True, "one job"), (False, "calling home")])
async def test_a_burst_makes_one_machine_a_job(forgejo, hostler_for, handles, mode):
    forgejo.handles = handles
    jobs = forgejo.queue(count=5)
    unfit = [*forgejo.queue(["gpu"]), *forgejo.queue([]), *forgejo.queue(blocked=True)]
    async with hostler_for(mode) as hostler:
        await hostler.start()
        assert await ended(hostler, jobs) == ["success"] * 5
        await hostler.drained()
        assert await hostler.metric("hostler_machines_created_total") == 5
        assert hostler.warnings() == []
    assert (forgejo.runners, [job.starts for job in unfit]) == ({}, [0, 0, 0])
    assert forgejo.calls["FetchTask" if handles else "FetchSingleTask"] == 0


async def test_the_machine_of_a_cancelled_handle_serves_the_next_job(forgejo, hostler_for):
    (stuck,) = forgejo.queue()
    stuck.held = True  # as by a concurrency group, so its runner waits
    async with hostler_for(max_machines=1) as hostler:
        await hostler.start()
        await hostler.until(lambda: forgejo.calls["FetchSingleTask"], "the runner to ask")
        forgejo.cancel(stuck)
        assert await ended(hostler, forgejo.queue()) == ["success"]
        await hostler.drained()
        assert await hostler.metric("hostler_machines_created_total") == 1
    assert forgejo.runners == {}


@pytest.mark.parametrize(("handles", "mode"), [(True, "one job"), (False, "calling home")])
async def test_a_job_whose_machine_dies_is_failed_alone(forgejo, stage, hostler_for, handles, mode):
    forgejo.handles = handles
    doomed, sibling = forgejo.queue(run=[stage.held("doomed"), stage.held("sibling")])
    async with hostler_for(mode) as hostler:
        await hostler.start()
        await stage.started(hostler, "sibling")
        # A job that still reads as queued would get a second machine, which is slow to retire.
        await hostler.until(lambda: len(hostler.logged("job.running")) == 2, "both to be seen")
        pull_the_plug(await stage.started(hostler, "doomed"))
        assert await ended(hostler, [doomed]) == ["failure"]
        assert "The machine that ran this job was lost" in doomed.log[-1]
        stage.let_go()
        assert await ended(hostler, [sibling]) == ["success"]
        await hostler.drained()
        assert hostler.warnings()
        if handles:
            assert [loss["job"] for loss in hostler.logged("job.lost")] == [f"main/{doomed.id}"]
    assert forgejo.runners == {}


async def test_a_later_run_of_a_job_that_ran_out_of_memory_gets_more_and_others_do_not(
    forgejo, stage, hostler_for, docker_engine
):
    hog = "head -c 96m /dev/zero | tail -c 96m >/dev/null"
    box = docker_engine.provider_config(f"{stage.directory}:{stage.directory}", memory="96m")
    pool = {"shapes": {"ram": [0.5]}, "grow_on_oom": True, **PATIENT}
    async with hostler_for(provider=box, **pool) as hostler:
        hostler.program = WITH_PATIENT_POLLS
        await hostler.start()
        first = forgejo.queue(run=f"{stage.held('first')}; {hog}")
        await hostler.until(lambda: hostler.logged("job.running"), "the job to be seen")
        stage.let_go()
        assert await ended(hostler, first) == ["failure"]
        await hostler.until(lambda: hostler.logged("job.grown"), "it to grow")
        later = [*forgejo.queue(run=hog, name="other"), *forgejo.queue(run=hog)]
        assert await ended(hostler, later) == ["failure", "success"]
