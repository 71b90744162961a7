from unittest.mock import AsyncMock

import pytest

from hostler.config import parse
from hostler.errors import HostlerError
from hostler.onboarding.config_builder import ConfigBuilder
from hostler.onboarding.trial import container_network
from hostler.onboarding.trial.callback import own_callback
from hostler.onboarding.trial.machine_check import _problems, check_machines
from hostler.trials.machine import Outcome
from hostler.trials.script import NO_ANSWER
from tests.runtime import fakes
from tests.server.ports import OWN, PrivateCa
from tests.support import free_port


async def test_a_hostler_that_stops_during_the_check_is_a_finding(tmp_path):
    home = AsyncMock(pin="", **{"open.side_effect": HostlerError("hostler is not running")})
    server, pools = {"url": "http://127.0.0.1:1"}, {"small": {"providers": ["box"]}}
    config = fakes.config(tmp_path, server=server, pools=pools)
    (found,) = await check_machines(config, AsyncMock(return_value=home), set(), True, print)
    assert "hostler is not running" in found.problem


async def test_a_failed_trial_of_the_one_line_shows_no_secret_and_no_escape(tmp_path, monkeypatch):
    failed = Outcome(failure="its console ends: \x1b[2J the-proxys-password")
    monkeypatch.setattr(container_network, "find_engine", AsyncMock(return_value="Docker"))
    monkeypatch.setattr(container_network.NetworkProbe, "_try", AsyncMock(return_value=failed))
    builder = ConfigBuilder()
    builder.put(("server", "url"), "http://127.0.0.1:1")
    builder.put(("providers", "box", "kind"), "docker")
    builder.put(("pools", "small", "proxy"), "http://me:the-proxys-password@127.0.0.1:1")
    with pytest.raises(HostlerError) as raised:
        await container_network.NetworkProbe(tmp_path, "the flags", None, print).settle(builder)
    assert str(raised.value).endswith(r"its console ends: \x1b[2J [secret]")


@pytest.mark.parametrize(
    ("network", "url"),
    [(None, "https://host.docker.internal:8470"), ("host", "https://127.0.0.1:8470")],
)
async def test_with_a_certificate_containers_call_over_https(tmp_path, monkeypatch, network, url):
    monkeypatch.setattr(container_network, "find_engine", AsyncMock(return_value="Docker"))
    monkeypatch.setattr(container_network.NetworkProbe, "_try", AsyncMock(return_value=Outcome()))
    builder = ConfigBuilder()
    builder.update(("server",), **PrivateCa(tmp_path).issue())
    builder.update(("providers", "box"), kind="docker", network=network)
    builder.update(("forges", "main"), kind="github", scope="org:acme", token="a-token")
    builder.update(("pools", "small"), providers=["box"], forges=["main"], labels=["a"])
    settled = await container_network.NetworkProbe(tmp_path, "the flags", None, print).settle(
        builder
    )
    assert settled.config(tmp_path, "the flags").server.url == url


@pytest.mark.slow
@pytest.mark.parametrize("impostor", [False, True])
async def test_a_trial_machine_reports_only_to_the_pinned_key(tmp_path, impostor):
    port = free_port()
    tables = {
        "server": {"listen": port, "url": f"https://127.0.0.1:{port}"},
        "providers": {"box": {"kind": "local"}},
        "pools": {"small": {}},
    }
    config = parse(tables, tmp_path)
    async with own_callback(config.server) as home:
        home.pin = OWN.pin if impostor else home.pin
        (found,) = await check_machines(config, AsyncMock(return_value=home), set(), True, print)
    assert "its certificate is not hostler's" in found.problem if impostor else not found.problem


@pytest.mark.parametrize("network", [None, "bridge"])
def test_a_dropped_call_from_a_machines_own_bridge_names_its_interface(tmp_path, network):
    box = {"kind": "docker", **({"network": network} if network else {})}
    tables = {"server": {"url": "https://host.docker.internal:8470", "listen": "0.0.0.0:8470"}}
    config = parse(tables | {"providers": {"box": box}, "pools": {"small": {}}}, tmp_path)
    said = _problems(config, "box", Outcome(callback_error=NO_ANSWER))
    assert ("`hostler+`" in "; ".join(said)) == (network is None)
