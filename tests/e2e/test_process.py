"""The command itself: its lock, its port, its signals, and `hostler status` beside it."""

import json
import signal
import socket

import pytest

from tests.e2e.harness import Hostler

pytestmark = pytest.mark.slow


def warm_pool(directory, **server):
    pool = {"providers": ["box"], "warm": {"min_idle": 1, "idle_time": "0s"}}
    providers = {"box": {"kind": "local"}}
    return Hostler(directory, server=server, providers=providers, pools={"small": pool})


async def has_ready(hostler, count):
    async def ready():
        return await hostler.metric("hostler_machines", state="ready") == count

    await hostler.until(ready, f"{count} ready machines")


async def test_a_second_process_on_one_state_is_refused_and_the_first_goes_on(tmp_path):
    async with warm_pool(tmp_path) as hostler:
        await hostler.start()
        second = await hostler.command("run")
        assert second.returncode == 1
        assert "hostler.db" in second.stderr
        assert len(second.stderr.splitlines()) == 1
        await has_ready(hostler, 1)
        assert await hostler.stop(signal.SIGINT) == 0
        assert len(await hostler.machines()) == 1


async def test_a_port_in_use_is_a_clear_error_and_nothing_is_made(tmp_path):
    async with warm_pool(tmp_path) as hostler:
        with socket.create_server(("127.0.0.1", hostler.port)):
            hostler.write()
            refused = await hostler.command("run")
        assert refused.returncode == 1
        assert refused.stderr.startswith(
            f"server.listen: cannot listen on 127.0.0.1:{hostler.port}"
        )
        assert not list(tmp_path.glob("*-data/machines"))


async def test_sighup_takes_a_good_config_and_survives_a_bad_one(tmp_path):
    async with warm_pool(tmp_path) as hostler:
        await hostler.start()
        await has_ready(hostler, 1)
        assert not await hostler.reload("[pools.small\n")
        hostler.config["providers"] = {"other": {"kind": "local"}}
        hostler.config["pools"]["small"]["providers"] = ["other"]
        assert not await hostler.reload(), "box still has a machine"
        hostler.config["providers"]["box"] = {"kind": "local"}
        hostler.config["pools"]["small"] |= {"providers": ["box"], "warm": {"min_idle": 2}}
        assert await hostler.reload()
        await has_ready(hostler, 2)


async def test_status_finds_the_generated_token_by_itself(tmp_path):
    async with warm_pool(tmp_path, token=None) as hostler:
        hostler.write()
        before = await hostler.command("status")
        await hostler.start()
        await has_ready(hostler, 1)
        (machine,) = await hostler.machines()
        table, report = await hostler.command("status"), await hostler.command("status", "--json")
        assert "small" in table.stdout
        assert machine.id in table.stdout
        assert [m["id"] for m in json.loads(report.stdout)["machines"]] == [machine.id]
        await hostler.stop()
        for down in (before, await hostler.command("status")):
            assert down.returncode == 1
            assert down.stderr.startswith("hostler is not running")
