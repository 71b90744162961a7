import json
from unittest.mock import AsyncMock

import aiohttp
import pytest
from click.testing import CliRunner

from hostler.caching.protocol import Answer
from hostler.cli import main
from hostler.cli.commands import cache
from hostler.server.app import serve
from tests.runtime import fakes
from tests.server.api.test_operations import TOKENS


@pytest.fixture
async def call(tmp_path):
    server = {"listen": "127.0.0.1:0", "url": "http://127.0.0.1:1", "tokens": TOKENS}
    caches = {"far": {"external": True, "url": "https://cache.invalid"}}
    async with (
        serve(fakes.config(tmp_path, server=server, caches=caches)) as running,
        aiohttp.ClientSession(running.url) as http,
    ):
        running.runtime.caches.ask = AsyncMock(return_value=Answer())

        async def call(method, path, holder="operator"):
            headers = {"Authorization": f"Bearer {TOKENS[holder]['token']}"}
            return (await http.request(method, f"/api/v1/caches/{path}", headers=headers)).status

        yield call


async def test_only_an_operator_removes_entries_or_learns_the_services_token(call):
    for holder, status in (("viewer", 403), ("team", 403), ("operator", 200)):
        assert await call("GET", "far/token", holder) == status
        assert await call("DELETE", "far/entries", holder) == status


async def test_a_filter_that_is_misspelt_or_empty_does_not_empty_the_cache(call):
    queries = ("repos=a/b", "repo=", "repo=a/b")
    assert [await call("DELETE", f"far/entries?{each}") for each in queries] == [400, 400, 200]


def test_json_may_be_asked_for_before_the_subcommand(monkeypatch):
    found = {"count": 0, "size": 0, "entries": []}
    monkeypatch.setattr(cache, "running_config", lambda _: None)
    monkeypatch.setattr(cache, "_entries", lambda *_: found)
    assert json.loads(CliRunner().invoke(main, ["cache", "--json", "list"]).stdout) == found
