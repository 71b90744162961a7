from unittest.mock import AsyncMock

from hostler.errors import HostlerError
from hostler.starting.machines import check_machines
from tests.runtime import fakes


async def test_a_hostler_that_stops_during_the_check_is_a_finding(tmp_path):
    home = AsyncMock(**{"open.side_effect": HostlerError("hostler is not running")})
    server, pools = {"url": "http://127.0.0.1:1"}, {"small": {"providers": ["box"]}}
    config = fakes.config(tmp_path, server=server, pools=pools)
    (found,) = await check_machines(config, AsyncMock(return_value=home), set(), True, print)
    assert "hostler is not running" in found.problem
