import pytest

from hostler.testing.standins.act_runner import runner_program
from hostler.testing.standins.gitea import GiteaStandin
from tests.e2e.project import MODES
from tests.e2e.stage import Stage
from tests.machines.support import forge_table


@pytest.fixture
async def standin():
    async with GiteaStandin() as server:
        yield server


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path)


@pytest.fixture
def hostler_for(standin, stage):
    """The real process, with local machines and the stand-ins for Gitea and its runner."""

    def make(mode="calling home", forge=None, provider=None, **pool):
        main = forge_table(standin, runner_program(stage.directory)) | (forge or {})
        return stage.hostler({"main": main}, server=MODES[mode], provider=provider, **pool)

    return make
