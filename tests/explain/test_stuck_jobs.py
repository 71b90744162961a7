"""Each test stages one cause, waits until the core has met it, and asks once."""

import re

import pytest

from hostler.core.events import SetPoolMode
from hostler.errors import Misconfigured, NoCapacity, StateError, Throttled, Unavailable
from tests.support import until

pytestmark = pytest.mark.slow


async def stuck(scene, job, cause, *phrases):
    answer = await scene.why(job)
    assert job.status in ("waiting", "blocked")
    assert answer["cause"] == cause, answer["summary"]
    for phrase in phrases:
        assert re.search(phrase, answer["summary"]), answer["summary"]
    assert answer["advice"]
    return answer


async def queued(scene, **traits):
    jobs = scene.gitea.queue(**traits)
    await scene.seen(*jobs)
    return jobs[-1]


async def test_no_pool_has_the_label(scene):
    scene.tables["pools"]["big"] = scene.pool | {"labels": ["gpu-a10"]}
    async with scene.running():
        job = await queued(scene, labels=["gpu"])
        await stuck(scene, job, "no_pool", "No pool has the label `gpu`; the nearest is `gpu-a10`")
        job = await queued(scene, labels=["linux", "gpu-a10"])
        await stuck(scene, job, "no_pool", "No one pool has all of `gpu-a10` and `linux`")


async def test_the_pool_is_at_its_cap(scene):
    scene.pool["max_machines"] = 1
    async with scene.running():
        await scene.busy()
        job = await queued(scene, count=3)
        await stuck(scene, job, "pool_cap", r"small is at its cap of 1 machine \(1 busy", "3rd in")
        assert "3 are waiting" in (await scene.why("small"))["summary"]


async def test_another_pool_fills_the_providers_cap(scene):
    scene.provider["max_machines"] = 1
    scene.tables["pools"]["big"] = scene.pool | {"labels": ["big"]}
    async with scene.running():
        await scene.busy(labels=["big"])
        job = await queued(scene)
        await stuck(scene, job, "provider_cap", r"box is at its cap of 1 machine \(1 in big\)")


async def test_the_forge_is_at_its_cap(scene):
    scene.forge["max_runners"] = 1
    async with scene.running():
        await scene.busy()
        await stuck(scene, await queued(scene), "forge_cap", "main is at its cap of 1 runner")


async def test_its_repository_is_at_its_cap(scene):
    scene.forge["max_per_repo"] = 1
    async with scene.running():
        await scene.busy()
        await stuck(scene, await queued(scene, count=2), "share_cap", "acme/app", "2nd in line")


async def test_its_repository_is_denied(scene):
    scene.forge["deny"] = ["acme/app"]
    async with scene.running():
        await stuck(scene, await queued(scene), "denied", "acme/app is on the deny list")


async def test_the_pool_is_paused(scene):
    async with scene.running():
        await scene.runtime.submit(SetPoolMode("small", "paused"))
        answer = await stuck(scene, await queued(scene), "paused", "small has been paused")
        assert "hostler resume small" in answer["advice"]


async def test_the_budget_is_spent(scene):
    scene.provider["price"], scene.pool["daily_budget"] = 1, 0
    async with scene.running():
        await stuck(scene, await queued(scene), "budget", "spent its daily budget", "midnight")


async def test_the_create_rate_is_low(scene):
    scene.pool |= {"create_rate": 0.001, "create_burst": 1}
    async with scene.running():
        await scene.busy()
        await stuck(scene, await queued(scene), "rate_limit", "as fast as its rate limits allow")


@pytest.mark.parametrize(
    ("refusal", "problem", "cause", "phrase"),
    [
        (NoCapacity("sold out"), "create/small/box", "no_capacity", r"no capacity since \d\d:\d\d"),
        (Misconfigured("no such image"), "create/small/box", "create_fails", "no such image"),
        (Throttled("slow down", 600), "throttle/box", "rate_limit", "box has throttled hostler"),
    ],
)
async def test_the_provider_refuses(scene, refusal, problem, cause, phrase):
    async with scene.running():
        scene.box.refusal = refusal
        job = await queued(scene)
        await scene.problem(problem)
        await stuck(scene, job, cause, phrase)


async def test_the_first_provider_is_sold_out_and_the_second_is_slow(scene):
    scene.tables["providers"]["other"] = {"kind": "local", "boot_delay": "10m"}
    scene.pool["providers"] = ["box", "other"]
    async with scene.running():
        scene.box.refusal = NoCapacity("sold out")
        job = await queued(scene)
        await until(lambda: scene.state.providers["other"].machines)
        await stuck(scene, job, "no_capacity", "box has had no capacity", "Trying other")


async def test_machines_never_call_home(scene):
    scene.pool["boot_timeout"] = "500ms"
    async with scene.running():
        scene.box.boot_script = "echo 'curl: (6) Could not resolve host'; sleep 600"
        job = await queued(scene)
        await scene.problem("boot/small/box", failures=2)
        await stuck(scene, job, "never_called_home", "times in a row", "did not call home")

        async def with_console():
            answer = await scene.why(job)
            return answer["console"] and answer

        answer = await until(with_console)
        assert answer["console"] == ["curl: (6) Could not resolve host"]
        await scene.committed()
        failed = await scene.why(answer["console_of"])
        assert "did not call home" in failed["summary"] and failed["console"]


async def test_a_machine_that_cannot_call_home_never_starts_its_runner(scene):
    scene.provider["url"], scene.pool["boot_timeout"] = False, "500ms"
    scene.pool["idle_confirmation"], scene.forge["settle"] = "200ms", "100ms"
    async with scene.running():
        scene.box.boot_script = "sleep 600"
        job = await queued(scene)
        await until(lambda: scene.state.problems)
        await stuck(scene, job, "runner_fails", "did not come online")


async def test_machines_die_as_they_boot(scene):
    async with scene.running():
        scene.box.boot_script = "echo 'Kernel panic'; exit 3"
        job = await queued(scene)
        await scene.problem("boot/small/box")
        await stuck(scene, job, "machine_fails", "The last time, it has stopped")


async def test_machines_cannot_be_made_ready(scene):
    scene.pool["ready_command"] = "echo 'no docker here'; exit 1"
    async with scene.running():
        job = await queued(scene)
        await scene.problem("boot/small/box")
        await stuck(scene, job, "setup_fails", "no docker here")


async def test_the_machine_is_only_slow(scene):
    scene.provider["boot_delay"] = "10m"
    async with scene.running():
        job = await queued(scene)
        await until(lambda: any(m.state == "booting" for m in scene.state.machines.values()))
        answer = await stuck(scene, job, "booting", "Nothing has gone wrong", "booting on box")
        assert answer["machine"] in scene.state.machines
        assert answer["wait"]["booting"] > 0 == answer["wait"]["runner_start"]


async def test_the_runner_program_crashes(scene):
    broken = scene.directory / "broken"
    broken.write_text("#!/bin/sh\necho 'Exec format error' >&2; exit 126\n")
    broken.chmod(0o755)
    scene.forge["runner"] = str(broken)
    async with scene.running():
        job = await queued(scene)
        await scene.problem("start/main/small")
        await stuck(scene, job, "runner_fails", "failed to start", "Exec format error")


async def test_the_token_may_read_but_not_register(scene):
    scene.forge["token"] = scene.gitea.new_token("read:organization", "read:repository")
    async with scene.running():
        job = await queued(scene)
        await scene.problem("register/main")
        await stuck(scene, job, "forge_refuses", "refused hostler", "asked for a runner")


async def test_the_token_is_wrong_so_the_job_was_never_seen(scene):
    scene.forge["token"] = "not-the-right-token"
    async with scene.running():
        (job,) = scene.gitea.queue()
        await scene.problem("read/main")
        answer = await stuck(scene, job, "forge_refuses", "has not seen it", "refused hostler")
        assert "not-the-right-token" not in str(answer)


async def test_the_forge_is_down(scene):
    scene.gitea.faults.failing.add("jobs")
    async with scene.running():
        (job,) = scene.gitea.queue()
        await scene.problem("read/main")
        await stuck(scene, job, "forge_unreachable", "has not answered properly")


async def test_the_job_is_outside_the_scope(scene):
    async with scene.running():
        (job,) = scene.gitea.queue(repo="rival/app")
        await queued(scene, labels=["other"])
        await stuck(scene, job, "unseen", "it watches org:acme")


async def test_it_needs_a_job_that_still_runs(scene):
    async with scene.running():
        first = await scene.busy()
        (job,) = scene.gitea.queue(blocked=True)
        job.run_id = first.run_id
        await stuck(scene, job, "blocked", "`needs`", "build is running")


async def test_a_concurrency_group_holds_it(scene):
    scene.forge["settle"], scene.pool["grace"] = "100ms", "500ms"
    async with scene.running():
        (job,) = scene.gitea.queue()
        job.held = True
        await until(lambda: scene.state.forges["main"].unassigned)
        await stuck(scene, job, "not_given", "does not hand it over", "1 runner did not get it")


async def test_a_machine_that_cannot_be_deleted_holds_the_last_room(scene, monkeypatch):
    monkeypatch.setattr("hostler.core.accounting.backoff.delay", lambda *_, **__: 0.05)
    scene.pool["max_machines"] = 1
    async with scene.running():
        scene.box.stuck = Unavailable("it is locked")
        await scene.ran(*scene.gitea.queue())
        (machine,) = scene.state.machines
        await scene.problem(f"delete/{machine}")
        answer = await stuck(scene, await queued(scene), "pool_cap", "1 deleting")
        assert f"hostler why {machine}" in answer["advice"]
        assert "fails to delete it: it is locked" in (await scene.why(machine))["summary"]


async def test_the_disk_is_full(scene, monkeypatch):
    def commit(batch):
        raise StateError("the disk is full")

    async with scene.running():
        with monkeypatch.context() as patch:
            patch.setattr(scene.runtime.store, "commit", commit)
            (job,) = scene.gitea.queue()
            await until(lambda: scene.runtime.stalled)
            await stuck(scene, job, "state_unwritable", "the disk is full")
