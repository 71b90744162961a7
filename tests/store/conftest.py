"""A test runs on both databases, unless it asks for the `path` of one or the `url` of the other."""

import pytest

from tests.store.support import open_store


def pytest_generate_tests(metafunc):
    if "location" in metafunc.fixturenames:
        kinds = {"path": "path", "url": pytest.param("url", marks=pytest.mark.slow)}
        asked = [kind for name, kind in kinds.items() if name in metafunc.fixturenames]
        metafunc.parametrize("location", asked[:1] or kinds.values(), indirect=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "hostler.db"


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def location(request):
    return str(request.getfixturevalue(request.param))


@pytest.fixture
def reopen(location):
    """Opens the state, after closing the store that it opened last."""
    opened = []

    def reopen():
        if opened:
            opened.pop().close()
        opened.append(open_store(location))
        return opened[0]

    yield reopen
    for store in opened:
        store.close()


@pytest.fixture
def store(reopen):
    return reopen()
