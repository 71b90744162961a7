"""Replicas on a real PostgreSQL, judged by what Gitea, the provider and the jobs themselves saw."""

import asyncio
import json
import signal
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
import pytest

from hostler.store.election import LOCK_TTL, RENEW_INTERVAL
from tests.e2e.harness import TOKEN, processes_in
from tests.e2e.project import Project
from tests.server.ports import PrivateCa
from tests.services.pgbouncer import running_pgbouncer
from tests.services.postgres import running_postgres
from tests.support import kernel_refuses, until

pytestmark = pytest.mark.slow

JOBS, CAP = 6, 3


@asynccontextmanager
async def two_replicas(project, state, jobs=JOBS):
    """Guests and webhooks come in at the second, which follows. Both share a provider's host."""
    shared = {"state": state, "state_key": "ab" * 32, "name": f"t{project.label[-6:]}"}
    box = {"directory": project.directory / "machines"}
    async with AsyncExitStack() as stack:
        first, second = [
            await stack.enter_async_context(
                project.hostler(name, server=shared, provider=box, pool={"max_machines": CAP})
            )
            for name in ("first", "second")
        ]
        first.config["server"]["url"] = second.config["server"]["url"]
        await first.start()
        second.spawn()
        await second.until(lambda: second.logged("replica.following"))
        await project.hook(f"{second.url}/hooks/main")
        await project.push(jobs, held=True)
        await project.running(second, CAP - 1)
        yield first, second
        await project.passed(second, jobs)
        assert project.peak <= CAP
        assert processes_in(project.directory / "machines") == []
        assert first.logged(level="error") == []
        assert "ssword" not in first.log_text + second.log_text


async def killed(project, postgres):
    async with two_replicas(project, postgres.new_database()) as (first, second):
        assert [await each.metric("hostler_leader") for each in (first, second)] == [1, 0]
        await first.until(lambda: first.metric("hostler_webhooks_total", outcome="accepted"))
        await first.kill()
        project.let_go()
        await second.until(lambda: second.logged("started"), "the follower to lead")


async def frozen_and_thawed(project, postgres):
    async with two_replicas(project, postgres.new_database()) as (first, second):
        first.process.send_signal(signal.SIGSTOP)
        project.let_go()
        await second.until(lambda: second.logged("runner.finished"), "the follower to work")
        thawed_at = len(first.logged())
        first.process.send_signal(signal.SIGCONT)
        await first.until(lambda: first.logged("replica.following"), "the old leader to follow")
        since = {entry["kind"] for entry in first.logged()[thawed_at:]}
        assert "replica.deposed" in since
        assert (await first.status())["installation"] == (await second.status())["installation"]


async def stopped_after_an_overlap_with_a_refused_config(project, postgres):
    async with two_replicas(project, postgres.new_database()) as (first, second):
        await project.running(first, CAP)
        busy = {seen.id for seen in await first.machines()}
        await second.kill()  # guests needed it to boot; now it starts beside three busy machines
        second.spawn()
        await second.until(lambda: len(second.logged("replica.following")) == 2)
        await asyncio.sleep(LOCK_TTL + RENEW_INTERVAL)  # longer than a lock lasts by itself
        assert [await each.metric("hostler_leader") for each in (first, second)] == [1, 0]
        assert {entry["kind"] for entry in second.logged()} == {"replica.following"}

        second.config["providers"] = {"renamed": second.config["providers"]["box"]}
        second.config["pools"]["small"]["providers"] = ["renamed"]
        assert await second.reload(), "a follower cannot know better"
        await first.stop()
        await second.until(lambda: second.logged("started"), "the follower to lead")
        assert "still has machines" in second.logged("config.refused")[0]["message"]
        adopted = {machine["id"] for machine in (await second.status())["machines"]}
        assert adopted == busy and len(busy) == CAP
        project.let_go()


async def database_restarted(project, _):
    with running_postgres() as postgres:
        async with two_replicas(project, postgres.url()) as (first, second):
            postgres.stop()
            await first.until(lambda: first.logged("state.stalled"), "the loss to be told")
            await first.until(lambda: health(second, 503))
            assert "state can be written" in (await second.command("status")).stdout
            machines = {seen.id for seen in await first.machines()}
            project.let_go()
            await project.conclusions(first, CAP - 1)
            assert {seen.id for seen in await first.machines()} <= machines
            await asyncio.to_thread(postgres.start)
            await first.until(lambda: health(second, 200))


async def pooled_with_two_crashes_and_a_kill(project, _):
    with running_postgres() as postgres, running_pgbouncer(postgres) as pooler:
        async with two_replicas(project, pooler.url(), jobs=12) as replicas:
            first, second = replicas

            async def leader():
                if not await health(second, 200):
                    return None
                leads = [await each.metric("hostler_leader") for each in replicas]
                return leads.count(1) == 1 and replicas[leads.index(1)]

            for _ in range(2):
                postgres.stop()
                await first.until(lambda: health(second, 503))
                await asyncio.to_thread(postgres.start)
                leading = await second.until(leader, "a leader")
            follows = len(leading.logged("replica.following"))
            await leading.kill()
            starts = len(leading.logged("started"))
            leading.spawn()
            await leading.until(
                lambda: (
                    leading.logged("replica.following")[follows:]
                    or leading.logged("started")[starts:]
                )
            )
            await second.until(leader, "a leader")
            project.let_go()
        assert "prepared statement" not in first.log_text + second.log_text


async def health(hostler, wanted):
    async with hostler.http.get("/healthz") as reply:
        return reply.status == wanted


@pytest.mark.parametrize(
    "story",
    [
        killed,
        frozen_and_thawed,
        stopped_after_an_overlap_with_a_refused_config,
        database_restarted,
        pooled_with_two_crashes_and_a_kill,
    ],
)
async def test_every_job_of_a_burst_runs_once_and_nothing_leaks(story, gitea, postgres, tmp_path):
    await story(Project(gitea, tmp_path), postgres)


async def test_the_state_is_backed_up_and_moved_while_jobs_run(project, postgres):
    async with project.hostler(pool={"max_machines": 2}) as hostler:
        await project.push(3, held=True)
        await hostler.start()
        await project.running(hostler, 2)
        copy, old = hostler.directory / "copy.db", hostler.directory / "hostler.db"
        backup = await hostler.command("state", "backup", copy, "--json")
        assert json.loads(backup.stdout)["rows"]["machines"] == 2
        hostler.config["server"] |= {
            "state": postgres.new_database(),
            "state_key": f"file:{old}-key",
        }
        hostler.write()
        assert "stop that one" in (await hostler.command("state", "move", old)).stderr
        await hostler.stop()
        assert "now start hostler" in (await hostler.command("state", "move", old)).stdout
        await hostler.start()
        project.let_go()
        await project.passed(hostler, 3)


async def test_a_full_disk_stops_new_machines_says_so_and_passes(project):
    (disk := project.directory / "disk").mkdir()
    if subprocess.call(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk]):
        kernel_refuses("mounting a small file system")
    server = {"state": disk / "hostler.db", "data_dir": project.directory / "data"}
    no_reserve = "from hostler import cli; from hostler.runtime import service\n"
    no_reserve += "service.FIRST_RESERVE = 1e6; cli.main()"
    program = sys.executable, "-c", no_reserve

    async def add_to_the_history():
        headers = {"Authorization": f"Bearer {TOKEN}"}
        while True:
            async with hostler.http.post("/api/v1/pools/small/resume", headers=headers):
                pass

    try:
        async with project.hostler(server=server, program=program) as hostler:
            await hostler.start()
            with pytest.raises(OSError, match="No space"):
                (disk / "filler").write_bytes(bytes(2**23))
            adding = asyncio.create_task(add_to_the_history())
            await hostler.until(lambda: any("disk is full" in w for w in hostler.warnings()))
            adding.cancel()
            await project.push(1)
            assert await health(hostler, 503) and await hostler.machines() == []
            (disk / "filler").unlink()
            await project.passed(hostler, 1)
            assert hostler.logged("state.recovered") and await health(hostler, 200)
    finally:
        subprocess.call(["umount", "--lazy", disk])


async def test_a_command_runs_through_a_follower_with_tls_and_split_addresses(project, postgres):
    ca = PrivateCa(project.directory)
    state = {"state": postgres.new_database(), "state_key": "ab" * 32, "token": None}
    pool = {"forges": [], "labels": [], "ca_bundle": ca.file}
    async with (
        project.hostler("first", server=state | ca.issue(stem="first"), pool=pool) as first,
        project.hostler("second", server=state | ca.issue(stem="second"), pool=pool) as second,
    ):
        home = second.url.replace("http:", "https:")
        first.config["server"] |= {"url": home, "api_listen": "127.0.0.1:0"}
        second.config["server"] |= {"url": home}
        await first.start()
        second.spawn()
        await second.until(lambda: second.logged("replica.following"))
        done = await second.command("exec", "--", "sh", "-c", "echo through; exit 3")
        assert (done.stdout, done.returncode) == ("through\n", 3), done.stderr
        assert (await second.command("reload")).returncode == 0
        await second.until(lambda: second.logged("config.reloaded"))
        assert not first.logged("config.reloaded")
        direct = first.url.replace("http:", "https:")
        async with aiohttp.request("GET", f"{direct}/api/v1/status", ssl=ca.trust) as reply:
            assert reply.status == 404
        assert await first.stop() == 0
        await until(lambda: second.logged("started"), "the follower to lead")
        assert (await second.command("status")).returncode == 0
