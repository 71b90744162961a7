"""How jobs and runners end, with GitHub's real runner and the fake for its server."""

import asyncio
from math import inf

import pytest

from tests.forges.github.stage import SECRET
from tests.real import programs
from tests.real.github_site import site_on
from tests.support import until

KILL = "kill -9 $(grep -l '(Runner.{})' /proc/[0-9]*/stat | cut -d/ -f3); sleep 60"
ONCE = 'test "$GITHUB_RUN_ATTEMPT" != 1 || {{ {}; }}'


@pytest.fixture
def runner():
    return programs.github_runner()


@pytest.fixture
async def site(runner, host, tmp_path):
    async with site_on(host, runner, tmp_path) as site:
        yield site


def warned(hostler, words):
    return any(words in warning for warning in hostler.warnings())


async def test_a_death_in_a_job_is_reported_and_a_job_left_running_is_run_again(site):
    vars(site.github.switches).update(offline_after=3, cancel_timeout=0)
    async with site.hostler({"listener": {}, "worker": {}}, reruns=1) as hostler:
        await hostler.start()
        left = site.world.queue(["listener"], ONCE.format(KILL.format("Listener")))
        failed = site.world.queue(["worker"], KILL.format("Worker"))  # by its listener
        await hostler.until(lambda: left.run.attempt == 2, "the re-run", timeout=120)
        assert await site.ended(*left.run.latest, failed) == ["success", "failure"]
        assert warned(hostler, "the runner died during") and warned(hostler, "worker died during")


@pytest.mark.parametrize("calls_home", [True, False], ids=["calling home", "alone"])
async def test_a_cancel_before_pick_up_or_in_a_step_is_no_fault(site, calls_home):
    # With no guest, only a later count shows that the first runner did not take the second job.
    vars(site.github.switches).update(cancels_at_pickup=1, long_poll=5)
    async with site.hostler({"small": {}}, calls_home=calls_home) as hostler:
        await hostler.start()
        early = site.world.queue(["small"])
        assert (await site.ended(early), early.runner) == (["cancelled"], None)
        steps = [
            {"run": "true"},
            {"run": "exec sleep 600"},
            {"run": "echo ti''dy", "if": "always()"},
        ]
        (late,) = site.world.run_workflow({"late": {"runs-on": "small", "steps": steps}}).jobs
        await hostler.until(lambda: "Run true" in late.log, "the job", timeout=120)
        site.world.cancel(late.run)
        assert await site.ended(late) == ["cancelled"] and "tidy" in late.log
        await hostler.drained()
        assert hostler.warnings() == []


async def test_a_job_that_runs_out_of_time_or_memory_says_so_in_its_own_log(site):
    pools = {"time": {"max_job_time": "20s"}, "memory": {"provider": {"box": {"memory": "600m"}}}}
    async with site.hostler(pools) as hostler:
        await hostler.start()
        slow = site.world.queue(["time"], "sleep 600")
        greedy = site.world.queue(["memory"], "head -c 900m /dev/zero | tail")
        assert await site.ended(slow, greedy) == ["failure"] * 2
    assert "##[error]This job was stopped at its pool's time limit (max_job_time, 20s)." in slow.log
    assert "ran out of memory" in greedy.log and "memory" not in slow.log.split("Run sleep")[1]


async def test_a_job_that_slips_in_before_its_runners_delete_is_reported_and_says_why(site):
    world, slipped = site.world, []
    site.github.switches.busy_lag = inf

    async def slip_in():
        slipped.append(world.queue(["small"], "exec sleep 600"))
        await until(lambda: slipped[0].log, "the job to be set up")

    site.github.rest.before_delete = slip_in
    warm = {"min_idle": 1, "listening": True}
    async with site.hostler({"small": {"warm": warm}}, webhook_secret=SECRET) as hostler:
        site.github.webhooks.add("orgs/acme", f"{hostler.url}/hooks/main", SECRET)
        await hostler.start()
        await hostler.until(lambda: any(r.online for r in world.runners.values()), "a runner")
        await hostler.command("drain", "small")
        await hostler.until(lambda: slipped, "the DELETE")
        assert await site.ended(slipped[0]) == ["cancelled"]
        await hostler.until(lambda: warned(hostler, "just as the runner was retired"), "a warning")
    assert "its runner was deleted at GitHub" in slipped[0].log


async def test_a_runner_that_cannot_connect_fails_with_its_own_words_as_the_check_foretells(site):
    async def story(label, calls_home):
        async with site.hostler({label: {}}, calls_home=calls_home) as hostler:
            await hostler.start()
            site.world.queue([label])
            kept = await hostler.until(lambda: hostler.logged("evidence.kept"), label, timeout=140)
            await hostler.until(hostler.warnings, "a warning")
            output = (await hostler.command("logs", kept[0]["machine"])).stdout
            assert "Runner connect error" in output and "could not connect" in output
            assert warned(hostler, "Runner connect error" if calls_home else "before any job")

    async def check():
        hostler = site.hostler({"small": {}})
        hostler.write()
        return await hostler.command("check", "--live")

    assert (await check()).returncode == 0
    # hostler reaches its host's loopback, and no container does.
    site.github.shapes.actions = await site.github.listen("127.0.0.1")
    checked, *_ = await asyncio.gather(check(), story("guest", True), story("alone", False))
    assert checked.returncode == 1 and f"needs {site.github.shapes.actions}/" in checked.stderr
