"""Containers made to a shape, on real dockerd and real Podman."""

import platform
from dataclasses import replace
from math import inf

import pytest

from hostler.core.sizes import GB, Size
from hostler.errors import Misconfigured, NoCapacity
from hostler.providers.docker import Docker
from hostler.providers.docker.engine import Engine
from hostler.providers.docker.gpus import Gpus
from tests.providers.keyed import ChangingHarness

pytestmark = pytest.mark.slow

OWN_LIMITS = """cd /sys/fs/cgroup
files='memory.max memory/memory.limit_in_bytes cpu.max cpu/*quota_us'
echo $(cat $files 2>/dev/null | cut -d' ' -f1)
exec sleep 600
"""


@pytest.fixture
async def harness(container_engine, tmp_path):
    harness = ChangingHarness(Docker, container_engine.provider_config(), tmp_path)
    yield harness
    await harness.close()


async def test_a_machine_sees_its_shape_whatever_else_the_pool_sets(harness, container_engine):
    rivals = {"HostConfig": {"memory": GB, "MemorySwap": GB, "CpuQuota": 10_000}}
    provider = harness.with_keys(image="unused", memory="2g", cpus=1, create_options=rivals)
    shape, image = Size(cpu=0.5, ram=0.125), container_engine.image
    machine, size = await harness.shaped(provider, shape, image=image, script=OWN_LIMITS)
    seen = await harness.until(lambda: provider.console(machine), "its limits")
    assert (seen.split(), size.cpu, size.ram) == ([str(GB // 8), "50000"], 0.5, 0.125)


async def test_the_default_size_is_what_a_machine_with_no_shape_gets(harness, container_engine):
    host = container_engine.call("GET", "/info")
    for keys, cpu in (
        ({}, 0),
        ({"cpus": 0.5, "create_options": {"HostConfig": {"Memory": GB}}}, 0.5),
    ):
        catalog = await (provider := harness.with_keys(**keys)).catalog("small")
        machine, size = await harness.shaped(provider)
        limit = container_engine.call("GET", f"/containers/{machine.id}/json")["HostConfig"]
        arch = {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
        assert size == catalog.default == Size(cpu=cpu, ram=limit["Memory"] / GB, arch=arch)
        assert catalog.limits == (Size("", host["NCPU"], catalog.host_ram, arch=arch),)
        assert size.ram <= catalog.host_ram < host["MemTotal"] / GB


async def test_a_disk_is_offered_only_where_the_engine_takes_a_quota(harness, container_engine):
    provider = harness.with_keys({"shape_keys": ("disk",)})
    engine = provider._engine  # as on XFS, which may or may not be mounted with quotas
    engine._capabilities = replace(await engine.capabilities(), may_have_quotas=True)
    (largest,) = (await provider.catalog("small")).limits
    machine, _ = await harness.shaped(provider, Size(disk=10))
    shown = container_engine.call("GET", f"/containers/{machine.id}/json")["HostConfig"]
    assert largest.disk == (inf if shown.get("StorageOpt") else 0)


async def test_check_names_a_shapes_image_that_is_missing(harness, container_engine):
    with pytest.raises(Misconfigured, match="image localhost/lost is not on"):
        await harness.with_keys(
            {"shape_images": (container_engine.image, "localhost/lost")}
        ).check()


async def test_a_gpu_is_given_to_one_container_at_a_time(docker_engine):
    """The engine looks for the devices only when a container starts, so none is started."""
    gpus, made = Gpus(engine := Engine(docker_engine.host), ("0", "1", "2")), []

    async def take(count):
        async with gpus.take(count) as more:
            body = {"Image": docker_engine.image, "Cmd": ["true"], **more}
            made.append(await engine.client.containers.create(body))
        (request,) = (await made[-1].show())["HostConfig"]["DeviceRequests"]
        return request["DeviceIDs"]

    try:
        assert [await take(2), await take(1)] == [["0", "1"], ["2"]]
        with pytest.raises(NoCapacity, match="0 of `gpus` are free"):
            await take(1)
        await made.pop(0).delete()
        assert await take(1) == ["0"]
    finally:
        for container in made:
            await container.delete()
        await engine.close()


async def test_a_gpu_that_the_engine_lacks_is_a_config_error_and_leaves_nothing(
    docker_engine, tmp_path
):
    harness = ChangingHarness(Docker, docker_engine.provider_config(gpus="GPU-absent"), tmp_path)
    try:
        provider = harness.provider()
        assert (await provider.catalog("small")).limits[0].gpu == 1
        with pytest.raises(Misconfigured, match=r"(?i)gpu"):
            await harness.shaped(provider, Size(gpu=1))
        assert not await provider.list()
    finally:
        await harness.close()
