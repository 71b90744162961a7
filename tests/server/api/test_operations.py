import aiohttp
import pytest

from hostler.server.app import serve
from tests.runtime import fakes
from tests.support import until

TOKENS = {
    "viewer": {"token": "the-viewers-token", "read_only": True},
    "team": {"token": "the-teams-token", "pools": ["small"]},
    "operator": {"token": "the-operators-token"},
}
POOLS = {name: {"providers": ["box"], "warm": {"min_idle": 1}} for name in ("small", "big")}


@pytest.fixture
async def site(tmp_path):
    server = {"listen": "127.0.0.1:0", "url": "http://127.0.0.1:1", "tokens": TOKENS}
    async with (
        serve(fakes.config(tmp_path, server=server, pools=POOLS)) as running,
        aiohttp.ClientSession(running.url) as http,
    ):

        async def post(path, holder="team"):
            headers = {"Authorization": f"Bearer {TOKENS[holder]['token']}"} if holder else {}
            return (await http.post(f"/api/v1/{path}", headers=headers)).status

        await until(lambda: len(running.runtime.core.state.machines) == 2, every=0.001)
        yield running.runtime, post


async def test_a_token_acts_only_where_it_may_and_is_named_in_the_history(site):
    runtime, post = site
    state = runtime.core.state
    (theirs,) = state.pools["big"].machines
    assert await post("pools/small/pause", None) == 401
    assert await post("pools/small/pause", "viewer") == 403
    assert await post("pools/big/pause") == 403
    assert await post(f"pools/big/machines/{theirs}/remove") == 403
    assert await post(f"pools/small/machines/{theirs}/remove") == 404
    assert await post("trials") == 403
    assert await post("pools/small/drain?force=yes") == 400
    assert [pool.mode for pool in state.pools.values() if pool.configured] == ["active"] * 2

    assert await post("pools/small/pause") == 200
    said = [d.message for d in runtime.store.history.decisions() if d.kind.startswith("operator")]
    assert said == ["token team asked to pause pool small, from 127.0.0.1"]


async def test_a_token_for_one_pools_leases_cannot_end_the_jobs_of_others(site):
    runtime, post = site
    pool = runtime.core.state.pools["small"]
    (machine,) = pool.machines
    for path in ("drain", f"machines/{machine}/drain", f"machines/{machine}/remove"):
        assert await post(f"pools/small/{path}?force=true") == 403
    assert (pool.mode, list(pool.machines)) == ("active", [machine])
    assert await post("pools/small/drain?force=true", "operator") == 200


async def test_a_machine_with_a_runner_that_a_restored_state_lacks_goes_only_by_force(site):
    runtime, post = site
    (machine,) = runtime.core.state.pools["small"].machines.values()
    machine.unknown_runners = ("unknown",)
    assert await post(f"pools/small/machines/{machine.id}/drain") == 200
    path = f"pools/small/machines/{machine.id}/remove"
    assert await post(path) == 409
    assert await post(f"{path}?force=true", "operator") == 200
    await until(lambda: not machine.live)
