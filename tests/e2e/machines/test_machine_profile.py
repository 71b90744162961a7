"""A pool's keys on local machines and in small containers, through the real process."""

import hashlib
import os
import shutil
import signal

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from hostler.testing.fakes.act_runner import runner_program
from tests.e2e.machines.support import ODD
from tests.e2e.project import MODES
from tests.support import need

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module")]


@pytest.mark.parametrize("mode", MODES)
async def test_an_odd_env_value_reaches_setup_and_the_job_unchanged(add_pool, mode, tmp_path):
    save = f'printf %s "$ODD" >{tmp_path}/'
    pool = await add_pool(mode, env={"ODD": ODD}, setup=f"{save}setup")
    await pool.passes(f"{save}job")
    assert [(tmp_path / name).read_text() for name in ("setup", "job")] == [ODD, ODD]


async def test_a_warm_machine_has_paid_for_its_setup_and_its_runner(
    add_pool, shared, monkeypatch, tmp_path
):
    runner, asked = runner_program(tmp_path).read_bytes(), []

    async def mirror(request):
        asked.append(request.path)
        return web.Response(body=runner)

    setup = f"#!/bin/sh\nuntil [ -e {tmp_path}/go ]; do sleep 0.1; done; echo $$ >>{tmp_path}/ran"
    digests = dict.fromkeys(("linux-amd64", "linux-arm64"), hashlib.sha256(runner).hexdigest())
    hostler = shared[0]
    async with RawTestServer(mirror) as server:
        forge = {
            "runner": None,
            "runner_mirror": str(server.make_url("")),
            "runner_sha256": digests,
        }
        forges = hostler.config["forges"]
        monkeypatch.setitem(forges, "main", forges["main"] | forge)
        env = {"PATH": os.defpath}  # a runner that is installed here would win
        keys = {"warm": {"min_idle": 1}, "max_machines": 1, "max_uses": 0}
        pool = await add_pool(setup=setup, env=env, **keys)
        await hostler.until(lambda: pool.logged("machine.booting"))
        assert pool.logged("machine.ready") == []
        (tmp_path / "go").touch()
        await hostler.until(lambda: pool.logged("machine.ready"))
        assert len(asked) == 1
        for _ in range(2):
            await pool.passes("true")
        assert (len(asked), len((tmp_path / "ran").read_text().split())) == (1, 1)

        hostler.config["pools"][pool.name]["env"] = env | {"NEW": "1"}
        assert await hostler.reload()
        await hostler.until(lambda: len(pool.logged("machine.ready")) == 2, "a new machine")
        await pool.passes('[ "$NEW" = 1 ]')


async def test_processes_that_a_job_leaves_are_gone_before_the_next_on_that_machine(
    add_pool, tmp_path
):
    pool = await add_pool(max_uses=2, max_machines=1, env={"A": "1"}, warm={"idle_time": "5m"})
    await pool.passes(f"setsid sleep 600 >/dev/null 2>&1 & echo $! >{tmp_path}/pid")
    await pool.passes(f"! grep -qs 'State:.[SR]' /proc/$(cat {tmp_path}/pid)/status")
    assert len(pool.logged("machine.creating")) == 1


async def test_a_local_machines_containers_go_with_it(add_pool, docker_engine):
    need(shutil.which("node") and shutil.which("docker"), "node, or the docker command")
    leave = f"docker run -d --network none {docker_engine.image} sleep 900"
    provider = {"env": {"DOCKER_HOST": docker_engine.host}}
    pool = await add_pool(provider=provider, docker="host", setup=leave)
    await pool.passes(f"{leave}; [ $(docker ps -q -f label=hostler.left-by | wc -l) = 2 ]")
    await pool.drained()
    assert not [c for c in docker_engine.containers() if "hostler.left-by" in c["Labels"]]


async def test_jobs_share_the_hosts_engine_and_what_they_leave_is_swept(
    add_pool, shared, container_engine
):
    need(shutil.which("docker", path="/usr/bin"), "Debian's docker command")
    need(shutil.which("node", path="/usr/bin:/usr/local/bin"), "node in /usr")
    engine, run = container_engine, "docker run --network none"
    engine.call("POST", "/volumes/create", {"Name": "bystander"})
    leave = (
        f"echo mounted >file; {run} --rm -v $PWD:/w {engine.image} cat /w/file | grep -q mounted\n"
        f"{run} -d --name left --stop-timeout 0 {engine.image} sleep 900\n"
        f"{run} --rm -v /var/run/docker.sock:/engine -v /usr:/usr:ro {engine.image}"
        " /usr/bin/docker -H unix:///engine volume create left\n"
        "docker network create --config-only left\n"
    )

    def left():
        volumes = engine.call("GET", "/volumes")["Volumes"]
        names = [each["Name"] for each in (*volumes, *engine.call("GET", "/networks"))]
        return [*names, *(each["Names"][0][1:] for each in engine.containers())].count("left")

    programs = shared[0].directory.with_name("programs")
    keys = {"docker": "host", "user": "runner", "max_uses": 2, "max_machines": 1}
    keys["warm"] = {"idle_time": "5m"}
    pool = await add_pool(provider=engine.provider_config(f"{programs}:{programs}"), **keys)
    await pool.passes(leave)
    (machine,) = await pool.machines()
    # Its names are free again on the same machine, which is then removed by hand.
    (job,) = pool.queue(run=f"{leave}sleep 900")
    await pool.hostler.until(lambda: job.starts and left() == 3, "the second job", every=1)
    pool.hostler.process.send_signal(signal.SIGSTOP)  # so that it never sees the machine go
    engine.call("POST", f"/containers/{machine}/kill")  # or Podman would wait for the job
    engine.call("DELETE", f"/containers/{machine}?force=1&v=1")
    pool.hostler.process.send_signal(signal.SIGCONT)
    await pool.drained()
    await pool.hostler.until(lambda: left() == 0, "the upkeep to sweep")
    engine.call("DELETE", "/volumes/bystander")  # which fails if it has gone
