"""Tests with the real runner programs. Only `make test-real` collects them."""

from contextlib import ExitStack
from functools import cache, partial

import pytest

from hostler.testing.fakes.forgejo import FakeForgejo
from tests.real import programs
from tests.real.act import ForgejoRepo, GiteaRepo, gitea_with_actions
from tests.real.host import GATEWAY, Mirror, podman_host, running_host, serving
from tests.real.workflow import actions


@pytest.fixture(scope="session")
def shared_host():
    if not programs.any_runner():  # `make test-real` then builds no job image
        pytest.skip(f"none of {', '.join(programs.RUNNERS)} is here; try `make runners`")
    with running_host() as host:
        yield host


@pytest.fixture
def engine():
    return "docker"


@pytest.fixture
def host(request, engine):
    """Ask for it after the programs, so that a missing one skips before Docker starts."""
    shared_host = request.getfixturevalue("shared_host")
    if engine == "podman":
        with podman_host() as host:
            yield host
        return
    yield shared_host
    shared_host.clear()


@pytest.fixture
async def mirror(host):
    mirror = Mirror()
    async with serving(mirror.serve) as mirror.url:
        yield mirror


@pytest.fixture(scope="session")
def giteas():
    """Gives the server of a name such as "gitea-1.27-postgresql", and starts it the first time."""
    with ExitStack() as stack:

        @cache
        def server(name):
            _, version, database = name.split("-")
            started = gitea_with_actions(programs.gitea(version), database == "postgresql")
            return stack.enter_context(started)

        yield server


@pytest.fixture
def act_runner(forge):
    return programs.program(f"{forge.partition('-')[0]}-runner")


@pytest.fixture
async def new_repo(forge, act_runner, giteas, host, mirror):
    """Makes repositories on the test's `forge`: "forgejo", or a name for `giteas`."""
    if forge != "forgejo":
        yield partial(GiteaRepo, giteas(forge), act_runner, host, mirror)
        return
    async with FakeForgejo(host=GATEWAY) as server:
        for repo, files in actions().items():
            server.git.commit(repo, files)
        yield partial(ForgejoRepo, server, act_runner, host, mirror)
