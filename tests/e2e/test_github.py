"""The real hostler process and local machines, against the fakes for GitHub and its runner."""

import pytest

from hostler.testing.fakes.github import FakeGitHub, install_runner
from tests.e2e.project import MODES
from tests.e2e.stage import QUICK, pull_the_plug
from tests.forges.github import schemas
from tests.forges.github.stage import SECRET, Clock, key_pair

pytestmark = pytest.mark.slow


@pytest.fixture
async def github():
    async with FakeGitHub(Clock()) as fake:
        yield fake
    if schemas.FILE.exists():
        schemas.check_traffic(fake)


@pytest.fixture
def hostler_for(github, stage):
    def make(source, mode="calling home", forge=None, **pool):
        private, github.gateway.app_keys["7"] = key_pair()
        github.gateway.install("acme")
        main = {
            "kind": "github",
            "url": github.url,
            "scope": "org:acme",
            "app_id": 7,
            "private_key": private,
            "webhook_secret": SECRET if source == "webhooks" else None,
            "runner": install_runner(stage.directory / "image"),
            **QUICK,
            **(forge or {}),
        }
        hostler = stage.hostler({"main": main}, server=MODES[mode], **pool)
        if source == "webhooks":
            github.webhooks.add("app", f"{hostler.url}/hooks/main", SECRET)
        return hostler

    return make


async def ended(hostler, jobs):
    await hostler.until(lambda: all(job.conclusion for job in jobs), "the jobs to end")
    return [job.conclusion for job in jobs]


async def cleaned(hostler, github):
    await hostler.drained()
    assert github.world.runners == {}
    assert not any(token in hostler.log_text for token in github.gateway.tokens)


@pytest.mark.parametrize(
    ("source", "mode"),
    [
        ("scale set", "calling home"),
        ("scale set", "one job"),
        ("webhooks", "calling home"),
        ("webhooks", "one job"),
    ],
)
async def test_a_burst_makes_one_machine_a_job_on_a_bad_day(github, hostler_for, source, mode):
    world, rough = github.world, mode == "one job"
    vars(github.switches).update(busy_lag=60, doubled=True, form_encoded=rough, acquire_step=rough)
    github.switches.dropped = {"completed"}
    async with hostler_for(source, mode, labels=["Linux", "x64"]) as hostler:
        await hostler.start()
        jobs = [world.queue(["linux"], repo=f"acme/r{n % 2}") for n in range(5)]
        unfit = [world.queue(["ubuntu-latest"]), world.queue(["linux"], gated=True)]
        assert await ended(hostler, jobs) == ["success"] * 5
        await cleaned(hostler, github)
        assert await hostler.metric("hostler_machines_created_total") == 5
        assert hostler.warnings() == []
    assert {job.runner.labels[:2] for job in jobs} == {("Linux", "x64")}
    assert [job.status for job in unfit] == ["queued", "waiting"]


@pytest.mark.parametrize("source", ["scale set", "webhooks"])
async def test_a_job_whose_machine_dies_is_rerun_once_the_rest_of_its_run_has_ended(
    github, stage, hostler_for, source
):
    github.switches.cancel_timeout = 0
    doomed = github.world.queue(["linux"], stage.held("doomed"))
    sibling = github.world.queue(["linux"], stage.held("sibling"), run=doomed.run)
    async with hostler_for(source, forge={"reruns": 1}) as hostler:
        await hostler.start()
        await stage.started(hostler, "sibling")
        pull_the_plug(await stage.started(hostler, "doomed"))
        github.world.disconnect(doomed.runner)  # a short time-out could catch its sibling too
        await hostler.until(lambda: hostler.metric("hostler_calls_total", call="fail_job"))
        assert hostler.warnings()
        assert sibling.cancelled_at is None
        stage.let_go()
        await hostler.until(lambda: doomed.run.attempt == 2, "the re-run")
        assert await ended(hostler, [doomed, sibling]) == ["cancelled", "success"]
        assert await ended(hostler, doomed.run.latest) == ["success", "success"]
        await cleaned(hostler, github)


async def test_after_a_kill_cleaning_goes_on_through_409_and_waiting_jobs_then_run(
    github, stage, hostler_for
):
    github.switches.sessions_deletable = False
    first = github.world.queue(["linux"], stage.held("first"))
    async with hostler_for("scale set") as hostler:
        await hostler.start()
        await stage.started(hostler, "first")
        await hostler.kill()
        waiting = [github.world.queue(["linux"]) for _ in range(3)]
        await hostler.start()
        await hostler.until(lambda: ("open_session", 409) in github.service.log, "the conflict")
        stage.let_go()
        assert await ended(hostler, [first]) == ["success"]
        await cleaned(hostler, github)
        assert [job.status for job in waiting] == ["queued"] * 3
        await hostler.until(lambda: "another listener" in hostler.log_text, "the cause to be told")
        github.world.clock.advance(github.switches.session_lapse)
        assert await ended(hostler, waiting) == ["success"] * 3
        await cleaned(hostler, github)


@pytest.mark.parametrize("source", ["scale set", "webhooks"])
async def test_a_revoked_key_is_reported_once_and_the_running_job_is_untouched(
    github, stage, hostler_for, source
):
    job = github.world.queue(["linux"], stage.held("job"))
    async with hostler_for(source) as hostler:
        await hostler.start()
        await stage.started(hostler, "job")
        github.gateway.app_keys["7"] = key_pair(1)[1]
        github.gateway.tokens.clear()
        github.world.clock.advance(github.switches.token_life)

        async def retried():
            return await hostler.metric("hostler_calls_total", outcome="misconfigured") >= 2

        await hostler.until(retried, "a second refusal")
        stage.let_go()
        assert await ended(hostler, [job]) == ["success"]
        (warning,) = hostler.warnings()
        assert "refuses the key of App 7" in warning
        assert "private_key" in warning


async def test_a_paused_pool_is_assigned_no_job_until_it_resumes(github, hostler_for):
    def advertised():
        return [each.capacity for each in github.scale_sets.sets.values()]

    async with hostler_for("scale set") as hostler:
        await hostler.start()
        await hostler.until(lambda: advertised() == [3], "the pool's room")
        await hostler.command("pause", "small")
        await hostler.until(lambda: advertised() == [0], "no room")
        job = github.world.queue(["linux"])
        github.world.clock.advance(1800)
        await hostler.command("resume", "small")
        assert (await ended(hostler, [job]), job.withdrawals) == (["success"], 0)


async def test_labels_change_under_a_running_job_and_no_set_outlives_its_forge(
    github, stage, hostler_for
):
    sets = github.scale_sets.sets
    running = github.world.queue(["linux"], stage.held("running"))
    async with hostler_for("scale set") as hostler:
        await hostler.start()
        await stage.started(hostler, "running")
        await hostler.stop()
        hostler.config["pools"]["small"]["labels"] = ["mine"]
        await hostler.start()
        assert await ended(hostler, [github.world.queue(["mine"])]) == ["success"]
        assert running.scale_set in sets
        stage.let_go()
        assert await ended(hostler, [running]) == ["success"]
        await hostler.until(lambda: running.scale_set not in sets, "the old set to go")
        await cleaned(hostler, github)
        assert (len(sets), hostler.warnings()) == (1, [])
        hostler.config["forges"] = {}
        hostler.config["pools"]["small"] |= {"forges": [], "labels": []}
        assert await hostler.reload()
        await hostler.until(lambda: not sets, "the last set to go")


async def test_a_start_names_a_group_that_refuses_public_repositories(github, hostler_for):
    github.world.public.add("acme/app")
    async with hostler_for("scale set") as hostler:
        await hostler.start()
        await hostler.until(lambda: "refuses public repositories" in hostler.log_text, "the advice")


async def test_an_expired_runner_is_named_and_not_started_in_a_loop(github, hostler_for):
    github.switches.oldest_version = "3.0.0"
    github.world.queue(["linux"])
    async with hostler_for("scale set") as hostler:
        await hostler.start()

        async def problems():
            return (await hostler.status())["problems"]

        (problem,) = await hostler.until(problems, "a problem")
        assert "has expired" in problem["message"]
        assert len(github.world.by_secret) <= 3


async def test_a_menus_sets_follow_a_reload_and_spare_a_running_job(github, stage, hostler_for):
    def labels():
        return {each.labels[0] for each in github.scale_sets.sets.values()}

    running = github.world.queue(["linux/ram=0.25"], stage.held("running"))
    async with hostler_for("scale set", shapes={"menu": ["ram=0.25"]}) as hostler:
        await hostler.start()
        await stage.started(hostler, "running")
        assert [each["size"]["ram"] for each in (await hostler.status())["machines"]] == [0.25]
        hostler.config["pools"]["small"]["shapes"] = {"menu": ["ram=0.5"]}
        assert await hostler.reload()
        assert await ended(hostler, [github.world.queue(["linux/ram=0.5"])]) == ["success"]
        assert labels() == {"linux", "linux/ram=0.25", "linux/ram=0.5"}
        stage.let_go()
        assert await ended(hostler, [running]) == ["success"]
        await hostler.until(lambda: "linux/ram=0.25" not in labels(), "the old set to go")
        await cleaned(hostler, github)
