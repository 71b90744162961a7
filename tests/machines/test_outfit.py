"""A pool's keys on local machines, through the real process."""

import hashlib
import shutil

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from hostler.testing.standins.act_runner import runner_program
from tests.e2e.project import MODES
from tests.machines.support import ODD, passes
from tests.support import need

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("mode", MODES)
async def test_an_odd_env_value_reaches_setup_and_the_job_unchanged(
    standin, hostler_for, mode, tmp_path
):
    save = f'printf %s "$ODD" >{tmp_path}/'
    async with hostler_for(mode, env={"ODD": ODD}, setup=f"{save}setup") as hostler:
        await hostler.start()
        await passes(hostler, standin, f"{save}job")
    assert [(tmp_path / name).read_text() for name in ("setup", "job")] == [ODD, ODD]


async def test_a_warm_machine_has_paid_for_its_setup_and_its_runner(standin, hostler_for, tmp_path):
    runner, asked = runner_program(tmp_path).read_bytes(), []

    async def mirror(request):
        asked.append(request.path)
        return web.Response(body=runner)

    setup = f"#!/bin/sh\nuntil [ -e {tmp_path}/go ]; do sleep 0.1; done; echo $$ >>{tmp_path}/ran"
    digests = dict.fromkeys(("linux-amd64", "linux-arm64"), hashlib.sha256(runner).hexdigest())
    async with RawTestServer(mirror) as server:
        forge = {
            "runner": None,
            "runner_mirror": str(server.make_url("")),
            "runner_sha256": digests,
        }
        keys = {"setup": setup, "warm": {"min_idle": 1}, "max_machines": 1, "max_uses": 0}
        async with hostler_for(forge=forge, **keys) as hostler:
            await hostler.start()
            await hostler.until(lambda: hostler.logged("machine.booting"))
            assert hostler.logged("machine.ready") == []
            (tmp_path / "go").touch()
            await hostler.until(lambda: hostler.logged("machine.ready"))
            assert len(asked) == 1
            for _ in range(2):
                await passes(hostler, standin, "true")
            assert (len(asked), len((tmp_path / "ran").read_text().split())) == (1, 1)

            hostler.config["pools"]["small"]["env"] = {"NEW": "1"}
            assert await hostler.reload()
            await hostler.until(lambda: len(hostler.logged("machine.ready")) == 2, "a new machine")
            await passes(hostler, standin, '[ "$NEW" = 1 ]')


async def test_processes_that_a_job_leaves_are_gone_before_the_next_on_that_machine(
    standin, hostler_for, tmp_path
):
    keys = {"max_uses": 2, "max_machines": 1, "env": {"A": "1"}, "warm": {"idle_time": "5m"}}
    async with hostler_for(**keys) as hostler:
        await hostler.start()
        await passes(
            hostler, standin, f"setsid sleep 600 >/dev/null 2>&1 & echo $! >{tmp_path}/pid"
        )
        await passes(
            hostler, standin, f"! grep -qs 'State:.[SR]' /proc/$(cat {tmp_path}/pid)/status"
        )
        assert len(hostler.logged("machine.creating")) == 1


async def test_a_local_machines_containers_go_with_it(
    standin, hostler_for, docker_engine, tmp_path
):
    need(shutil.which("node") and shutil.which("docker"), "node, or the docker command")
    leave = f"docker run -d --network none {docker_engine.image} sleep 900"
    provider = {"env": {"DOCKER_HOST": docker_engine.host}}
    async with hostler_for(provider=provider, docker="host", setup=leave) as hostler:
        await hostler.start()
        count = "$(docker ps -q -f label=hostler.left-by | wc -l)"
        await passes(hostler, standin, f"{leave}; [ {count} = 2 ]")
        await hostler.drained()
        assert not [c for c in docker_engine.containers() if "hostler.left-by" in c["Labels"]]
