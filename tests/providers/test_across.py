"""Several providers, from a config file through the real runtime and store, in virtual time."""

import asyncio
import itertools
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from unittest.mock import patch

import pytest

from hostler.config import load
from hostler.config.plugins import Kinds
from hostler.core.events import Acquire, GuestSeen, Release
from hostler.core.model.records import LeaseState
from hostler.errors import Misconfigured, NoCapacity, Throttled, Unavailable
from hostler.providers.port import ProviderTraits
from hostler.runtime.clock import Clock
from hostler.runtime.service import Runtime
from tests.e2e.harness import toml
from tests.runtime.fakes import FakeProvider

pytestmark = [pytest.mark.looptime, pytest.mark.slow]

BOOT, RESUME, HOUR = 40, 10, 3600  # a resume outlasts the ping, which these guests never answer
MIDNIGHT = 20_000 * 86400


class Cloud(FakeProvider):
    """Its machines' guests call home."""

    traits = ProviderTraits(can_suspend=True)
    post = everywhere = None

    def __init__(self, name, *arguments):
        super().__init__(name, *arguments)
        self.made = self.everywhere[name]  # which outlasts a reload

    async def create(self, request):
        ref = await super().create(request)
        self._wakes(request.id, BOOT)
        return ref

    async def suspend(self, machine):
        await self.do("suspend")

    async def resume(self, machine):
        await self.do("resume")
        self._wakes(machine.id, RESUME)

    def _wakes(self, machine_id, after):
        asyncio.get_running_loop().call_later(after, self.post, GuestSeen(machine_id))


async def at_once(runtime, work):
    """In a thread, the disk's real delays would count as virtual time."""
    return work()


class Site:
    def __init__(self, directory, stack):
        self.path, self.stack = directory / "hostler.toml", stack
        self.keys = map(str, itertools.count())

    def config(self):
        self.path.write_text("".join(f"{k} = {toml(v)}\n" for k, v in self.tables.items()))
        with patch.object(Kinds, "load", lambda *_: Cloud):
            return load(self.path)

    async def start(self, providers, pools=None, behave=None, **pool):
        self.tables = {
            "server": {"url": "https://ci.example.org"},
            "providers": {name: {"kind": "cloud", **keys} for name, keys in providers.items()},
            "pools": pools or {"small": {"providers": list(providers), **pool}},
        }
        loop = asyncio.get_running_loop()
        began = loop.time()
        clock = Clock(None, lambda: MIDNIGHT + loop.time() - began)
        self.stack.enter_context(patch("hostler.runtime.service.Clock", lambda *_: clock))
        self.stack.enter_context(patch.object(Cloud, "everywhere", defaultdict(dict)))
        self.stack.enter_context(patch.object(Runtime, "_in_store", at_once))
        self.runtime = await self.stack.enter_async_context(Runtime.open(self.config()))
        self.stack.enter_context(patch.object(Cloud, "post", self.runtime.post))
        for name, behaviour in (behave or {}).items():
            self[name].behave = behaviour
        await self.stack.enter_async_context(self.runtime.running())

    def __getitem__(self, name):
        return self.runtime.setup.providers[name]

    async def ask(self, count=1, pool="small", then=1):
        keys = list(itertools.islice(self.keys, count))
        for key in keys:
            await self.runtime.submit(Acquire(pool, key, ttl=48 * HOUR, timeout=48 * HOUR))
        await asyncio.sleep(then)
        return keys

    def machines(self, field="provider"):
        return Counter(getattr(m, field) for m in self.runtime.core.state.machines.values())

    def held(self):
        leases = self.runtime.core.state.leases.values()
        return [lease.machine for lease in leases if lease.state is LeaseState.HELD]


@pytest.fixture
async def site(tmp_path):
    async with AsyncExitStack() as stack:
        yield Site(tmp_path, stack)


async def test_spread_follows_the_weights_when_demand_comes_one_by_one(site):
    sources = [{"provider": "a", "weight": 3}, "b"]
    await site.start({"a": {}, "b": {}}, {"small": {"providers": sources, "strategy": "spread"}})
    for _ in range(8):
        await site.ask()
    assert site.machines() == {"a": 6, "b": 2}


async def test_ordered_takes_the_cheapest_then_the_first_listed(site):
    two = {"price": 2, "max_machines": 2}
    await site.start({"dear": two, "as_dear": two, "cheap": {"price": 1, "max_machines": 3}})
    await site.ask(6)
    assert site.machines() == {"cheap": 3, "dear": 2, "as_dear": 1}


@pytest.mark.parametrize("strategy", ["ordered", "spread"])
@pytest.mark.parametrize(
    "error", [NoCapacity("full"), Misconfigured("no image"), Throttled("slow"), Unavailable("down")]
)
async def test_refused_demand_moves_at_once_and_returns_when_the_provider_does(
    site, error, strategy
):
    await site.start({"a": {}, "b": {}}, behave={"a": {"create": error}}, strategy=strategy)
    await site.ask(5, then=BOOT + 0.5)
    assert (len(site.held()), site.machines()) == (5, {"b": 5})
    site["a"].behave = {}
    await site.ask(2)
    assert site.machines()["a"]


@pytest.mark.parametrize("error", [Misconfigured("bad credentials"), NoCapacity("full")])
async def test_a_provider_that_fails_for_an_hour_is_not_asked_in_a_hot_loop(site, error):
    behave = dict.fromkeys(("check", "list", "create"), error)
    await site.start({"a": {}}, behave={"a": behave}, max_machines=20)
    await site.ask(20, then=60)
    site["a"].calls.clear()
    await asyncio.sleep(HOUR)
    calls = Counter(site["a"].calls)
    assert 10 <= calls["create"] <= 16 and calls["list"] <= 62, calls
    site["a"].behave = {}
    await asyncio.sleep(300 + 2 * BOOT)
    assert len(site.held()) == 20


async def test_a_provider_that_hangs_slows_no_other_and_its_demand_moves_on(site):
    pools = {
        "small": {"providers": ["a", "b"], "strategy": "spread", "max_machines": 100},
        "other": {"providers": ["b"]},
    }
    hangs = dict.fromkeys(("check", "list", "get", "create", "delete"), 9 * HOUR)
    await site.start({"a": {}, "b": {}}, pools, behave={"a": hangs})
    await site.ask(40, then=0)
    await site.ask(pool="other", then=BOOT + 0.5)
    assert len(site.held()) == 20 + 1
    await asyncio.sleep(2 * (Cloud.traits.timeout + BOOT))
    assert len(site.held()) == 40 + 1
    await site.stack.aclose()  # its wait for the calls in flight passes in virtual time


async def test_a_providers_cap_holds_over_its_pools(site):
    await site.start({"a": {"max_machines": 20}}, {name: {"max_machines": 15} for name in "pq"})
    for pool in "pq":
        await site.ask(15, pool, then=2 * BOOT)
    assert len(site["a"].made) == 20


async def test_a_suspended_machine_is_resumed_on_demand_and_the_tier_refilled(site):
    await site.start({"a": {}}, warm={"min_suspended": 2})
    await asyncio.sleep(HOUR)
    assert site.machines("state") == {"suspended": 2}
    await site.ask(then=RESUME + 1)
    assert len(site.held()) == 1
    await asyncio.sleep(BOOT)
    assert site.machines("state") == {"ready": 1, "suspended": 2}
    assert site["a"].calls.count("create") == 3


@pytest.mark.parametrize("change", [{"image": "new"}, {"size": "large"}, {"max_age": "10m"}])
async def test_idle_and_suspended_machines_are_replaced_and_a_busy_one_is_left(site, change):
    await site.start({"a": {}}, max_uses=0, warm={"min_idle": 1, "min_suspended": 1})
    (key,) = await site.ask(then=700)
    before, (busy,) = set(site.machines("id")), site.held()
    site.tables["pools"]["small"] |= change
    await site.runtime.reload(site.config())
    await asyncio.sleep(3 * BOOT)
    after = set(site.machines("id"))
    assert (len(before), len(after), before & after, site.held()) == (3, 3, {busy}, [busy])
    await site.runtime.submit(Release("small", key))
    await asyncio.sleep(120)
    assert busy not in site.machines("id")


async def test_a_budget_stops_warm_capacity_first_and_ends_no_work(site):
    await site.start({"a": {"price": 100}}, daily_budget=10, warm={"min_idle": 1, "idle_time": 0})
    await asyncio.sleep(60)
    assert len(site["a"].made) == 1
    await asyncio.sleep(0.8 * 360)
    assert not site["a"].made
    await site.ask(then=360)
    assert len(site.held()) == 1
    await site.ask(then=360)
    assert len(site.held()) == len(site["a"].made) == 1
