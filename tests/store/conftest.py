import pytest

from hostler.store import Store


@pytest.fixture
def path(tmp_path):
    return tmp_path / "hostler.db"


@pytest.fixture
def reopen(path):
    """Opens the state, after closing the store that it opened last."""
    opened = []

    def reopen():
        if opened:
            opened.pop().close()
        opened.append(Store.open(str(path)))
        return opened[0]

    yield reopen
    for store in opened:
        store.close()


@pytest.fixture
def store(reopen):
    return reopen()
