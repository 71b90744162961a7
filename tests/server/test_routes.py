import asyncio
import gzip
import io
import logging
import signal

import pytest
import yarl
from aiohttp.test_utils import make_mocked_request

from hostler.core.events import Acquire, Release
from hostler.errors import ConfigError, PoolNotFound, StateError
from hostler.runtime import service
from hostler.runtime.service import Runtime
from hostler.server.auth.clients import is_from_this_host
from hostler.server.webhooks import MAX_BODY
from tests.runtime import fakes
from tests.server.site import SIGNED, bearer, serving
from tests.support import free_port, until


async def test_metrics_need_a_token_for_every_pool_unless_the_caller_is_on_this_host(tmp_path):
    tokens = {"all": {"token": "all", "read_only": True}, "one": {"token": "one", "pools": "small"}}
    server = {"listen": "127.0.0.1:0", "url": "http://127.0.0.1:1", "tokens": tokens}
    async with serving(tmp_path, server=server) as (_, http):
        assert (await http.get("/metrics")).status == 200
        for token, status in {"": 401, "wrong": 401, "one": 403, "all": 200}.items():
            headers = {"X-Forwarded-For": "192.0.2.1", "Authorization": f"Bearer {token}"}
            assert (await http.get("/metrics", headers=headers)).status == status


async def test_metrics_need_a_token_where_machines_call_over_loopback(tmp_path, monkeypatch):
    monkeypatch.setattr(fakes.FakeProvider, "host_address", "10.0.2.2")
    async with serving(tmp_path) as (runtime, http):
        assert (await http.get("/metrics")).status == 401
        assert (await http.get("/metrics", headers=bearer(runtime))).status == 200
    server = {"listen": "127.0.0.1:0", "guest_listen": f"127.0.0.1:{free_port()}"}
    async with serving(tmp_path, server=server) as (_, http):
        assert (await http.get("/metrics")).status == 200


@pytest.mark.parametrize(
    ("peer", "ours"), [("127.0.0.1", True), ("::1", True), ("10.0.0.2", False)]
)
def test_only_loopback_is_this_host(peer, ours):
    assert is_from_this_host(make_mocked_request("GET", "/").clone(remote=peer)) is ours


async def test_a_webhook_is_on_the_disk_when_it_is_answered_and_then_gets_a_machine(site):
    runtime, http = site
    reply = await http.post("/hooks/main", data=b"one 7", headers=SIGNED)
    assert reply.status == 202
    assert runtime.store.history.record("job", "main/7").state == "queued"
    (request,) = (await until(lambda: runtime.setup.providers["box"].made)).values()
    assert runtime.hub.boot_token(request.id) in request.boot_script

    status = await (await http.get("/api/v1/status", headers=bearer(runtime))).json()
    assert [machine["id"] for machine in status["machines"]] == [request.id]
    metrics = await (await http.get("/metrics")).text()
    assert 'hostler_machines_created_total{pool="small",provider="box"} 1.0' in metrics
    assert 'hostler_webhooks_total{forge="main",outcome="accepted"} 1.0' in metrics
    assert request.id not in metrics


async def test_bad_webhooks_are_refused_change_nothing_and_cannot_fill_the_log(site, caplog):
    runtime, http = site

    async def unmeasured():
        yield b"x" * (MAX_BODY + 1)

    packed = {"Content-Encoding": "gzip", **SIGNED}
    for _ in range(2):
        for status, path, body, headers in [
            (401, "main", b"one 7", {"X-Signature": "wrong"}),
            (401, "main", b"one 7", {}),
            (400, "main", b"nonsense", SIGNED),
            (404, "mian", b"one 7", SIGNED),
            (413, "main", b"x" * (MAX_BODY + 1), SIGNED),
            (413, "main", unmeasured(), SIGNED),
            (400, "main", gzip.compress(b"x" * 2 * MAX_BODY, mtime=0), packed),
            (202, "main", b"elsewhere 7", SIGNED),
        ]:
            data = io.BytesIO(body) if isinstance(body, bytes) else body
            async with http.post(f"/hooks/{path}", data=data, headers=headers) as reply:
                assert reply.status == status
    assert not runtime.core.state.jobs
    assert len([record for record in caplog.records if record.name == "hostler"]) == 3


async def test_a_webhook_reaches_the_scopes_that_share_its_sender_and_no_others(tmp_path):
    forges = {
        "main": fakes.forge(),
        "sibling": fakes.forge(scope="two"),
        "stranger": fakes.forge(scope="two", url="http://127.0.0.1:2"),
    }
    async with serving(tmp_path, forges=forges) as (runtime, http):
        await http.post("/hooks/main", data=b"two 7", headers=SIGNED)
        assert list(runtime.core.state.jobs) == ["sibling/7"]


async def test_the_api_takes_its_token_and_nothing_else(site):
    runtime, http = site
    right = bearer(runtime)["Authorization"]
    for wrong in (
        "",
        "Bearer",
        "Bearer é",
        right[:-1],
        right + "0",
        right.replace("Bearer", "Basic"),
    ):
        for path in ("/api/v1/status", "/api/v1/unknown", "/api/%761/status"):
            reply = await http.get(yarl.URL(path, encoded=True), headers={"Authorization": wrong})
            assert (reply.status, (await reply.json())["error"]) == (401, "unauthorized")
    reply = await http.get("/api/v1/status", headers={"Authorization": right.lower()})
    assert reply.status == 200


async def test_a_state_that_cannot_be_written_shows_in_health_and_starts_nothing(site, monkeypatch):
    runtime, http = site

    def disk_full(batch):
        raise StateError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(runtime.store, "commit", disk_full)
        runtime.post(Acquire("small", "key", ttl=60))
        await until(lambda: runtime.stalled, every=0.001)
        assert (await http.get("/healthz")).status == 503
        assert (await http.post("/hooks/main", data=b"one 7", headers=SIGNED)).status == 503
        assert "hostler_state_writable 0.0" in await (await http.get("/metrics")).text()
        assert not runtime.setup.providers["box"].made
    await until(lambda: runtime.setup.providers["box"].made)
    assert (await http.get("/healthz")).status == 200


async def test_a_subscriber_sees_a_step_before_its_submit_returns(site):
    runtime, _ = site
    steps = []
    with runtime.subscribe(steps.append):
        await runtime.submit(Acquire("small", "key", ttl=60))
    assert "key" in [getattr(record, "key", "") for record in steps[-1].records]
    seen = len(steps)
    await runtime.submit(Release("small", "key"))
    assert len(steps) == seen
    with pytest.raises(PoolNotFound):
        await runtime.submit(Acquire("smal", "key", ttl=60))


async def test_stopping_waits_for_a_create_in_flight_and_records_its_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "GRACE", 60)
    async with serving(tmp_path) as (runtime, _):
        runtime.setup.providers["box"].behave["create"] = 0.1
        await runtime.submit(Acquire("small", "key", ttl=60))
    async with Runtime.open(fakes.config(tmp_path)) as reopened:
        (machine,) = reopened.core.state.machines.values()
        assert machine.ref == f"ref-{machine.id}"


async def test_an_embedded_runtime_leaves_no_task_handler_or_logging_behind(tmp_path, monkeypatch):
    def surroundings():
        signals = [signal.getsignal(n) for n in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)]
        logs = [(log.level, log.handlers[:]) for log in map(logging.getLogger, ("", "hostler"))]
        return signals, logs

    monkeypatch.setattr(service, "GRACE", 0.05)
    before, tasks = surroundings(), asyncio.all_tasks()
    async with serving(tmp_path) as (runtime, _):
        box = runtime.setup.providers["box"]
        box.behave["create"] = 3600
        await runtime.submit(Acquire("small", "key", ttl=60))
        assert surroundings() == before
    assert (asyncio.all_tasks(), box.calls[-1]) == (tasks, "close")
    with pytest.raises(StateError):
        await runtime.submit(Release("small", "key"))


async def test_a_refused_reload_leaves_the_old_adapters_in_place(site, tmp_path):
    runtime, _ = site
    await runtime.submit(Acquire("small", "key", ttl=60))
    setup = runtime.setup
    tables = {"providers": {"new": {"kind": "fake"}}, "pools": {"small": {"providers": ["new"]}}}
    with pytest.raises(ConfigError, match="box"):
        await runtime.reload(fakes.config(tmp_path, **tables))
    assert runtime.setup is setup
    assert "close" not in setup.providers["box"].calls
