"""`hostler check --live` with real machines."""

import asyncio
import hashlib
import json
import signal
import subprocess

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from hostler.config.loading import parse
from hostler.onboarding.trial.machine_check import check_machines
from hostler.testing.fakes.act_runner import runner_program
from hostler.testing.fakes.gitea import FakeGitea
from tests.e2e.harness import HOSTLER, Hostler
from tests.e2e.stage import Stage
from tests.support import free_port, until

pytestmark = pytest.mark.slow


def table(forge, **keys):
    return {"kind": "gitea", "url": forge.url, "scope": "org:acme", "token": forge.token, **keys}


async def mirror(request):
    """Its runner needs only BusyBox, and says what a real one does that has no registration."""
    runner = b"#!/bin/sh\necho level=error unregistered runner >&2\n"
    digest = hashlib.sha256(runner).hexdigest().encode()
    return web.Response(body=digest if request.path.endswith(".sha256") else runner)


async def test_each_broken_way_is_named_with_its_remedy(tmp_path, docker_engine):
    nowhere, engine = f"http://127.0.0.1:{free_port()}", docker_engine
    async with FakeGitea() as forge, RawTestServer(mirror) as releases:
        providers = {
            "good": engine.provider_config(),
            "busybox": engine.provider_config() | {"volumes": []},  # wget, and no curl
            "no_curl": engine.provider_config() | {"volumes": []},
            "astray": engine.provider_config(url=forge.url) | {"volumes": []},
            "blind": {"kind": "local", "url": False},
            "lost": {"kind": "local", "url": nowhere},
            "priced": {"kind": "local", "price": 1},
            "bare": engine.provider_config(image="localhost/missing:1"),
        }
        pools = {name: {"labels": name, "forges": "main", "providers": name} for name in providers}
        pools["blind"]["forges"] = "far"
        main = table(forge, runner_mirror=str(releases.make_url("")))
        forges = {"main": main, "far": main | {"runner_url": nowhere}}
        async with Hostler(tmp_path, forges=forges, providers=providers, pools=pools) as hostler:
            providers["busybox"]["url"] = hostler.url  # plain HTTP
            hostler.write()
            result = await hostler.command("check", "--live", "--json")
    report = json.loads(result.stdout)
    live = {place.rpartition(".")[2]: p for place, p in report["live"].items() if "pools" in place}
    assert result.returncode == 1
    assert live.keys() == providers.keys() - {"bare"}
    assert live["good"] is live["busybox"] is live["priced"] is None
    assert any(
        "busybox: its machines lack" in each and "git" in each for each in report["warnings"]
    )
    assert "no curl, which https needs; wget needs `server.plain_http`" in live["no_curl"]
    assert "something else answers there; set providers.astray.url" in live["astray"]
    assert f"cannot call {nowhere}: no connection can be made" in live["lost"]
    assert f"reach {nowhere}: no connection can be made; set forges.far.runner_url" in live["blind"]
    assert "localhost/missing:1 is not on" in report["live"]["providers.bare"]
    assert engine.containers() == []


async def test_a_clouds_machine_is_not_tried_unasked(tmp_path):
    cloud = {"kind": "hetzner", "token": "a-token", "image": "debian-12", "server_types": "cx22"}
    tables = {"server": {"url": "https://ci.example.org"}, "providers": {"cloud": cloud}}
    config = parse(tables | {"pools": {"paid": {}}}, tmp_path)
    (finding,) = await check_machines(config, None, set(), False, print)
    assert "no machine was tried, since it may cost money" in str(finding)


async def test_beside_a_running_hostler_the_machine_calls_that_one_and_troubles_nobody(tmp_path):
    async with (
        FakeGitea() as forge,
        Stage(tmp_path).hostler(
            {"main": table(forge, runner=runner_program(tmp_path))}, provider={"price": 1}
        ) as hostler,
    ):
        await hostler.start()
        result = await hostler.command("check", "--boot")
        assert result.returncode == 0
        assert result.stdout.endswith("pools.small.provider.box: ok\n")
        assert hostler.warnings() == []


async def test_an_interrupted_check_deletes_its_machines(tmp_path):
    box = {"kind": "local", "directory": tmp_path / "machines", "boot_delay": "1h"}
    hostler = Hostler(tmp_path, providers={"box": box}, pools={"a": {}, "b": {}})
    hostler.write()
    check = subprocess.Popen([*HOSTLER, "check", "--live", "-c", hostler.path])
    try:
        await until(lambda: len(list(tmp_path.glob("machines/*/box/*/alive"))) == 2, "two machines")
    finally:
        check.send_signal(signal.SIGTERM)
    assert await asyncio.to_thread(check.wait) == 128 + signal.SIGTERM
    assert list(tmp_path.glob("machines/*/box/*")) == []
