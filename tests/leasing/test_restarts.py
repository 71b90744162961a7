"""Commands that run on while hostler restarts, or while their caller's connection breaks."""

import asyncio
import hashlib
import random
import subprocess
from dataclasses import replace

import aiohttp
import pytest

import hostler
from hostler.config import load
from hostler.server.app import serve
from hostler.testing.fakes.gitea import FakeGitea
from tests.e2e.harness import TOKEN
from tests.e2e.machines.support import forge_table
from tests.leasing.support import finished, output, site, spawn
from tests.leasing.test_gitlab_executor import BUILD_FAILURE, Job
from tests.support import runs, until

pytestmark = pytest.mark.slow


def waiting_for(gate):
    return f"touch {gate}.up; until [ -e {gate} ]; do sleep 0.05; done"


async def test_no_byte_of_input_or_output_is_lost_or_repeated_across_restarts(tmp_path):
    pieces = [random.Random(n).randbytes(30_000) for n in range(40)]
    async with site(tmp_path) as server, hostler.Client(server.url, TOKEN) as client:
        await server.start()
        pool, out, err = client.pool("small"), [], []
        await pool.acquire("a")

        async def stdin():
            for piece in pieces:
                yield piece

        script = "echo once >>starts; tee /dev/stderr; exit 7"
        streams = {"stdin": stdin(), "stdout": out.append, "stderr": err.append}
        running = asyncio.create_task(pool.run("a", script, **streams))
        for end, after in ((server.kill, 100_000), (server.stop, 500_000)):
            await until(lambda after=after: sum(map(len, out)) > after, every=0.001)
            await end()
            assert not running.done()
            await server.start()
        assert await running == 7
        digests = {hashlib.sha256(b"".join(each)).hexdigest() for each in (pieces, out, err)}
        assert len(digests) == 1 and await output(pool, "a", "cat starts") == "once\n"


async def test_exec_gets_the_end_of_a_command_that_ended_while_hostler_was_down(tmp_path):
    async with site(tmp_path / "hostler", max_machines=1) as server:
        await server.start()
        script = f"{waiting_for(tmp_path / 'go')}; touch {tmp_path}/over; echo late; exit 3"
        first = spawn("exec", "sh", "-c", script, cwd=server.directory)
        await until((tmp_path / "go.up").exists)
        second = spawn("exec", "cat", cwd=server.directory, stdin=subprocess.PIPE)
        await server.until(lambda: len(server.logged("lease.waiting")) == 2, "the second caller")
        await server.stop()
        (tmp_path / "go").touch()
        await until((tmp_path / "over").exists)
        await server.start()
        assert await finished(first) == (3, "late\n", "")
        assert await finished(second, b"in line\n") == (0, "in line\n", "")


async def test_a_custom_executors_script_runs_on_through_a_restart(tmp_path):
    async with site(tmp_path / "hostler") as server:
        await server.start()
        job = Job(server, tmp_path)
        await job.stage("prepare")
        stage = job.script(f"echo before; {waiting_for(tmp_path / 'go')}; echo after; exit 5")
        await until((tmp_path / "go.up").exists)
        await server.kill()
        await server.start()
        (tmp_path / "go").touch()
        assert await finished(stage) == (BUILD_FAILURE, "before\nafter\n", "")
        assert job.code_file.read_text() == "5\n"


async def test_a_command_whose_caller_stays_away_is_ended_and_never_started_again(tmp_path):
    async with site(tmp_path) as place:
        place.prepare()
        async with (
            serve(load(place.path)) as server,
            hostler.Client(place.url, TOKEN) as client,
            aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}) as http,
        ):
            hub, pool = server.runtime.hub, client.pool("small")
            hub._timing = replace(hub._timing, reattach=0.2)
            await pool.acquire("a")
            route = f"{place.url}/api/v1/pools/small/leases/a/run?id=mine"
            start = {"command": "echo once >>starts; echo $$; exec sleep 300"}
            async with http.ws_connect(route) as socket:
                await socket.send_json(start)
                while (message := await socket.receive_bytes()) == b"\0":
                    pass
            await until(lambda: not runs(message[1:].decode()), "the command to end")
            async with http.ws_connect(route) as socket:
                await socket.send_json(start)
                assert "away for too long" in (await socket.receive_json())["message"]
            assert await output(pool, "a", "cat starts") == "once\n"


@pytest.mark.parametrize("confirms", [False, True])
async def test_a_command_whose_exit_code_was_lost_on_the_way_is_not_run_again(tmp_path, confirms):
    async with site(tmp_path) as server, hostler.Client(server.url, TOKEN) as client:
        await server.start()
        pool = client.pool("small")
        await pool.acquire("a")
        for _ in range(2):
            route, token = "/api/v1/pools/small/leases/a/run?id=mine", f"Bearer {TOKEN}"
            async with server.http.ws_connect(route, headers={"Authorization": token}) as socket:
                await socket.send_json({"command": "echo once >>starts; exit 4"})
                while (message := await socket.receive()).data == b"\0":
                    pass
                assert message.json() == {"exit_code": 4}
                if confirms:
                    await socket.send_str("confirmed")
            assert await output(pool, "a", "cat starts") == "once\n"
            await server.kill()
            await server.start()


async def test_a_lease_gets_its_pools_secrets_only_until_the_pool_is_fenced(tmp_path):
    async with site(tmp_path, secrets={"KEY": "hunter2"}) as server:
        await server.start()
        async with hostler.Client(server.url, TOKEN) as client, FakeGitea() as gitea:
            pool = client.pool("small")
            await pool.acquire("a")
            assert await output(pool, "a", "echo $KEY") == "hunter2\n"
            server.config["forges"] = {"main": forge_table(gitea, "/bin/true")}
            fence = {"forges": ["main"], "labels": ["deploy"], "repos": ["acme/app"]}
            server.config["pools"]["small"] |= fence
            assert await server.reload()
            assert await output(pool, "a", "echo $KEY") == "\n"
            with pytest.raises(hostler.Refused, match="has `repos`"):
                await pool.acquire("b")


async def test_a_command_fails_once_hostler_has_been_away_for_too_long(tmp_path):
    async with site(tmp_path) as server:
        await server.start()
        async with hostler.Client(server.url, TOKEN, restart_patience=0.5) as client:
            await client.pool("small").acquire("a")
            running = asyncio.create_task(
                client.pool("small").run("a", waiting_for(tmp_path / "go"))
            )
            await until((tmp_path / "go.up").exists)
            await server.stop()
            with pytest.raises(hostler.MachineLost, match="broke"):
                await running
