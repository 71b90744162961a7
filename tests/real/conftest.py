"""Tests with the real runner programs. Only `make test-real` collects them."""

import pytest

from tests.real.host import Mirror, running_host, serving


@pytest.fixture(scope="session")
def shared_host():
    with running_host() as host:
        yield host


@pytest.fixture
def host(shared_host):
    """Ask for it after the programs, so that a missing one skips before Docker starts."""
    yield shared_host
    shared_host.clear()


@pytest.fixture
async def mirror(host):
    mirror = Mirror()
    async with serving(mirror.serve) as mirror.url:
        yield mirror
