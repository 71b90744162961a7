"""The real server on a real PostgreSQL that goes away, or stands still."""

import asyncio

import psycopg
import pytest

from hostler.runtime import control_loop
from hostler.store import election
from tests.server.site import SIGNED, bearer, serving
from tests.services.postgres import running_postgres
from tests.support import until

pytestmark = pytest.mark.slow

LEASE = "/api/v1/pools/small/leases/k"


def on(url):
    return {
        "listen": "127.0.0.1:0",
        "url": "http://127.0.0.1:1",
        "state": url,
        "state_key": "ab" * 32,
    }


async def test_a_lease_outlasts_an_outage_that_is_longer_than_its_time_to_live(tmp_path):
    with running_postgres() as postgres:
        async with serving(tmp_path, server=on(postgres.url())) as (runtime, http):
            admin, ttl = bearer(runtime), 10
            await http.post(f"{LEASE}/reserve", json={"ttl": ttl}, headers=admin)
            await asyncio.to_thread(postgres.stop)
            await until(lambda: runtime.leadership.doubt)
            assert (await http.post(f"{LEASE}/renew", headers=admin)).status == 503
            await asyncio.sleep(ttl - 1)
            await asyncio.to_thread(postgres.start)
            await until(lambda: not runtime.stalled)
            assert (await http.post(f"{LEASE}/renew", headers=admin)).ok


async def test_a_commit_that_hangs_is_told_of(tmp_path, postgres, monkeypatch):
    monkeypatch.setattr(election, "LOCK_TTL", 60.0)  # a leader in doubt would refuse the webhook
    url = postgres.new_database()
    async with serving(tmp_path, server=on(url)) as (runtime, http):
        with psycopg.connect(url) as other:
            other.execute("LOCK machines IN SHARE MODE")
            await until(lambda: runtime._control_loop.idle)
            monkeypatch.setattr(control_loop, "SLOW_COMMIT", 0.2)
            hook = asyncio.ensure_future(http.post("/hooks/main", data="one 1", headers=SIGNED))
            await until(lambda: "a commit has not ended" in runtime.stalled)
            assert (await http.get("/healthz")).status == 503
        await hook
        await until(lambda: runtime.setup.providers["box"].made and not runtime.stalled)
