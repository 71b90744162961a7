"""Who may see what, through the real server."""

import asyncio
import hmac
import json
import time

import pytest
from click.testing import CliRunner

from hostler.cli import main
from hostler.server.auth import sessions
from hostler.server.auth.access import key_holders_token
from hostler.server.dashboard import sign_in_link
from tests.e2e.harness import TOKEN
from tests.explain.scene import READER

DATA = (
    "dashboard/present",
    "dashboard/past?range=1h",
    "dashboard/list?of=running",
    "dashboard/report",
    "why?subject=1",
)


async def call(scene, method, path, secret):
    async with scene.http.request(method, path, headers={"Authorization": f"Bearer {secret}"}) as r:
        return r.status, await r.json()


async def sign_in(scene, secret):
    status, body = await call(scene, "POST", "/dashboard/sign-in", secret)
    return body["pass"] if status == 200 else status


async def statuses(scene, secret, paths=DATA, method="GET"):
    return {(await call(scene, method, f"/api/v1/{path}", secret))[0] for path in paths}


def code_of(link):
    return link.partition("#ticket=")[2].strip()


async def test_data_needs_a_token_that_sees_every_pool_and_a_read_only_one_will_do(scene):
    scene.tables["server"]["tokens"]["team"] = {"token": "a-teams-token", "pools": ["small"]}
    async with scene.running():
        for secret, status in (("", 401), ("wrong", 401), ("a-teams-token", 403), (READER, 200)):
            assert await statuses(scene, secret) == {status}
        assert [await sign_in(scene, s) for s in ("", "é", "a-teams-token")] == [401, 401, 403]
        assert await statuses(scene, READER, ["dashboard/link"], "POST") == {403}
        bad = ("past?range=1y", "list?of=secrets", "list?of=running&page=-1", "report?by=x")
        assert await statuses(scene, READER, [f"dashboard/{path}" for path in bad]) == {400}


async def test_a_session_made_from_the_admin_token_reaches_only_the_dashboards_routes(scene):
    async with scene.running():
        given = await sign_in(scene, TOKEN)
        assert TOKEN not in given and await statuses(scene, given) == {200}
        assert await statuses(scene, given, ["status", "pools/small/leases/key", "logs"]) == {401}
        assert await statuses(scene, given, ["dashboard/link"], "POST") == {401}
        assert await statuses(scene, given, ["pools/small/drain?force=true"], "POST") == {403}
        assert await sign_in(scene, given) == 401, "it cannot renew itself"
        _, until, proof = given.split(".")
        assert await statuses(scene, f"operator.{int(until) + 1}.{proof}") == {401}


async def test_only_a_session_from_a_token_that_may_operates_and_the_log_names_it(scene):
    tokens = scene.tables["server"]["tokens"]
    tokens["ops"] = {"token": "the-token-of-ops"}

    async def pauses(session):
        return await statuses(scene, session, ["pools/small/pause"], "POST")

    async def from_link(query):
        _, link = await call(scene, "POST", f"/api/v1/dashboard/link{query}", "the-token-of-ops")
        return await sign_in(scene, code_of(link["fragment"]))

    async with scene.running():
        until = int(time.time()) + 60
        proof = hmac.digest(scene.runtime.store.secret, f"pass {until} {TOKEN}".encode(), "sha256")
        of_an_older_release = f"pass.{until}.{proof.hex()}"
        for reader in (await sign_in(scene, READER), await from_link(""), of_an_older_release):
            assert (await statuses(scene, reader), await pauses(reader)) == ({200}, {403})
            assert await pauses(reader.replace("pass", "operator")) == {401}
        assert not scene.runtime.core.queries.pool("small").paused
        operators = await sign_in(scene, "the-token-of-ops"), await from_link("?operate=true")
        assert [await pauses(session) for session in operators] == [{200}, {200}]
        noted = scene.runtime.store.history.decisions(pool="small")
        assert [d.message for d in noted if d.kind == "operator.pause"] == [
            "token ops asked to pause pool small, from 127.0.0.1, on the dashboard"
        ] * 2
        tokens["ops"]["read_only"] = True
        await scene.reload()
        assert [await pauses(session) for session in operators] == [{403}, {403}]


async def test_the_key_holders_token_soon_ends_and_its_session_does_not(scene):
    async with scene.running():
        fresh, old = (key_holders_token(scene.runtime.store.secret, age) for age in (0, 2))
        assert await statuses(scene, await sign_in(scene, fresh)) == {200}
        assert await statuses(scene, old) == {401}


async def test_a_refused_config_is_among_the_pages_problems(scene):
    async with scene.running():
        scene.runtime.problems.report("config", "a reload was refused")
        (problem,) = (await scene.get("dashboard/present"))["problems"]
    assert problem["summary"] == "A reload was refused."


async def test_the_most_machines_are_those_that_the_providers_cap_allows(scene):
    scene.provider["max_machines"], scene.pool["max_machines"] = 8, 10
    scene.tables["pools"]["big"] = scene.pool | {"labels": ["big"], "max_machines": 5}
    async with scene.running():
        shown = await scene.get("dashboard/present")
    assert [part["max_machines"] for part in (shown["total"], *shown["pools"])] == [8, 8, 5]


async def test_a_session_outlives_a_restart_but_not_its_token_or_its_week(scene, monkeypatch):
    async with scene.running():
        readers, admins = await sign_in(scene, READER), await sign_in(scene, TOKEN)
    async with scene.running():
        assert await statuses(scene, readers) == {200}
        scene.tables["server"]["tokens"].clear()
        await scene.reload()
        assert (await statuses(scene, readers), await statuses(scene, admins)) == ({401}, {200})
        later = time.time() + sessions.SESSION_TTL + 1
        monkeypatch.setattr(sessions.time, "time", lambda: later)
        assert await statuses(scene, admins) == {401}


async def test_a_link_works_once_and_briefly_and_is_never_logged(scene, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    async with scene.running():
        arguments = ["-c", scene.config_file(), "dashboard", "--json"]
        link = json.loads((await asyncio.to_thread(CliRunner().invoke, main, arguments)).output)
        code = code_of(link["url"])
        assert link["url"] == f"{scene.url}/#ticket={code}"
        assert await statuses(scene, code) == {401}
        given = await sign_in(scene, code)
        assert (await statuses(scene, given), await sign_in(scene, code)) == ({200}, 401)
    assert not [secret for secret in (code, given, TOKEN) if secret in caplog.text]


async def test_a_link_expires(scene, monkeypatch):
    monkeypatch.setattr(sessions, "LOGIN_CODE_TTL", 0)
    async with scene.running():
        assert await sign_in(scene, code_of(sign_in_link(scene.server.app, scene.url))) == 401


@pytest.mark.parametrize("name", ["..%2F__init__.py", "%2Fetc%2Fpasswd", "missing.js"])
async def test_only_the_pages_own_files_are_served(scene, name):
    async with scene.running():
        async with scene.http.get(f"/dashboard/{name}") as reply:
            assert reply.status == 404
        async with scene.http.get("/") as reply:
            assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
        async with scene.http.get("/", headers={"If-None-Match": reply.headers["ETag"]}) as again:
            assert again.status == 304


async def test_charts_that_cannot_be_read_do_not_keep_hostler_from_starting(scene, caplog):
    async with scene.running():
        scene.runtime.store.history.keep_notes({"chart/odd": {"range": "1h"}}, time.time())
    async with scene.running():
        assert await statuses(scene, READER) == {200}
    assert "charts start afresh" in caplog.text
