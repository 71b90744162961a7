"""Bursts, and the ways in which a job ends, on Gitea and Forgejo with their real runners.

A test's stories run side by side, each with a repository and a hostler of its own.
"""

import asyncio
import json
import signal
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web

from tests.real.act import job
from tests.real.host import serving
from tests.support import until

FORGES = ["gitea-1.25-postgresql", "gitea-1.27-postgresql", "forgejo"]
FOR_EVER = job("echo begun-$((1 + 1)); sleep 3600")


@pytest.fixture
def side_by_side(new_repo, host, tmp_path):
    async def tell(*stories):
        """Each is `story(repo, hostler)`, with the keys of its `Repo.hostler`."""

        async def tell_one(number, story, keys):
            repo = new_repo()
            async with repo.hostler(tmp_path / str(number), **keys) as hostler:
                await story(repo, hostler)
                await hostler.drained()
                assert await repo.registrations() == []

        async with asyncio.TaskGroup() as group:
            for number, (story, keys) in enumerate(stories):
                group.create_task(tell_one(number, story, keys))
        assert host.leftovers() == []

    return tell


def in_both_modes(story, **keys):
    return (story, keys), (story, keys | {"calls_home": False})


async def begin(repo, hostler, definition=FOR_EVER):
    """Start a job that never ends, and return its machine."""
    await hostler.start()
    await repo.push({"long": definition})
    await repo.printed("long", "begun-2")
    (machine,) = (await hostler.status())["machines"]
    return machine["id"]


@asynccontextmanager
async def in_front_of(repo, hostler, meddle):
    """Runners reach the forge through `await meddle(request)`, which delays answers with a job."""

    async def forward(request):
        headers = {k: v for k, v in request.headers.items() if k != "Host"}
        url, body = repo.server.url + request.path_qs, await request.read()
        async with session.request(request.method, url, headers=headers, data=body) as reply:
            answer = await reply.read()
        if "/Fetch" in request.path and len(answer) > 200:
            await meddle(request)
        kept = {k: v for k, v in reply.headers.items() if k.startswith("Content-")}
        return web.Response(status=reply.status, body=answer, headers=kept)

    async with aiohttp.ClientSession(auto_decompress=False) as session, serving(forward) as url:
        hostler.config["forges"]["main"]["runner_url"] = url
        yield


@pytest.mark.parametrize("forge", FORGES[:1])
async def test_a_matrix_of_20_on_a_cap_of_20_has_no_job_held_back(new_repo, tmp_path):
    """`benchmarks/matrix.py` times it."""
    hostler = await new_repo().run_matrix(tmp_path, 20)
    assert hostler.logged("job.held") == [] and hostler.warnings() == []


@pytest.mark.parametrize("forge", FORGES)
async def test_a_cancelled_job_stops_and_an_idle_runner_is_retired(side_by_side):
    async def cancelled(repo, hostler):
        await begin(repo, hostler)
        await repo.cancel()
        await hostler.drained()
        assert (await repo.results())["long"] == "cancelled"
        assert len(hostler.logged("job.done")) == 1 and hostler.warnings() == []

    async def retired(repo, hostler):
        hostler.config["pools"]["small"]["warm"] |= {"min_idle": 1, "listening": True}
        await hostler.start()
        await hostler.until(lambda: hostler.logged("runner.listening"), "a runner")
        hostler.config["pools"]["small"]["warm"]["min_idle"] = 0
        assert await hostler.reload()
        (finished,) = await hostler.until(lambda: hostler.logged("runner.finished"), "its end")
        assert finished["message"] == "retired" and hostler.warnings() == []

    brief = {"grace": "2s", "idle_confirmation": "1s"}
    await side_by_side(*in_both_modes(cancelled, docker="runner"), (retired, brief))


@pytest.mark.parametrize("forge", FORGES[:1])
async def test_a_rerun_between_two_polls_gets_a_machine_and_a_transfer_ends_no_job(side_by_side):
    async def rerun(repo, hostler):
        old = await begin(repo, hostler)
        await hostler.until(lambda: hostler.logged("job.running"), "the job to be named")
        hostler.process.send_signal(signal.SIGSTOP)
        await asyncio.to_thread(repo.server.press, repo.name, 1, "cancel", "rerun")
        hostler.process.send_signal(signal.SIGCONT)
        await hostler.until(lambda: len(hostler.logged("job.running")) == 2, "the re-run")
        assert old in [entry["machine"] for entry in hostler.logged("machine.gone")]
        await asyncio.to_thread(repo.server.press, repo.name, 1, "cancel")

    async def transferred(repo, hostler):
        scopes = "write:organization", "read:repository"
        hostler.config["forges"]["main"]["token"] = repo.server.owners_token(repo.owner, *scopes)
        await begin(repo, hostler, job("echo begun-$((1 + 1)); sleep 30"))
        await hostler.until(lambda: hostler.logged("job.running"), "the job to be named")
        repo.name = await asyncio.to_thread(repo.server.transfer_out, repo.name)
        await hostler.until(lambda: hostler.logged("runner.finished"), "the job to end")
        (ended,) = await asyncio.to_thread(repo.server.jobs, f"repo:{repo.name}")
        assert ended["conclusion"] == "success"

    await side_by_side(*in_both_modes(rerun, max_machines=1), (transferred, {}))


@pytest.mark.parametrize("forge", FORGES)
async def test_a_job_that_hostler_ends_or_loses_says_why_in_its_own_log(side_by_side):
    async def too_long(repo, hostler):
        await hostler.start()
        await repo.push({"long": FOR_EVER})
        assert await repo.ended(1) == {"long": "failure"}
        assert "max_job_time" in (await repo.log("long")).splitlines()[-1]

    async def killed(repo, hostler):
        machine = await begin(repo, hostler)
        kill = "kill -9 $(cat /hostler/guest/work/r.*/pid)"
        await asyncio.to_thread(repo.host.docker, "exec", machine, "sh", "-c", kill)
        assert await repo.ended(1) == {"long": "failure"}
        assert "137" in (await repo.log("long")).splitlines()[-1]
        assert hostler.logged("job.lost")

    async def out_of_memory(repo, hostler):
        # The step makes the runner the kernel's first choice.
        first = "echo 1000 >/proc/$PPID/oom_score_adj; echo begun-$((1 + 1)); sleep 8"
        await begin(repo, hostler, job(f"{first}; head -c 900m /dev/zero | tail"))
        assert await repo.ended(1) == {"long": "failure"}
        assert "memory" in (await repo.log("long")).splitlines()[-1]

    async def greedy_step(repo, hostler):
        await hostler.start()
        await repo.push({"greedy": job("head -c 900m /dev/zero | tail")})
        assert await repo.ended(1) == {"greedy": "failure"}
        assert "since it ran out of memory" in await repo.log("greedy")

    small = {"memory": "300m", "create_options": {"HostConfig": {"MemorySwap": 300 * 2**20}}}
    # With the machine's usual score, the step would be killed first after all.
    unscored = {"memory": "300m", "create_options": {"HostConfig": {"OomScoreAdj": 0}}}
    await side_by_side(
        *in_both_modes(too_long, max_job_time="20s", docker="runner"),
        (killed, {"docker": "runner"}),
        (out_of_memory, {"provider": unscored}),
        (greedy_step, {"provider": small, "docker": "runner"}),
    )


@pytest.mark.parametrize("forge", [FORGES[0], FORGES[2]])
async def test_a_slow_or_lost_answer_strands_no_job(side_by_side, forge):
    async def slow(repo, hostler):
        del hostler.config["forges"]["main"]["settle"]
        async with in_front_of(repo, hostler, lambda _: asyncio.sleep(7)):
            await hostler.start()
            await repo.push({"one": job("true")})
            assert await repo.ended(1) == {"one": "success"}

    async def lost(repo, hostler):
        dropped = []

        async def drop_the_first(request):
            if not dropped:
                dropped.append(request.transport.abort())

        async with in_front_of(repo, hostler, drop_the_first):
            await hostler.start()
            await repo.push({"one": job("true")})
            # Forgejo repeats its answer when the runner asks again. Gitea does not.
            assert await repo.ended(1) == {"one": "success" if forge == "forgejo" else "failure"}
            assert dropped
            if forge != "forgejo":
                assert "never" in await repo.log("one") and hostler.logged("job.lost")

    async def cannot_connect(repo, hostler):
        hostler.config["forges"]["main"]["runner_url"] = repo.server.url.rpartition(":")[0] + ":9"
        await hostler.start()
        await repo.push({"one": job("true")})
        (warning, *_) = await hostler.until(hostler.warnings, "a warning")
        assert "before any job" in warning and "connection refused" in warning
        assert not hostler.logged("job.lost")
        await repo.cancel()

    await side_by_side((slow, {}), *in_both_modes(lost), (cannot_connect, {}))


@pytest.mark.parametrize("forge", FORGES[1:2])
async def test_a_job_that_calls_a_workflow_gets_no_machine(new_repo, tmp_path):
    repo = new_repo()
    called = json.dumps({"on": "workflow_call", "jobs": {"elsewhere": job("true", "macos")}})
    async with repo.hostler(tmp_path) as hostler:
        await hostler.start()
        await repo.push(
            {"call": {"uses": "./.gitea/workflows/called.yml"}},
            **{".gitea/workflows/called.yml": called},
        )
        await until(lambda: hostler.logged("job.queued"), "the called job")
        assert {"labels": [], "status": "queued"}.items() <= (await repo.jobs())["call"].items()
        assert hostler.logged("job.blocked") and not hostler.logged("machine.creating")
