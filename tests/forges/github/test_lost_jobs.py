import pytest

from hostler.errors import CannotRerun, Misconfigured
from tests.support import until


class Run:
    """One run, with each of its jobs on a runner of ours."""

    def __init__(self, stage, mode):
        self.stage, self.world = stage, stage.world
        self.forge = stage.forge(mode=mode)
        self.watch = stage.watch(self.forge)
        stage.hook(self.forge)
        self.run = None

    async def start(self):
        runner = await self.stage.register(self.forge)
        job = self.world.queue(["linux"], run=self.run, name=runner.name)
        self.run = job.run
        self.stage.take(runner)

        def report():
            known = (*self.stage.heard, *self.watch.jobs.values())
            return next((found for found in known if found.runner == runner.name), None)

        return runner, await until(report, every=0.005), job

    async def lose(self):
        runner, report, job = await self.start()
        self.world.disconnect(job.runner)
        return runner, report, job

    def cancels(self):
        return len(self.stage.requests("/cancel"))

    def again(self):
        return {job.name for job in self.run.latest if job.status == "queued"}


@pytest.fixture(params=["webhook", "scale_set"])
async def run(stage, request):
    return Run(stage, request.param)


async def test_a_run_is_cancelled_only_once_nothing_else_in_it_is_live(run):
    (runner, lost, _), (_, _, neighbour) = await run.lose(), await run.start()
    gated = run.world.queue(["deploy"], run=run.run, gated=True)
    for live in (neighbour, gated):
        assert await run.forge.fail_job(runner, lost) is False
        assert run.cancels() == 0
        run.world.finish(live)
    assert await run.forge.fail_job(runner, lost) is True
    assert run.cancels() == 1


async def test_two_lost_jobs_do_not_wait_for_each_other(run):
    first, second = await run.lose(), await run.lose()
    assert await run.forge.fail_job(*first[:2]) is False
    assert await run.forge.fail_job(*second[:2]) is True
    assert await run.forge.fail_job(*first[:2]) is True
    assert first[2].cancelled_at and second[2].cancelled_at


async def test_a_job_that_github_has_failed_needs_no_cancel(run):
    (runner, lost, _), _ = await run.lose(), await run.start()
    run.stage.clock.advance(600)
    assert await run.forge.fail_job(runner, lost) is True
    assert run.cancels() == 0


async def test_a_cancel_that_is_not_permitted_names_the_permission(run):
    runner, lost, _ = await run.lose()
    run.stage.github.gateway.user.permissions["actions"] = "read"
    with pytest.raises(Misconfigured, match="Actions: write"):
        await run.forge.fail_job(runner, lost)


async def test_jobs_lost_at_minutes_2_and_10_are_rerun_together_at_minute_25(run):
    (_, a, _), (_, b, b_job), (_, _, slow) = await run.lose(), await run.start(), await run.start()
    run.stage.clock.advance(480)
    run.world.disconnect(b_job.runner)
    run.stage.clock.advance(900)
    assert await run.forge.rerun([a, b]) is False
    run.world.finish(slow)
    for _ in range(2):  # as after a lost reply
        assert await run.forge.rerun([a, b]) is True
    assert (run.run.attempt, run.again()) == (2, {a.name, b.name})


async def test_one_lost_job_is_rerun_without_the_real_failures(run):
    (_, lost, job), (_, _, broken) = await run.lose(), await run.start()
    run.world.finish(broken, "failure")
    run.world.finish(job, "cancelled")
    assert await run.forge.rerun([lost]) is True
    assert run.again() == {lost.name}


async def test_a_failed_job_is_still_rerun_after_another_of_its_run_has_been(run):
    (_, killed, job), (_, _, flaky) = await run.start(), await run.start()
    for each in (job, flaky):
        run.world.finish(each, "failure")
    run.world.rerun(run.run, [flaky])
    assert await run.forge.rerun([killed]) is False
    run.world.finish(run.run.latest[1])
    for _ in range(2):
        assert await run.forge.rerun([killed]) is True
    assert (run.run.attempt, run.again()) == (3, {killed.name})


async def test_a_run_that_is_too_old_is_not_taken_for_rerun(run):
    _, killed, job = await run.start()
    run.world.finish(job, "failure")
    run.run.created_at -= 31 * 86400
    with pytest.raises(CannotRerun, match="over a month ago"):
        await run.forge.rerun([killed])


async def test_a_job_that_passed_after_all_is_not_rerun(run):
    _, lost, job = await run.lose()
    run.world.finish(job)
    assert await run.forge.rerun([lost]) is True
    assert run.run.attempt == 1
