"""What only HTTP has: tokens, bodies, restarts, lost answers and callers that vanish."""

import asyncio
import re
import subprocess
import sys

import aiohttp
import jsonschema
import pytest

import hostler
from hostler.leasing.remote import RemoteLeaseService
from tests.e2e.harness import TOKEN
from tests.leasing.support import output, site
from tests.runtime import fakes
from tests.server.test_routes import serving
from tests.support import ROOT, free_port, until

LEASE = "/api/v1/pools/small/leases/a"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
SERVER = {
    "listen": "127.0.0.1:0",
    "url": "http://127.0.0.1:1",
    "token": TOKEN,
    "tokens": {
        "viewer": {"token": "the-viewers-token", "read_only": True},
        "team": {"token": "the-teams-token", "pools": ["other"]},
    },
}
POOLS = {"small": {"labels": ["linux"], "forges": ["main"]}, "other": {}}


@pytest.fixture
async def api(tmp_path):
    tables = {"server": SERVER, "pools": POOLS, "forges": {"main": fakes.forge()}}
    async with serving(tmp_path, **tables) as (runtime, http):
        yield runtime, http, str(http._base_url)


def test_importing_hostler_loads_no_library():
    check = "import sys, hostler; assert not {'aiohttp', 'pydantic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
    assert all(getattr(hostler, name) for name in hostler.__all__)


async def test_a_token_does_only_what_it_is_for(api):
    runtime, _, url = api
    for token in ("", None, "two\nlines"):
        with pytest.raises(hostler.Unauthorized):
            hostler.Client(url, token)
    for token, error in [
        ("wrong", hostler.Unauthorized),
        ("the-viewers-token", hostler.Forbidden),
        ("the-teams-token", hostler.Forbidden),
    ]:
        async with hostler.Client(url, token) as client:
            with pytest.raises(error):
                await client.pool("small").reserve("a")
    assert runtime.core.state.leases == {}
    async with hostler.Client(url, "the-teams-token") as team:
        await team.pool("other").reserve("a")
    async with hostler.Client(url, "the-viewers-token") as viewer:
        assert (await viewer.pool("other").capacity()).reserved == 1
        for call in (viewer.pool("other").run("a", "true"), viewer.pool("other").connect_info("a")):
            with pytest.raises(hostler.Forbidden):
                await call


async def test_a_wrong_address_is_named_at_once(api):
    with pytest.raises(hostler.Refused, match="http://"):
        hostler.Client("localhost:8470", TOKEN)
    for url, cause in [(f"http://127.0.0.1:{free_port()}", "no answer"), (f"{api[2]}/x", "not h")]:
        async with hostler.Client(url, TOKEN) as client:
            with pytest.raises(hostler.Unavailable, match=cause):
                await client.pool("small").capacity()


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("{", "the body"),
        ("[]", "the body"),
        ("[" * 5000, "the body"),
        ('{"ttl": "60"}', "ttl"),
        ('{"ttl": 0}', "ttl"),
        ('{"timeout": NaN}', "timeout"),
        ('{"timeuot": 1}', "timeuot"),
        (" " * 20_000, "limited to 16384 bytes"),
    ],
    ids=range(8),
)
async def test_a_bad_body_is_refused_with_its_cause(api, body, named):
    runtime, http, _ = api
    reply = await http.post(f"{LEASE}/acquire", data=body, headers=BEARER)
    refusal = await reply.json()
    assert (reply.status, refusal["error"]) == (400, "bad_request") and named in refusal["message"]
    assert runtime.core.state.leases == {}


async def test_the_openapi_document_describes_the_real_answers(api):
    _, http, _ = api
    document = await (await http.get("/api/v1/openapi.json", headers=BEARER)).json()
    lease = "/api/v1/pools/{pool}/leases/{key}"
    for method, path, status in [
        ("post", f"{lease}/reserve", 200),
        ("post", f"{lease}/reserve", 409),
        ("post", f"{lease}/acquire", 200),
        ("get", lease, 200),
        ("get", "/api/v1/pools/{pool}/capacity", 200),
        ("get", f"{lease}/run", 400),
        ("post", f"{lease}/connect", 404),
        ("post", f"{lease}/renew", 204),
        ("delete", lease, 204),
    ]:
        reply = await http.request(method, path.format(pool="small", key="a"), headers=BEARER)
        assert reply.status == status
        described = document["paths"][path][method]["responses"][str(status)]
        if status != 204:
            schema = described["content"]["application/json"]["schema"]
            jsonschema.validate(await reply.json(), schema | {"components": document["components"]})


async def test_an_answer_that_is_lost_does_not_fail_a_call_that_took_effect(api, monkeypatch):
    runtime, _, url = api
    send, seen = RemoteLeaseService._send, set()

    async def losing_each_first_answer(backend, method, address, body):
        answer = await send(backend, method, address, body)
        if (method, address) not in seen:
            seen.add((method, address))
            raise aiohttp.ServerDisconnectedError
        return answer

    monkeypatch.setattr(RemoteLeaseService, "_send", losing_each_first_answer)
    async with hostler.Client(url, TOKEN) as client:
        pool = client.pool("small")
        await pool.reserve("a")
        assert len(runtime.core.state.leases) == 1
        with pytest.raises(hostler.LeaseConflict):
            await pool.reserve("a")
        await pool.release("a")
        assert runtime.core.state.leases == {}


@pytest.mark.slow
async def test_the_manuals_example_runs(tmp_path):
    (example,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/reference/lease-api.md").read_text(), re.S
    )
    async with site(tmp_path) as place:
        place.prepare()
        printed = subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path)
    assert printed == b"Linux\n"


@pytest.mark.slow
async def test_a_lease_outlives_its_ttl_only_while_its_caller_does(api):
    runtime, _, url = api
    keys = runtime.core.state.pools["small"].keys
    async with hostler.Client(url, TOKEN, ttl=6) as staying:
        await staying.pool("small").reserve("stays")
        async with hostler.Client(url, TOKEN, ttl=7) as vanishing:
            await vanishing.pool("small").reserve("vanishes")
        await until(lambda: "vanishes" not in keys, "the lease to expire")
        assert list(keys) == ["stays"]


@pytest.mark.slow
@pytest.mark.parametrize("end", ["stop", "kill"])
async def test_callers_keep_their_slot_and_their_place_through_a_restart(tmp_path, end):
    async with (
        site(tmp_path, max_machines=1) as server,
        hostler.Client(server.url, TOKEN) as client,
    ):
        await server.start()
        pool, waiting = client.pool("small"), []
        slot = await pool.acquire("first")
        await pool.run("first", "echo kept >file")
        for key in ("second", "third"):
            waiting.append(asyncio.create_task(pool.acquire(key)))

            async def queued():
                return (await pool.capacity()).waiting == len(waiting)

            await until(queued)
        await getattr(server, end)()
        await server.start()
        assert await pool.get("first") == slot
        assert await output(pool, "first", "cat file") == "kept\n"
        await pool.release("first")
        assert (await waiting[0]).machine_id == slot.machine_id and not waiting[1].done()
        await pool.release("second")
        await waiting[1]
        assert server.logged(level="error") == []


@pytest.mark.slow
async def test_a_refused_get_does_not_keep_a_vanished_callers_reservation(api):
    runtime, _, url = api
    async with hostler.Client(url, TOKEN, ttl=1) as vanishing:
        await vanishing.pool("small").reserve("a")
    async with hostler.Client(url, TOKEN) as client:
        with pytest.raises(hostler.LeaseNotFound):
            await client.pool("small").get("a")
        await until(lambda: not runtime.core.state.leases, "the reservation to expire")


async def test_closing_a_client_ends_its_waits(api):
    runtime, _, url = api
    async with hostler.Client(url, TOKEN) as client:
        waiting = asyncio.create_task(client.pool("small").acquire("a"))
        await until(lambda: client._renewal._tasks)
    with pytest.raises(hostler.Refused, match="closed"):
        await asyncio.wait_for(waiting, 90)
    with pytest.raises(hostler.Refused, match="closed"):
        await client.pool("small").reserve("b")
    assert "b" not in runtime.core.state.pools["small"].keys


@pytest.mark.slow
async def test_a_release_that_gets_no_answer_does_not_hide_how_the_block_ended(tmp_path):
    async with site(tmp_path) as server:
        await server.start()
        async with hostler.Client(server.url, TOKEN, patience=0) as client:
            with pytest.raises(ZeroDivisionError):
                async with client.pool("small").lease():
                    await server.stop()
                    raise ZeroDivisionError
