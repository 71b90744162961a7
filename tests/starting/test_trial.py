from unittest.mock import AsyncMock

import pytest

from hostler.errors import HostlerError
from hostler.starting import containers
from hostler.starting.draft import Draft
from hostler.starting.machines import check_machines
from hostler.starting.trial import Outcome
from tests.runtime import fakes


async def test_a_hostler_that_stops_during_the_check_is_a_finding(tmp_path):
    home = AsyncMock(**{"open.side_effect": HostlerError("hostler is not running")})
    server, pools = {"url": "http://127.0.0.1:1"}, {"small": {"providers": ["box"]}}
    config = fakes.config(tmp_path, server=server, pools=pools)
    (found,) = await check_machines(config, AsyncMock(return_value=home), set(), True, print)
    assert "hostler is not running" in found.problem


async def test_a_failed_trial_of_the_one_line_shows_no_secret_and_no_escape(tmp_path, monkeypatch):
    failed = Outcome(failure="its console ends: \x1b[2J the-proxys-password")
    monkeypatch.setattr(containers, "find_engine", AsyncMock(return_value="Docker"))
    monkeypatch.setattr(containers.Wiring, "_try", AsyncMock(return_value=failed))
    draft = Draft()
    draft.put(("server", "url"), "http://127.0.0.1:1")
    draft.put(("providers", "box", "kind"), "docker")
    draft.put(("pools", "small", "proxy"), "http://me:the-proxys-password@127.0.0.1:1")
    with pytest.raises(HostlerError) as raised:
        await containers.Wiring(tmp_path, "the flags", None, print).settle(draft)
    assert str(raised.value).endswith(r"its console ends: \x1b[2J [secret]")
