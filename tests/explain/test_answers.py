"""Waits that are over, machines, leases and pools, and what the command prints."""

import asyncio
import json

import pytest
from click.testing import CliRunner

from hostler.cli import main
from hostler.core.events import Acquire, JobsHinted, Release, RemoveMachine, Reserve
from tests.support import until

pytestmark = pytest.mark.slow

HOSTILE = "<script>alert(1)</script> =cmd() [bold red]x \x1b]0;owned\x07\x1b[2J\u202e"


async def command(scene, *arguments):
    return await asyncio.to_thread(
        CliRunner().invoke, main, ["-c", scene.config_file(), *arguments]
    )


def kinds(answer):
    return [entry["kind"] for entry in answer["timeline"]]


async def test_a_wait_that_is_over_is_split_and_its_cause_is_named_also_after_a_restart(scene):
    scene.pool["max_machines"], scene.provider["boot_delay"] = 1, "300ms"
    async with scene.running():
        first = await scene.busy(run=scene.until_told("first"))
        (job,) = scene.gitea.queue(run=scene.until_told("second"))

        async def has_waited():
            return ((await scene.why(job))["wait"] or {}).get("room", 0) > 1

        await until(has_waited)
        scene.tell("first")
        await scene.started(job)
        scene.tell("second")
        await scene.ran(first, job)
        await until(lambda: not scene.state.machines)
    async with scene.running():
        answer = await scene.why(job)
        *parts, total = answer["wait"].values()
        assert answer["wait"]["room"] > 1 and answer["wait"]["booting"] >= 0.3
        assert answer["wait"]["runner_start"] > 0 and sum(parts) == pytest.approx(total, abs=0.01)
        assert answer["summary"].startswith(f"It ran on {answer['machine']}")
        (held,) = (e for e in answer["timeline"] if e["kind"] == "pool.waiting")
        assert "small is at its cap of 1" in held["message"]
        if max(parts) == answer["wait"]["room"]:  # on a loaded host, a boot can take longer
            assert "waiting for room: pool small is at its cap of 1." in answer["summary"]
        order = ["job.queued", "pool.waiting", "machine.creating", "runner.working", "job.done"]
        assert [kind for kind in kinds(answer) if kind in order][:4] == order[:4]
        for name in (str(job.id), f"main/{job.id}", job.runner.name, f"<{scene.url_of(job)}#step>"):
            assert (await scene.why(name))["id"] == answer["id"]

        machine = await scene.why(answer["machine"].rpartition("-")[2])
        assert machine["cause"] == "removed" and "machine.gone" in kinds(machine)
        assert machine["summary"].endswith("used 1 of 1 times.")


async def test_a_job_that_ran_between_two_polls_is_matched_with_its_likely_machine(scene):
    scene.forge["poll"] = "1h"
    (job,) = scene.gitea.queue()
    async with scene.running():
        await until(lambda: job.done and not scene.state.runner_of)
        scene.gitea.jobs.remove(job)  # or the forge would say which runner it had
        scene.runtime.post(JobsHinted("main"))
        await scene.ran(job)
        answer = await scene.why(job)
        assert answer["summary"].startswith("It most likely ran on")
        assert job.runner.name in {entry["runner"] for entry in answer["timeline"]}


async def test_a_job_that_died_is_lost_and_one_whose_machine_only_halted_is_not(scene):
    scene.tables["providers"]["mute"] = {"kind": "local", "url": False}
    scene.tables["pools"]["blind"] = scene.pool | {"labels": ["blind"], "providers": ["mute"]}
    scene.forge["settle"] = "200ms"
    async with scene.running():
        died = await scene.busy(run=f"{scene.until_told('go')}; kill -9 $PPID")
        halted = await scene.busy(labels=["blind"], run=scene.until_told("go"))
        scene.tell("go")
        await scene.ran(died, halted)
        answer = await scene.why(died)
        assert answer["cause"] == "lost" and answer["console"]
        assert answer["summary"].endswith("its runner: it exited with 137 during its job.")
        assert not [entry for entry in answer["timeline"] if "\n" in entry["message"]]
        assert "lost" not in (await scene.why(halted))["summary"]
        await until(lambda: not scene.state.machines)
        await scene.committed()
        machine = await scene.why((await scene.why(halted))["machine"])
        assert machine["cause"] == "removed", machine["summary"]


async def test_of_five_machines_one_never_boots_and_the_failure_stays_visible(scene, monkeypatch):
    async with scene.running():
        create, doomed = scene.box.create, []

        async def first_hangs(request):
            doomed.append(request.id)
            scene.box.boot_script = "echo 'Waiting for eth0'; sleep 600" * (len(doomed) == 1)
            return await create(request)

        monkeypatch.setattr(scene.box, "create", first_hangs)
        jobs = scene.gitea.queue(count=5)
        await until(lambda: sum(job.done for job in jobs) == 4 and len(scene.state.machines) == 1)
        (last,) = (job for job in jobs if not job.done)

        async def waits_for_the_doomed_one():  # once the ends of the other four have been read
            return (await scene.why(last))["machine"] == doomed[0]

        await until(waits_for_the_doomed_one)

        scene.provider["boot_delay"], scene.pool["boot_timeout"] = 0, "10ms"
        await scene.reload()
        await until(lambda: doomed[0] not in scene.state.machines)
        scene.pool["boot_timeout"] = "10m"
        await scene.reload()
        await scene.ran(*jobs)
        answer = await scene.why(doomed[0])
        assert (answer["cause"], answer["console"]) == ("never_called_home", ["Waiting for eth0"])
        assert any(entry["warning"] for entry in (await scene.why(last))["timeline"])
        removed = await scene.get("dashboard/list", of="removed", filter="failed")
        assert doomed[0] in [row["id"] for row in removed["rows"]]


async def test_a_job_whose_runner_took_a_later_job_is_told_what_now_holds_it(scene):
    scene.pool["max_machines"] = 1
    async with scene.running():
        (passed_over,) = scene.gitea.queue()
        passed_over.held = True
        await scene.seen(passed_over)
        taken = await scene.busy()
        await until(lambda: not scene.state.forges["main"].claims)
        assert "1st in line" in (await scene.why(passed_over))["summary"]
        assert (await scene.why(taken))["summary"].startswith("It is running on")


async def test_jobs_that_idle_runners_never_get_become_a_problem(scene, monkeypatch):
    monkeypatch.setattr("hostler.core.lifecycle.unassigned_jobs.HOLDS", (0.1, 600))
    scene.forge["settle"] = "100ms"
    scene.pool |= {"grace": "300ms", "idle_confirmation": "100ms"}
    async with scene.running():
        jobs = scene.gitea.queue(count=5)
        for job in jobs:
            job.held = True
        await until(
            lambda: (
                all(j.missed_assignments > 1 for j in scene.state.jobs.values())
                and scene.state.jobs
            )
        )
        assert [(await scene.why(job))["cause"] for job in jobs] == ["not_given"] * 5
        (problem,) = (await scene.get("dashboard/present"))["problems"]
        assert "does not give to our runners" in problem["summary"] and problem["fault"]


async def test_a_gated_job_is_blocked_and_a_cancelled_one_says_what_held_it(scene):
    scene.forge["webhook_secret"] = "a-webhook-secret"
    async with scene.running():
        scene.gitea.add_webhook(f"{scene.url}/hooks/main", "a-webhook-secret")
        (job,) = scene.gitea.queue(["windows"], blocked=True)
        await scene.seen(job)
        answer = await scene.why(job)
        assert (answer["cause"], answer["wait"]) == ("blocked", None)
        assert "Then it will be stuck. No pool has the label `windows`" in answer["summary"]
        scene.gitea.release(job)
        await until(lambda: scene.state.jobs[f"main/{job.id}"].state == "queued")
        await until(
            lambda: scene.state.forges["main"].complete_at > scene.state.jobs["main/1"].since
        )
        scene.gitea.cancel(job)
        await scene.ran(job)
        assert "Meanwhile: no pool had its labels" in (await scene.why(job))["summary"]


async def test_a_job_that_a_webhook_announces_was_noticed_at_once(scene):
    scene.forge |= {"webhook_secret": "a-webhook-secret", "poll": "1h"}
    async with scene.running():
        scene.gitea.add_webhook(f"{scene.url}/hooks/main", "a-webhook-secret")
        await until(lambda: scene.state.forges["main"].complete)
        (pushed,) = scene.gitea.queue(["windows"])
        await scene.seen(pushed)
        scene.gitea.faults.webhooks = "lost"
        (polled,) = scene.gitea.queue(["windows"])
        scene.runtime.post(JobsHinted("main"))
        await scene.seen(polled)
        noticing = [(await scene.why(job))["wait"]["noticing"] for job in (pushed, polled)]
        assert noticing[0] == 0 < noticing[1]


async def test_a_machine_says_why_it_is_kept(scene):
    scene.pool["warm"] = {"min_idle": 1, "idle_time": "1h"}
    async with scene.running():
        (name,) = await until(lambda: scene.state.pools["small"].idle)
        assert "a warm target of 1 slot (min_idle)" in (await scene.why(name))["summary"]
        assert (await scene.why("small"))["cause"] == "warm"
        scene.pool["warm"]["min_idle"] = 0
        await scene.reload()
        assert "at its `idle_time`" in (await scene.why(name))["summary"]
        job = await scene.busy()
        assert f"kept for job main/{job.id} (running" in (await scene.why(name))["summary"]
        await scene.runtime.submit(RemoveMachine(name))
        answer = await scene.why(name)
        assert answer["cause"] == "draining" and "removed by an operator" in answer["summary"]


async def test_a_machine_says_that_it_stays_for_a_runner_that_a_restored_state_lacks(scene):
    scene.pool["warm"] = {"min_idle": 1}
    async with scene.running():
        await until(lambda: scene.state.pools["small"].idle)
        (machine,) = scene.state.machines.values()
        machine.unknown_runners = ("unknown",)
        await scene.runtime.submit(RemoveMachine(machine.id))
        answer = await scene.why(machine.id)
        assert answer["cause"] == "draining" and "stays for runner unknown" in answer["summary"]


async def test_a_lease_is_explained_from_its_reservation_to_its_end(scene):
    scene.pool["max_machines"] = 1
    async with scene.running():
        submit, keys = scene.runtime.submit, scene.state.pools["small"].keys
        await submit(Reserve("small", "first", ttl=600))
        assert (await scene.why("first"))["cause"] == "reserved"
        for key in ("first", "second", "third"):
            await submit(Acquire("small", key, ttl=600))
        await until(lambda: keys["first"].granted)
        assert (await scene.why("small/first"))["cause"] == "busy"
        answer = await scene.why(keys["third"].id)
        assert answer["cause"] == "pool_cap" and "2nd in line" in answer["summary"]
        await submit(Release("small", "third"))
        answer = await scene.why("third")
        assert answer["cause"] == "ended" and kinds(answer)[-1] == "lease.ended"


async def test_the_command_keeps_hostile_names_text_and_secrets_out(scene):
    async with scene.running():
        (job,) = scene.gitea.queue(["\x1b[2Jgpu"], name=f"{HOSTILE} {scene.gitea.token}")
        await scene.seen(job)
        await until(lambda: scene.runtime.store.history.record("job", f"main/{job.id}"))
        shown = await command(scene, "why", scene.url_of(job))
        assert shown.exit_code == 0 and shown.output.replace("\n", "").isprintable()
        assert r"<script>alert(1)</script> =cmd() [bold red]x \x1b]0;owned\x07" in shown.output
        assert "with no pool + 0s booting" in shown.output and "job.queued" in shown.output
        as_json = await command(scene, "why", "--json", str(job.id))
        assert HOSTILE in json.loads(as_json.output)["name"]
        assert scene.gitea.token not in shown.output + as_json.output


async def test_a_question_that_names_nothing_gets_a_clear_refusal(scene):
    async with scene.running():
        for subject, code, words in (
            ("smal", 1, 'no job, lease, machine or pool "smal"; did you mean "small"?'),
            ("https://example.org/acme/app/issues/1", 1, "not the page of a job"),
            ("http://[", 1, "not the page of a job"),
            ("%00'; --\x00\udc80\x1b[2J", 1, r"\x1b[2J"),
            ("\U0001f434" * 600, 1, "no job, lease"),
            ("x" * 601, 2, "1 to 600 characters"),
            (" ", 2, "1 to 600 characters"),
            ("4711", 0, "hostler has not seen it"),
            ("https://elsewhere.example/a/b/-/jobs/9", 0, "No forge in the config is at elsewhere"),
        ):
            result = await command(scene, "why", subject)
            assert result.exit_code == code and words in result.output, subject
        for query, status in (({}, 400), ({"subject": "nothing"}, 404)):
            async with scene.http.get("/api/v1/why", params=query) as reply:
                assert reply.status == status
    result = await command(scene, "why", "small")
    assert result.exit_code == 1 and "hostler is not running" in result.output


async def test_a_machine_goes_by_the_end_of_its_id_as_it_does_for_remove(scene):
    scene.provider["boot_delay"], scene.pool["warm"] = "10m", {"min_idle": 1}
    async with scene.running():
        (machine,) = await until(lambda: scene.state.machines)
        assert (await scene.why(machine[-8:]))["id"] == machine
