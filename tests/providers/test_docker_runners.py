"""The volume in which an engine's machines share a runner program."""

import asyncio
from dataclasses import replace

import pytest
from aiodocker.containers import DockerContainer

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
            return await provider.create(request)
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


async def test_after_a_failed_download_machines_are_made_without_it(harness, caplog):
    assert "fetched" not in await seen_by_a_machine(harness, f"{DOWNLOAD}; echo no route; false")
    assert "each machine will fetch its own runner program" in caplog.text
    assert "no route" in caplog.text
