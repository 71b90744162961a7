import pytest

from hostler.testing.fakes.act_runner import runner_program
from hostler.testing.fakes.gitea import FakeGitea
from tests.e2e.stage import QUICK, Stage


@pytest.fixture
async def forge():
    async with FakeGitea() as fake:
        yield fake


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path)


@pytest.fixture
def hostler_for(forge, stage):
    def make(**options):
        main = {
            "kind": "gitea",
            "url": forge.url,
            "scope": "org:acme",
            "token": forge.token,
            "runner": runner_program(stage.directory),
            "runner_config": {"runner": {"fetch_interval": "250ms"}},
            **QUICK,
        }
        return stage.hostler({"main": main}, **options)

    return make
