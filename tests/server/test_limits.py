"""The limits of docs/operating/security.md, each made small enough to reach."""

import asyncio
from contextlib import suppress

import pytest
from aiohttp.test_utils import TestClient, TestServer

import hostler
from hostler.server import metrics, webhooks
from hostler.server.api import routing
from hostler.server.ha import follower
from hostler.server.http import listeners
from hostler.server.http.connections import Limits
from tests.server import ports
from tests.server.ports import connect, get
from tests.server.site import SIGNED, bearer, serving
from tests.support import until

pytestmark = pytest.mark.slow

HALF_A_HEAD = b"GET / HTTP/1.1\r\nHost"
HALF_A_BODY = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 900000\r\n\r\n"


async def closed(connection):
    with suppress(ConnectionError):
        await connection[0].read()
    connection[1].close()


def was_dropped(connection):
    reader = connection[0]
    return reader._eof or reader.exception() is not None


async def status(url, sent):
    reader, writer = await connect(url, sent)
    line = await reader.readline()
    writer.close()
    return int(line.split()[1])


@pytest.mark.parametrize("sent", [b"", HALF_A_HEAD, HALF_A_BODY, get("/")])
async def test_slow_and_idle_clients_make_room_and_a_held_poll_never_does(sent):
    release, limits = (
        asyncio.Event(),
        Limits(connections=5, eviction_grace=0.05, header_timeout=600),
    )
    async with ports.listening(limits, release) as site:
        guest = await connect(site.url, get("/held"))
        await until(lambda: len(site.tracker) and not site.tracker._pending, every=0.005)
        slow = [await connect(site.url, sent) for _ in range(12)]
        # The kernel holds silent ones back for a second, and then passes them on in any order.
        await until(lambda: sum(map(was_dropped, slow)) == 8, every=0.005)
        assert await status(site.url, get("/")) == 200
        assert len(site.tracker) <= 5
        release.set()
        assert b"200" in await guest[0].readline()
        for _, writer in (guest, *slow):
            writer.close()


async def test_with_every_connection_being_served_a_newcomer_is_refused_at_once():
    async with ports.listening(Limits(connections=2, eviction_grace=600), asyncio.Event()) as site:
        held = [await connect(site.url, get("/held")) for _ in range(2)]
        await until(lambda: site.tracker.full, every=0.005)
        assert await status(site.url, b"") == 503
        for _, writer in held:
            writer.close()


async def test_headers_that_are_late_or_too_large_are_refused(monkeypatch):
    monkeypatch.setattr(listeners, "HOUSEKEEPING_INTERVAL", 0.02)
    async with ports.listening(Limits(header_timeout=0.05)) as site:
        await closed(await connect(site.url, HALF_A_HEAD))
    async with ports.listening() as site:
        for headers in (f"A: {'a' * 9000}\r\n", "A: a\r\n" * 200):
            assert await status(site.url, f"GET / HTTP/1.1\r\n{headers}\r\n".encode()) == 400


async def test_unfinished_bodies_cannot_fill_the_memory():
    async with ports.listening(Limits(buffered=100_000, header_timeout=600)) as site:
        small = await connect(site.url, HALF_A_HEAD)
        await closed(await connect(site.url, HALF_A_BODY + bytes(200_000)))
        small[1].write(b": x\r\n\r\n")
        assert b"200" in await small[0].readline()
        small[1].close()


async def statuses(send, count=15):
    return {(await send()).status for _ in range(count)}


async def test_a_token_beyond_its_rate_is_refused_and_no_other_is(tmp_path, monkeypatch):
    monkeypatch.setattr(routing, "CALLS_PER_SECOND", 0.2)
    server = {"listen": "127.0.0.1:0", "url": "http://127.0.0.1:1", "tokens": {"a": {"token": "a"}}}
    async with serving(tmp_path, server=server) as (runtime, http):
        flood = {"Authorization": "Bearer a"}
        assert await statuses(lambda: http.get("/api/v1/status", headers=flood)) == {200, 429}
        assert (await http.get("/api/v1/status", headers=bearer(runtime))).status == 200


async def test_a_client_waits_out_its_rate(site, monkeypatch):
    runtime, http = site
    refusals = [hostler.errors.Throttled("too many")] * 2

    def spend(*_):
        if refusals:
            raise refusals.pop()

    monkeypatch.setattr(routing.RateLimiter, "spend", spend)
    token = bearer(runtime)["Authorization"].split()[1]
    async with hostler.Client(str(http._base_url), token, patience=60) as client:
        with pytest.raises(hostler.LeaseNotFound):  # a throttled try cannot have released it
            await client.pool("small").release("absent")
    assert not refusals


async def test_only_signed_webhooks_use_up_a_forges_rate(site, monkeypatch):
    monkeypatch.setattr(webhooks, "DELIVERIES_PER_SECOND", 0.5)
    http = site[1]
    assert await statuses(lambda: http.post("/hooks/main", data=b"one 7")) == {401}
    assert await statuses(lambda: http.post("/hooks/main", data=b"x 7", headers=SIGNED)) == {
        202,
        429,
    }


async def test_scrapes_get_only_a_share_of_the_core(site, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_CPU_SHARE", 1e-6)
    assert await statuses(lambda: site[1].get("/metrics"), 3) == {200, 429}


async def test_a_followers_scrapes_are_limited_too(monkeypatch):
    monkeypatch.setattr(metrics, "MAX_CPU_SHARE", 1e-6)
    async with TestClient(TestServer(follower.Relay(None, "", "", None).app(None, None))) as http:
        assert await statuses(lambda: http.get("/metrics"), 3) == {200, 429}


async def test_a_deeply_nested_body_is_refused(site):
    runtime, http = site
    body = f'{{"ttl": {"[" * 5000}{"]" * 5000}}}'
    reply = await http.post(
        "/api/v1/pools/small/leases/a/reserve", data=body, headers=bearer(runtime)
    )
    assert (reply.status, "recursion limit" in await reply.text()) == (400, True)
