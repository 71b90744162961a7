import asyncio
from contextlib import suppress

import psutil
import pytest

from hostler.guest import scripts
from hostler.testing.fakes.gitlab import FakeGitLab, install_runner
from tests.forges.gitlab.support import build, machine_env, registered


@pytest.fixture
async def gitlab():
    async with FakeGitLab() as server:
        server.project("acme/app")
        yield server


@pytest.fixture
async def forge(gitlab):
    """Makes adapters for the fake, and closes them."""
    made = []

    def make(scope="group:acme", **changes):
        made.append(build(**{"url": gitlab.url, "token": gitlab.token, "scope": scope, **changes}))
        return made[-1]

    yield make
    for one in made:
        await one.close()


@pytest.fixture
def program(tmp_path):
    (tmp_path / "bin").mkdir()
    return install_runner(tmp_path / "bin" / "gitlab-runner")


@pytest.fixture
async def start(tmp_path):
    """Registers a runner and starts it in tmp_path, with its output in the file `log`."""
    started = []

    async def run(adapter, **env):
        launch = adapter.launch(await registered(adapter))
        (tmp_path / "script").write_text(scripts.part("fetch") + launch.script)
        env = machine_env(tmp_path) | dict(adapter.pools["small"].env) | env
        with (tmp_path / "log").open("ab") as log:
            process = await asyncio.create_subprocess_exec(
                "/bin/sh", "script", cwd=tmp_path, env=env, stderr=log, start_new_session=True
            )
        started.append(process)
        return process

    yield run
    for process in psutil.process_iter(["cwd"]):
        if f"{process.info['cwd']}/".startswith(f"{tmp_path}/"):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    for process in started:
        await process.wait()
        print((tmp_path / "log").read_text())


class Clock:
    def __init__(self):
        self.now = 1_800_000_000.0

    def time(self):
        return self.now

    monotonic = time


@pytest.fixture
def clock(monkeypatch):
    """The time that adapters see. It moves only when a test moves it."""
    clock = Clock()
    for module in ("rate_limits", "projects"):
        monkeypatch.setattr(f"hostler.forges.gitlab.{module}.time", clock)
    return clock
