"""Tests that boot several emulated machines. Only `make test-vms` collects them."""

import pytest

from tests import own_host
from tests.services.qemu import Vms


@pytest.fixture(scope="session", autouse=True)
def no_way_out():
    own_host.move_there()
    own_host.enter()


@pytest.fixture
async def vms(tmp_path):
    machines = Vms(tmp_path)
    yield machines
    for vm in machines.made:
        print((await vm.console())[-3000:])
        await vm.remove()
