"""Shapes in the running service: catalogues, prices, restarts, and what `why` says."""

from math import inf

import pytest

from hostler.core.events import JobsHinted
from hostler.core.reports import JobReport, JobState
from hostler.core.sizes import Catalog, Size
from hostler.errors import Unavailable
from hostler.explain.view import View
from hostler.explain.why import why
from hostler.forges.port import ForgeTraits
from hostler.providers.port import ProviderTraits
from hostler.runtime import catalogs
from hostler.runtime.service import Runtime
from hostler.server.api.status import status
from hostler.server.dashboard.present import snapshot
from tests.runtime import fakes
from tests.support import until

SMALL, LARGE = Size("s", 2, 4, inf, price=0.1), Size("l", 8, 32, inf, price=0.5)
CATALOG = Catalog(SMALL, (LARGE, SMALL))


@pytest.fixture(autouse=True)
def adapters_with_shapes(monkeypatch):
    async def catalog(self, pool):
        return await self.do("catalog", CATALOG)

    monkeypatch.setattr(fakes.FakeForge, "traits", ForgeTraits(takes_shapes=True))
    monkeypatch.setattr(fakes.FakeProvider, "traits", ProviderTraits(shape_keys=("cpu", "ram")))
    monkeypatch.setattr(fakes.FakeProvider, "catalog", catalog)
    monkeypatch.setattr(catalogs, "FIRST_RETRY", 0.01)


def config(directory, box=None, **shapes):
    small = {"labels": ["linux"], "forges": ["main"], "shapes": {"cpu": [2, 4, 8]} | shapes}
    providers = {"box": {"kind": "fake", **(box or {})}}
    return fakes.config(directory, pools={"small": small}, providers=providers)


async def ask(runtime, *labels):
    jobs = (JobReport(str(n), JobState.QUEUED, frozenset([each])) for n, each in enumerate(labels))
    await runtime.submit(JobsHinted("main", tuple(jobs)))


async def made(runtime, count=1):
    box = runtime.setup.providers["box"]
    await until(lambda: len(box.made) >= count, "machines")
    return list(box.made.values())


async def test_a_shape_gets_a_type_at_its_price_and_keeps_it_over_a_restart(tmp_path):
    async with Runtime.open(config(tmp_path)) as runtime, runtime.running():
        await ask(runtime, "linux/cpu=4")
        (request,) = await made(runtime)
        assert request.sizes[0].name == "l"
        assert snapshot(View(runtime))["priced"]
    async with Runtime.open(config(tmp_path)) as runtime:
        machine = runtime.core.queries.machines[request.id]
        assert (machine.pool, machine.shape, machine.price) == ("small", "linux/cpu=4", 0.5)
        assert [pool["name"] for pool in status(runtime)["pools"]] == ["small"]


async def test_a_shape_waits_for_a_catalogue_that_cannot_be_read_and_why_says_so(tmp_path):
    async with Runtime.open(config(tmp_path)) as runtime:
        box = runtime.setup.providers["box"]
        box.behave["catalog"] = Unavailable("the price list is down")
        async with runtime.running():
            await until(lambda: box.calls.count("catalog") > 1)
            await ask(runtime, "linux/cpu=2")
            assert "the price list is down" in (await why(View(runtime), "main/0")).summary
            assert box.made == {}
            box.behave.clear()
            assert (await made(runtime))[0].sizes[0].name == "s"


async def test_a_reload_that_allows_a_shape_serves_its_waiting_job(tmp_path):
    async with Runtime.open(config(tmp_path)) as runtime, runtime.running():
        await ask(runtime, "linux/ram=16")
        answer = await why(View(runtime), "main/0")
        assert answer.cause == "shape_refused"
        assert "`linux/ram=16`" in answer.summary and "It allows cpu 2, 4 or 8" in answer.summary
        await runtime.reload(config(tmp_path, ram={"max": 16}))
        assert (await made(runtime))[0].sizes[0].name == "l"


@pytest.mark.parametrize(
    ("box", "shapes", "cause", "key"),
    [
        ({"max_cpus": 8}, {}, "provider_cap", "providers.box.max_cpus"),
        ({"max_memory": "32g"}, {}, "provider_cap", "providers.box.max_memory"),
        ({}, {"max_in_use": 1}, "pool_cap", "pools.small.shapes.max_in_use"),
    ],
)
async def test_why_names_the_cap_that_a_shape_waits_at(tmp_path, box, shapes, cause, key):
    async with Runtime.open(config(tmp_path, box, **shapes)) as runtime, runtime.running():
        await ask(runtime, "linux/cpu=8", "linux/cpu=2")
        assert len(await made(runtime)) == 1
        answer = await why(View(runtime), "main/1")
        assert answer.cause == cause and key in answer.advice, answer


@pytest.mark.parametrize(("box", "reads"), [({}, False), ({"cpu_price": 1}, True)])
async def test_a_pool_with_no_shapes_reads_a_catalogue_only_for_a_price(tmp_path, box, reads):
    plain = fakes.config(tmp_path, providers={"box": {"kind": "fake", **box}})
    async with Runtime.open(plain) as runtime, runtime.running():
        await ask(runtime, "linux")
        await made(runtime)
        assert ("catalog" in runtime.setup.providers["box"].calls) == reads
