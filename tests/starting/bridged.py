"""Containers on a real bridge. It is run in a network namespace of its own, and changes that."""

import asyncio
import subprocess
import sys
import tomllib
from pathlib import Path
from unittest.mock import patch

import psutil

from hostler.testing.standins.act_runner import runner_program
from hostler.testing.standins.gitea import GiteaStandin
from tests.services import engines
from tests.starting.support import hostler, quick_jobs, running, test_image
from tests.support import until

GATEWAY = "172.30.0.1"


async def stories(engine, directory):
    runner = runner_program(directory)
    volumes = str([*engine.volumes, f"{runner}:{runner}"])
    flags = [*test_image(engine), *quick_jobs(runner), f"--set=providers.box.volumes={volumes}"]
    env = {"DOCKER_HOST": engine.host}

    def access(forge, name):
        (here := directory / name).mkdir()
        url = forge.url.replace("0.0.0.0", "127.0.0.1")
        return here, f"--forge={url}/acme", "--scope=org:acme", f"--token={forge.token}", *flags

    async def init(forge, name, *more):
        here, *given = access(forge, name)
        done = await hostler(here, "init", *given, *more, **env)
        assert done.returncode == 0, done.stderr
        return tomllib.loads((here / "hostler.toml").read_text()), done.stderr

    async with GiteaStandin(host="0.0.0.0") as forge:
        (job,) = forge.queue(["ubuntu-latest"], run="ip route | grep -q 172.30.0.1")
        async with running(*access(forge, "run"), "--listen=9000", **env) as log:
            await until(lambda: job.done and not engine.containers(), "the job")
            assert job.status == "success"
            assert f"is listening on http://{GATEWAY}:9000" in log()
            assert "its guest has called" in log()

        config, said = await init(forge, "shut-out", "--listen=127.0.0.1:8470")
        assert "containers cannot call hostler" in said
        assert "url" not in config["server"]
        assert "network" not in config["providers"]["box"]

    async with GiteaStandin() as forge:
        config, said = await init(forge, "loopback")
        assert "the forge answers only on this host's loopback" in said
        assert config["providers"]["box"]["network"] == "host"


def main(directory):
    spawn = engines._spawn

    def with_a_bridge(stack, home, command, **env):
        return spawn(stack, home, command.replace("--bridge=none", f"--bip={GATEWAY}/24"), **env)

    assert not any(nic.isup for nic in psutil.net_if_stats().values()), "this is a real network"
    subprocess.run(["busybox", "ip", "link", "set", "lo", "up"], check=True)
    with patch.object(engines, "_spawn", with_a_bridge), engines.running_docker() as engine:
        asyncio.run(stories(engine, directory))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
