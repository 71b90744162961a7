"""The volume in which an engine's machines share a runner program."""

import asyncio
from dataclasses import replace

import pytest
from aiodocker import DockerError
from aiodocker.containers import DockerContainer, DockerContainers
from aiodocker.volumes import DockerVolumes

from hostler.core.reports import MachineRef
from hostler.errors import AdapterError
from hostler.providers.docker import Docker
from hostler.testing.provider_conformance import Harness

pytestmark = pytest.mark.slow

DOWNLOAD = 'cd "$HOSTLER_RUNNERS"; [ -e runner ] || echo fetched >>runner'
LOOK = 'cat "$HOSTLER_RUNNERS/runner"; touch "$HOSTLER_RUNNERS/runner"; echo :done; exec sleep 600'


@pytest.fixture
async def harness(container_engine, tmp_path):
    harness = Harness(Docker, container_engine.provider_config(), tmp_path)
    yield harness
    await harness.close()
    container_engine.call("POST", "/volumes/prune")


async def seen_by_a_machine(harness, download):
    provider = harness.provider()
    request = replace(harness.request(provider, LOOK), downloads=download)

    async def create():
        try:
            return (await provider.create(request)).ref
        except AdapterError as error:
            assert "still fetching" in str(error)

    machine = MachineRef(request.id, request.pool, await harness.until(create, "the machine"))

    async def said():
        return ":done" in (console := await provider.console(machine)) and console

    return await harness.until(said, "its script")


async def test_two_hostlers_on_a_slow_engine_share_one_copy_that_no_machine_can_change(
    harness, monkeypatch, caplog
):
    start, pauses = DockerContainer.start, [7]

    async def slow_at_first(self):
        await asyncio.sleep(pauses.pop() if pauses else 0)
        await start(self)

    monkeypatch.setattr(DockerContainer, "start", slow_at_first)
    for seen in await asyncio.gather(*(seen_by_a_machine(harness, DOWNLOAD) for _ in range(2))):
        assert seen.count("fetched") == 1 and "Read-only file system" in seen
    assert "its own runner program" not in caplog.text
    provider = harness.provider()
    (volume,) = await provider.resources()
    assert not await volume.delete()
    stranger = replace(provider.installation, name="another")
    other = Docker(provider.name, provider.config, stranger, provider.pools)
    assert await other.resources() == []
    await other.close()
    for seen in await provider.list():
        await provider.delete(MachineRef(seen.id, ref=seen.ref))
    assert await volume.delete() and await provider.resources() == []


async def test_the_slower_of_two_hostlers_goes_on_after_podmans_refusals(
    harness, monkeypatch, caplog
):
    make_volume, make, show = DockerVolumes.create, DockerContainers.create, DockerContainer.show
    conflicts = [DockerError(409, "that name is already in use")]
    removals = [DockerError(500, "container 0a does not exist in database: no such container")]

    async def made_by_the_other(self, config):
        await make_volume(self, config)
        raise DockerError(500, "volume already exists")

    def after(errors, call):
        async def calling(*arguments, **keys):
            if errors:
                raise errors.pop()
            return await call(*arguments, **keys)

        return calling

    monkeypatch.setattr(DockerVolumes, "create", made_by_the_other)
    monkeypatch.setattr(DockerContainers, "create", after(conflicts, make))
    monkeypatch.setattr(DockerContainer, "show", after(removals, show))
    assert "fetched" in await seen_by_a_machine(harness, f"{DOWNLOAD} # new"), caplog.text


async def test_after_a_failed_download_machines_are_made_without_it(harness, caplog):
    assert "fetched" not in await seen_by_a_machine(harness, f"{DOWNLOAD}; echo no route; false")
    assert "each machine will fetch its own runner program" in caplog.text
    assert "no route" in caplog.text
