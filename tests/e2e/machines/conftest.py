import itertools

import pytest
import pytest_asyncio

from hostler.testing.fakes.act_runner import runner_program
from hostler.testing.fakes.gitea import FakeGitea
from tests.e2e.machines.shared import RUNNER, Pool
from tests.e2e.machines.support import forge_table
from tests.e2e.stage import Stage
from tests.providers.support import program

NUMBERS = itertools.count()


@pytest.fixture
async def fake():
    async with FakeGitea() as server:
        yield server


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared(tmp_path_factory):
    """The real process, and the fakes for Gitea and its runner."""
    directory = tmp_path_factory.mktemp("shared")
    (programs := directory / "programs").mkdir()
    runner = program(programs / "faulty", RUNNER.format(runner_program(programs)))
    async with FakeGitea() as fake:
        main = forge_table(fake, runner)
        async with Stage(directory).hostler({"main": main}, providers=["box"]) as hostler:
            await hostler.start()
            yield hostler, fake


@pytest_asyncio.fixture(loop_scope="module")
async def add_pool(shared):
    hostler, fake = shared
    pools = hostler.config["pools"]
    name = f"pool{next(NUMBERS)}"

    async def add(mode="calling home", provider=None, **keys):
        url = False if mode == "one job" else None
        hostler.config["providers"][name] = {"kind": "local", "url": url, **(provider or {})}
        pools[name] = pools["small"] | {"labels": [name], "providers": [name], **keys}
        assert await hostler.reload()
        return Pool(name, hostler, fake)

    yield add
    if name in pools:
        pools[name] |= {"max_machines": 0, "warm": {"idle_time": "300ms"}, "keep_failed": 0}
        assert await hostler.reload()
        await Pool(name, hostler, fake).drained()
        del pools[name], hostler.config["providers"][name]
    assert hostler.logged(level="error") == []
