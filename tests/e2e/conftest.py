import pytest

from tests.e2e.project import MODES, Project
from tests.e2e.stage import Stage


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path)


@pytest.fixture
def project(gitea, tmp_path):
    return Project(gitea, tmp_path)


@pytest.fixture(params=MODES)
def mode(request):
    """The [server] keys for each of the guest's two modes."""
    return MODES[request.param]
