"""The service's port, and its link to hostler."""

import asyncio
import itertools
from dataclasses import replace
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from hostler.caching import callers, link, service
from hostler.caching.protocol import Orders, Query, Report, Token
from hostler.caching.service import Service
from hostler.errors import Unavailable
from tests.caching.support import KEY, MB
from tests.server.ports import PrivateCa
from tests.support import free_port, listens, until

TOKEN = Token("near", KEY, "b" * 64)


async def test_with_a_certificate_entries_travel_only_over_https(rig, tmp_path):
    cert, key = (ca := PrivateCa(tmp_path)).issue("127.0.0.1").values()
    await rig.start(tls_cert=cert, tls_key=key)
    with pytest.raises(aiohttp.ClientError):
        await rig.job().look_up("k")
    await rig.http.close()
    rig.http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=ca.trust))
    rig.url, data = rig.url.replace("http:", "https:"), bytes(range(251)) * 4000
    assert await rig.job().save("k", data) == 204
    assert await rig.job().restore("k") == data
    with pytest.raises(OSError, match=f"cannot use {cert} and its key"):
        await rig.start(tls_key=cert)


async def test_new_settings_move_the_service_and_keep_its_entries(rig):
    await rig.job().save("k")
    await rig.stop()
    reports, moved = [], replace(rig.settings, port=free_port(), size=MB)

    async def sync(report):
        reports.append(report)
        await asyncio.sleep(0.005)
        return Orders(moved if any(each.serving for each in reports) else rig.settings)

    hostler = SimpleNamespace(sync=sync, token=TOKEN, grant=None)
    task = asyncio.create_task(Service(hostler, lambda _: None).run())
    await until(lambda: listens(moved.port) and reports[-1].serving, every=0.01)
    assert (reports[-1].entries, listens(rig.port)) == (1, False)
    task.cancel()
    await asyncio.wait([task])


async def test_a_hostler_that_hangs_does_not_hold_up_the_jobs_that_are_known(rig, monkeypatch):
    monkeypatch.setattr(callers, "CONFIRM_WITHIN", 0.01)
    grants = [rig.grants[rig.job().runner]]

    async def ask(_):
        return grants.pop() if grants else await asyncio.Future()

    known = callers.Callers(KEY, ask, rig.directory / "jobs")
    assert await known.grant("runner") == await known.grant("runner")


async def test_a_call_that_times_out_says_so(monkeypatch):
    async def hang(_):
        await asyncio.Future()

    monkeypatch.setattr(link, "TIMEOUT", 0.01)
    (app := web.Application()).router.add_post("/{path:.*}", hang)
    async with TestClient(TestServer(app)) as client:
        with pytest.raises(Unavailable, match="it timed out"):
            await link.Link(client.session, str(client.make_url("")), TOKEN).sync(Report())


async def test_answers_too_large_for_hostler_or_its_proxy_do_not_end_the_reports(rig, monkeypatch):
    monkeypatch.setattr(service, "delays", lambda *_: itertools.repeat(0))
    await rig.stop()
    taken = []

    async def sync(report):
        await asyncio.sleep(0.005)
        if report.answers:
            raise Unavailable("status 413")
        taken.append(report)
        return Orders(rig.settings, (Query(),))

    hostler = SimpleNamespace(sync=sync, token=TOKEN, grant=None)
    task = asyncio.create_task(Service(hostler, lambda _: None).run())
    await until(lambda: len(taken) > 1, every=0.01)
    task.cancel()
    await asyncio.wait([task])
    assert taken[-1].answers == ()
