"""What a machine may take of its host."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from hostler.errors import Misconfigured
from hostler.providers.docker import Docker, disk
from hostler.providers.docker.engine import Capabilities
from hostler.providers.docker.limits import GIB, PoolResources, ResourcePlan
from hostler.testing.provider_conformance import Harness
from tests.providers.support import output_of

Options = Docker.PoolOptions
LIMITS = {"Memory", "MemorySwap", "NanoCpus", "PidsLimit"}


def resources(gib, *pools, cap=None, **capabilities):
    named = {
        f"p{n}": PoolResources(count, Options(**keys), *slots)
        for n, (count, keys, *slots) in enumerate(pools)
    }
    return ResourcePlan(Capabilities(gib * GIB, 2, **capabilities), named, cap)


def limits(given, host=None, **keys):
    return given.limited({"HostConfig": host or {}}, Options(**keys), given.slot_memory)[
        "HostConfig"
    ]


def test_shared_memory_is_half_of_a_machines_memory_unless_that_is_set():
    given = resources(8, (1, {}))
    assert limits(given, memory="2g")["ShmSize"] == GIB
    assert limits(given, {"ShmSize": 5}, memory="2g")["ShmSize"] == 5
    assert "ShmSize" not in limits(given, {"IpcMode": "host"}, memory="2g")


@pytest.mark.parametrize(
    ("gib", "machines", "slot_memory"),
    [(1, 10, 0.5), (2, 4, 1), (8, 10, 2), (32, 4, 7), (32, 1, 28)],
)
def test_a_share_suits_an_ordinary_job_and_leaves_memory_for_the_host(gib, machines, slot_memory):
    assert resources(gib, (machines, {})).slot_memory == slot_memory * GIB


def test_pools_share_what_others_leave_and_a_providers_cap_counts():
    assert resources(32, (2, {"memory": "8g"}), (3, {})).slot_memory == 4 * GIB
    assert resources(32, (10, {}), (10, {}), cap=4).slot_memory == 7 * GIB
    assert resources(32, (1, {}, 5), (2, {})).slot_memory == 4 * GIB  # of each slot


def test_memory_that_pools_promise_together_and_the_host_lacks_is_named():
    pools = (2, {"memory": "12g"}), (10, {"memory": "1g"})
    (said,) = resources(32, *pools).advice()
    assert "34.0 GiB of memory together, and the engine has 32.0 GiB" in said
    assert not list(resources(32, *pools, cap=8).advice())


def test_with_shapes_it_is_the_cap_on_memory_that_may_be_too_high():
    pool = PoolResources(10, Options(memory="12g"), shape_keys=("ram",))
    plan = ResourcePlan(Capabilities(32 * GIB, 2), {"p": pool}, None)
    assert plan.capacity == 28 * GIB and not list(plan.advice())
    (said,) = replace(plan, max_memory=200 * GIB).advice()
    assert "200.0 GiB of memory together" in said and said.endswith("lower `max_memory`")


def test_the_hosts_capacity_holds_one_machine_of_any_pool():
    assert resources(32, (1, {"memory": "31g"})).capacity == 31 * GIB


def test_a_limit_that_only_shapes_set_is_named_if_the_engine_cannot_apply_it():
    pool = PoolResources(1, Options(memory=0, cpus=0), shape_keys=("cpu",))
    (said,) = ResourcePlan(Capabilities(GIB, 2, ("memory", "cpus")), {"p": pool}, None).advice()
    assert "cannot apply cpus," in said


def test_an_engine_that_cannot_apply_a_limit_is_not_asked_to_and_that_is_said():
    rootless = resources(32, (4, {}), lacks=("memory", "cpus"))
    assert limits(rootless).keys() & LIMITS == {"PidsLimit"}
    (said,) = rootless.advice()
    assert "cannot apply memory, cpus" in said


def test_each_limit_can_be_lifted_or_replaced():
    given = resources(32, (4, {}), may_have_quotas=True)
    lifted = limits(given, {"CapAdd": ["NET_RAW"]}, memory=0, cpus=0, pids_limit=0)
    assert lifted.pop("ShmSize") == 16 * GIB
    assert lifted == {"CapAdd": ["NET_RAW"], "PidsLimit": -1, "OomScoreAdj": 500}
    assert given.quota(Options()) and not given.quota(Options(disk=0))
    own = limits(given, {"memory": 9 * GIB, "CpuQuota": 50_000})
    assert own.keys() & LIMITS == {"MemorySwap", "PidsLimit"} and own["MemorySwap"] == 9 * GIB


async def test_the_disk_of_containerds_store_is_watched_too(tmp_path, monkeypatch):
    """Where a new Docker keeps containers' files, whatever its own root."""
    monkeypatch.setattr(disk, "CONTAINERD", tmp_path)
    engine = SimpleNamespace(host="unix:///engine", capabilities=AsyncMock())
    for in_containerd, watched in (False, [Path("/")]), (True, [Path("/"), tmp_path]):
        engine.capabilities.return_value = Capabilities(
            GIB, 1, root="/", in_containerd=in_containerd
        )
        assert await disk.Disk(engine, None, str).paths() == watched


def test_disk_usage_is_read_in_the_form_of_dockers_newer_api():
    machine = {"Id": "1", "Labels": {"hostler.machine": "m"}, "Mounts": [], "State": "running"}
    volume = {"Name": "v", "Labels": {"hostler.left-by": "m"}, "UsageData": {"Size": 2}}
    usage = {
        "ContainerUsage": {"Items": [machine | {"SizeRw": 5}]},
        "VolumeUsage": {"Items": [volume]},
    }
    assert disk.written([machine], [volume], usage) == {"m": 7}


@pytest.fixture
async def harness(container_engine, tmp_path):
    harness = Harness(Docker, container_engine.provider_config(), tmp_path)
    yield harness
    await harness.close()


@pytest.mark.slow
async def test_with_no_key_the_kernel_limits_a_machine(harness, container_engine):
    files = "memory.max memory/memory.limit_in_bytes pids.max pids/pids.max cpu.max cpu/*quota_us"
    script = f"cd /sys/fs/cgroup; cat {files} /proc/self/oom_score_adj 2>/dev/null | cut -d' ' -f1"
    memory, processes, cpu, score = (await output_of(harness, harness.provider(), script))[
        1
    ].split()
    host = container_engine.call("GET", "/info")
    assert int(memory) < host["MemTotal"] and 0 < int(cpu) < host["NCPU"] * 100_000
    assert (processes, score) == ("4096", "500")


@pytest.mark.slow
async def test_a_machine_has_a_share_for_each_of_its_slots(harness, container_engine):
    async def limits_with(machines, slots):
        harness.pool = replace(harness.pool, max_machines=machines, max_runners=machines * slots)
        machine = await harness.create(harness.provider())
        return container_engine.call("GET", f"/containers/{machine.id}/json")["HostConfig"]

    one, two = await limits_with(1000, 1), await limits_with(1000, 2)
    assert two["PidsLimit"] == 2 * one["PidsLimit"]
    assert one["Memory"] < two["Memory"] <= 2 * one["Memory"]


@pytest.mark.slow
async def test_the_check_names_memory_and_cores_that_the_engine_lacks(harness):
    harness.config |= {"memory": "60000g", "cpus": 4000}
    with pytest.raises(Misconfigured, match=r"memory = 60000.0 GiB, but .*cpus = 4000, but"):
        await harness.provider().check()


@pytest.mark.slow
async def test_an_engine_without_quotas_runs_the_machine_and_that_is_said(
    harness, container_engine, caplog
):
    harness.config |= {"disk": "10g"}
    machine = await harness.running(harness.provider())
    shown = container_engine.call("GET", f"/containers/{machine.id}/json")["HostConfig"]
    assert bool(shown.get("StorageOpt")) != ("cannot apply `disk`" in caplog.text)
