"""What the baker deletes, and what it leaves alone."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from hostler.baking import cleaner
from hostler.core.reports import Power, Sighting
from hostler.providers.port import SavedImage
from hostler.runtime import baking as room
from hostler.runtime.service import Runtime
from tests.runtime import fakes
from tests.support import until


@pytest.fixture
def cloud(monkeypatch):
    """The machines and images of the builds' adapters, which can create nothing."""
    machines, images = {}, {}
    kind = fakes.FakeProvider

    async def listed(self):
        return list(machines.values()) if self.installation.name.endswith("-bake") else []

    async def delete(self, machine):
        return bool(machines.pop(machine.id))

    async def list_images(self):
        return list(images.values())

    async def delete_image(self, image):
        return bool(images.pop(image.name))

    monkeypatch.setattr(kind, "traits", replace(kind.traits, saves_images=True))
    for name, method in (("list", listed), ("delete", delete)):
        monkeypatch.setattr(kind, name, method)
    for method in (list_images, delete_image):
        monkeypatch.setattr(kind, method.__name__, method)
    return machines, images


@asynccontextmanager
async def opened(directory, cap, **pool):
    tables = {"providers": {"box": {"kind": "fake", "max_machines": cap}}, "pools": {"small": pool}}
    async with Runtime.open(fakes.config(directory, **tables)) as runtime, runtime.running():
        yield runtime


async def test_of_a_lost_states_builds_only_long_halted_machines_are_deleted(
    cloud, tmp_path, monkeypatch, caplog
):
    machines, images = cloud
    async with opened(tmp_path, cap=0) as runtime:
        await runtime.baker.build(
            ("small", "box"), by_hand=True
        )  # which fails, and leaves a record
        ours, lost = f"hostler-bake-{runtime.installation.id}-1", "hostler-bake-lostid"
        machines[ours] = Sighting(ours, Power.RUNNING)
        machines[f"{lost}-1"] = Sighting(f"{lost}-1", Power.RUNNING)
        machines[f"{lost}-2"] = Sighting(f"{lost}-2", Power.STOPPED, final=True)
        images |= {name: SavedImage(name, name) for name in (ours, f"{lost}-3")}
        await runtime.baker.tidy()
        assert (list(machines), list(images)) == ([f"{lost}-1", f"{lost}-2"], [f"{lost}-3"])
        monkeypatch.setattr(cleaner, "HALTED_FOR", 0)
        await runtime.baker.tidy()
        assert (list(machines), list(images)) == ([f"{lost}-1"], [f"{lost}-3"])
    assert [caplog.text.count(f"{lost}-{n} is of another") for n in (1, 3)] == [1, 1]


@pytest.mark.slow
async def test_a_build_that_gets_no_room_gives_up_and_returns_its_place(
    cloud, tmp_path, monkeypatch
):
    monkeypatch.setattr(room, "ROOM_TIMEOUT", 0.05)
    async with opened(tmp_path, cap=1, warm={"min_idle": 1}) as runtime:
        await until(lambda: runtime.core.queries.machines, "a machine that never gets ready")
        await asyncio.wait_for(runtime.baker.build(("small", "box"), by_hand=True), 60)
        (row,) = runtime.baker.status()
        assert "no room under providers.box.max_machines" in row.error
        assert runtime.core.queries.spec.providers["box"].max_machines == 1
