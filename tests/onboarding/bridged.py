"""Containers on a real bridge. Run it with `own_host.tell`."""

import asyncio
import sys
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

from hostler.testing.fakes.act_runner import runner_program
from hostler.testing.fakes.gitea import FakeGitea
from tests.onboarding.support import hostler, quick_jobs, running, test_image
from tests.services.engines import running_docker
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

    async with FakeGitea(host="0.0.0.0") as forge:
        (job,) = forge.queue(["ubuntu-latest"], run="! ip link | grep docker0")
        async with running(*access(forge, "run"), "--listen=9000", **env) as log:
            await until(lambda: job.done and not engine.containers(), "the job")
            assert job.status == "success"
            assert f"is listening on http://{GATEWAY}:9000" in log()
            assert "its guest has called" in log()

        config, said = await init(forge, "shut-out", "--listen=127.0.0.1:8470")
        assert "containers cannot call hostler" in said
        assert "url" not in config["server"]
        assert "network" not in config["providers"]["box"]

    async with FakeGitea() as forge:
        config, said = await init(forge, "loopback")
        assert "the forge answers only on this host's loopback" in said
        assert "network" not in config["providers"]["box"]
        assert config["providers"]["box"]["host_ports"] == [urlsplit(forge.url).port]

        (job,) = forge.queue(["ubuntu-latest"], run="! ip link | grep docker0")
        async with running(*access(forge, "relayed"), **env):
            await until(lambda: job.done and not engine.containers(), "the job")
            assert job.status == "success"

    async with FakeGitea(host="127.0.0.2") as forge:  # where no relay leads
        here, *given = access(forge, "stopped")
        done = await hostler(here, "init", *given, **env)
        assert done.returncode == 1 and "--set providers.box.network=host" in done.stderr
        assert not (here / "hostler.toml").exists()


if __name__ == "__main__":
    with running_docker(bridge=GATEWAY) as engine:
        asyncio.run(stories(engine, Path(sys.argv[1])))
