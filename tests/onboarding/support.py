import asyncio
import json
import os
import signal
import subprocess
from contextlib import asynccontextmanager

from tests.e2e.harness import HOSTLER
from tests.support import until


def sets(**tables):
    """--set flags, from `forge`, `provider` and `pool` tables."""
    places = {"forge": "forges.main", "provider": "providers.box", "pool": "pools.small"}
    return [
        f"--set={places[table]}.{key}={json.dumps(value, default=str)}"
        for table, keys in tables.items()
        for key, value in keys.items()
    ]


def quick_jobs(runner):
    keys = {"runner": runner, "poll": "300ms", "runner_config.runner.fetch_interval": "250ms"}
    return sets(forge=keys, pool={"warm.idle_time": "0s"})


def test_image(engine):
    """Flags for the engine's own small image, which borrows the host's programs."""
    table = engine.provider_config()
    keys = {"volumes": table["volumes"], "env.PATH": table["env"]["PATH"], "pull": "never"}
    return [f"--image={engine.image}", *sets(provider=keys)]


test_image.__test__ = False


def environment(directory, **more):
    """It leads to no engine but one that the test names."""
    return os.environ | {"DOCKER_HOST": f"unix://{directory}/no-engine.sock"} | more


async def hostler(directory, *arguments, **env):
    return await asyncio.to_thread(
        subprocess.run,
        [*HOSTLER, *arguments],
        cwd=directory,
        env=environment(directory, **env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=200,
    )


@asynccontextmanager
async def running(directory, *flags, **env):
    """`hostler run`, once it has started. Yields a function that reads its log."""
    log = directory / "log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*HOSTLER, "run", *flags],
            cwd=directory,
            env=environment(directory, **env),
            stdin=subprocess.DEVNULL,
            stderr=output,
        )
    try:
        await until(lambda: "is listening on" in log.read_text() or process.poll() is not None)
        assert process.poll() is None
        yield log.read_text
    finally:
        print(log.read_text())
        process.send_signal(signal.SIGTERM)
        await asyncio.to_thread(process.wait)
