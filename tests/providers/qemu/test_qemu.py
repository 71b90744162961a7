"""Against real QEMU processes, whose disk is empty: they run, but boot nothing."""

import asyncio
import hashlib
import json
import os
import shutil
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from hostler.core.reports import Power, Shortage
from hostler.core.sizes import GB, Size
from hostler.errors import Misconfigured, NoCapacity
from hostler.providers import local_host
from hostler.providers.qemu import Qemu, host, images, machine
from hostler.testing.provider_conformance import Harness, ProviderConformance
from hostler.testing.provider_harness import EXITS
from tests.e2e.harness import processes_in
from tests.support import need, until

pytestmark = pytest.mark.slow

MIB = 1024**2


class QemuHarness(Harness):
    runs_scripts = False

    def having(self, **keys):
        self.config = {**self.config, **keys}
        return self.provider()

    def directory(self, machine_id):
        return next(self.installation.data_dir.glob(f"qemu/machines/*/*/{machine_id}"))

    async def halt(self, request, ref):
        (self.directory(request.id) / "monitor.in").write_text("quit\n")

    def first_bytes(self, made):
        """Of a machine's disk."""
        disk, raw = self.directory(made.id) / "disk.qcow2", self.installation.data_dir / "read.raw"
        subprocess.run(["qemu-img", "convert", "-U", disk, raw], check=True)
        with raw.open("rb") as file:
            return file.read(3)


@pytest.fixture
async def harness(tmp_path):
    need(shutil.which(host.architecture().program) and shutil.which("qemu-img"), "QEMU")
    (image := tmp_path / "disk, empty.raw").write_bytes(b"one".ljust(MIB, b"\0"))
    keys = {"accelerator": "tcg", "image": str(image), "cpus": 1, "memory": "128m", "disk": "128m"}
    harness = QemuHarness(Qemu, {"kind": "qemu", **keys}, tmp_path / "data, here")
    yield harness
    await harness.close()
    assert processes_in(tmp_path) == []


@pytest.fixture
async def publisher():
    """Serves `files`, and notes what was asked for."""

    async def serve(request):
        server.asked.append(request.path)
        body = server.files.get(request.path)
        return web.Response(body=body, status=404 if body is None else 200)

    def publish(start, sums="SHA512SUMS", listed="cloud.img"):
        data = start.ljust(MIB, b"\0")
        digest = hashlib.new(sums[:6].lower(), data).hexdigest()
        listing = f"{'0' * len(digest)}  other.img\n{digest} {listed}\n"
        server.files = {"/a/cloud.img": data, f"/a/{sums}": listing.encode()}
        return f"http://127.0.0.1:{server.port}/a/cloud.img"

    async with RawTestServer(serve) as server:
        server.asked, server.publish = [], publish
        yield server


class TestConformance(ProviderConformance):
    pass


async def test_a_suspended_machine_has_no_process_and_resumes_as_it_was_made(harness):
    provider = harness.provider()
    made = await harness.running(provider)
    await provider.suspend(made)
    await until(lambda: not processes_in(harness.installation.data_dir), "its firewall to exit")
    await harness.having(memory="256m", cpus=2).resume(made)
    assert (await provider.get(made)).power is Power.RUNNING


async def test_a_changed_image_file_reaches_new_machines_and_harms_no_old_one(harness):
    provider = harness.provider()
    old = await harness.running(provider)
    with open(harness.config["image"], "r+b") as file:  # noqa: PTH123
        file.write(b"two")
    new = await harness.running(provider)
    assert (harness.first_bytes(old), harness.first_bytes(new)) == (b"one", b"two")


async def test_a_machine_has_its_shapes_cpus_memory_disk_and_image(harness, tmp_path):
    (tmp_path / "own.raw").write_bytes(b"own".ljust(MIB, b"\0"))
    harness.pool = replace(harness.pool, base_dir=tmp_path, shape_images=("own.raw",))
    await (provider := harness.provider()).check()
    made, size = await harness.shaped(provider, Size(cpu=1.5, ram=0.25, disk=0.5), image="own.raw")
    assert (size.cpu, size.ram, size.disk, harness.first_bytes(made)) == (2, 0.25, 0.5, b"own")
    directory = harness.directory(made.id)
    (directory / "monitor.in").write_text("info cpus\ninfo memory_size_summary\n")
    await until(lambda: f"base memory: {GB // 4}" in (directory / "monitor.out").read_text())
    assert (directory / "monitor.out").read_text().count("CPU #") == 2
    described = await host.qemu_img("info", "-U", "--output=json", directory / "disk.qcow2")
    assert json.loads(described)["virtual-size"] == GB // 2
    (tmp_path / "own.raw").unlink()
    with pytest.raises(Misconfigured, match=r"cannot read .*own\.raw"):
        await provider.check()


async def test_the_hosts_caps_leave_it_memory_and_hold_one_machine_of_any_pool(harness):
    catalog = await harness.having(cpus=200).catalog("small")
    assert (catalog.host_cpu, catalog.host_ram) == (200, psutil.virtual_memory().total / GB - 1)


async def test_a_pools_image_is_relative_to_the_config(harness, tmp_path):
    (tmp_path / "own.raw").write_bytes(b"own".ljust(MIB, b"\0"))
    harness.pool = replace(harness.pool, image="own.raw", base_dir=tmp_path)
    assert harness.first_bytes(await harness.running(harness.provider())) == b"own"


@pytest.mark.parametrize(
    "listing",
    [("SHA512SUMS", " cloud.img"), ("SHA256SUMS", "*cloud.img")],
    ids=["debian", "ubuntu"],
)
async def test_an_image_is_fetched_once_for_all_machines_and_restarts(harness, publisher, listing):
    provider = harness.having(image=publisher.publish(b"web", *listing))
    await provider.check()
    first, _ = await asyncio.gather(harness.running(provider), harness.running(harness.provider()))
    await harness.running(await harness.restart(provider))
    assert (harness.first_bytes(first), publisher.asked.count("/a/cloud.img")) == (b"web", 1)


async def test_a_republished_image_is_fetched_while_the_old_one_serves(harness, publisher):
    await harness.running(provider := harness.having(image=publisher.publish(b"old")))
    publisher.publish(b"new")
    provider = await harness.restart(provider)
    assert harness.first_bytes(await harness.running(provider)) == b"old"
    record = next(harness.installation.data_dir.glob("qemu/images/*.version"))
    digest = hashlib.sha512(publisher.files["/a/cloud.img"]).hexdigest()
    await until(lambda: digest in record.read_text(), "the new image")
    assert harness.first_bytes(await harness.running(provider)) == b"new"


@pytest.mark.parametrize("fault", ["altered", "unlisted", "other digest"])
async def test_an_image_that_fails_its_digest_is_never_kept_or_booted(harness, publisher, fault):
    url = publisher.publish(b"web", listed="else.img" if fault == "unlisted" else "cloud.img")
    if fault == "altered":
        publisher.files["/a/cloud.img"] += b"\0"
    url += f"?key=hush#sha256={'1' * 64}" if fault == "other digest" else ""
    provider = harness.having(image=url)
    with pytest.raises(Misconfigured, match=r"digest|lists it") as refused:
        await harness.create(provider)
    assert "hush" not in str(refused.value) and not await provider.list()
    kept = harness.installation.data_dir.glob("qemu/images/*")
    assert [file for file in kept if file.stat().st_size] == []


async def test_an_image_that_nobody_has_wanted_for_a_month_is_deleted(harness, tmp_path):
    await harness.running(harness.provider())
    (record,) = harness.installation.data_dir.glob("qemu/images/*.version")
    os.utime(record, (0, record.stat().st_mtime - images.UNUSED_AFTER - 1))
    (other := tmp_path / "other.raw").write_bytes(bytes(MIB))
    await harness.running(harness.having(image=str(other)))
    assert len(list(record.parent.glob("*.qcow2"))) == 1 and not record.exists()


async def test_machines_of_all_providers_never_exceed_the_hosts_memory(harness, monkeypatch):
    monkeypatch.setattr(host, "memory_for_machines", lambda: 300 * MIB)
    provider = harness.provider()
    first = await harness.running(provider)
    await harness.running(harness.provider("other"))
    with pytest.raises(NoCapacity, match="256 of this host's 300 MiB"):
        await harness.create(provider)
    await provider.suspend(first)
    third = await harness.running(provider)
    with pytest.raises(NoCapacity):
        await provider.resume(first)
    await harness.lists(provider, first, third)
    with pytest.raises(Misconfigured, match="lower `memory`"):
        await harness.having(memory="1g").check()


async def test_a_qemu_that_does_not_start_says_why_and_leaves_nothing(harness, tmp_path):
    provider = harness.having(firmware=str(tmp_path / "none.fd"))
    with pytest.raises(Misconfigured, match=r"QEMU did not start: .*none\.fd"):
        await harness.create(provider)
    assert not await provider.list()


async def test_emulation_is_never_a_fallback(harness, monkeypatch, tmp_path):
    monkeypatch.setattr(host, "KVM", tmp_path / "kvm")
    provider = harness.having(accelerator="kvm")
    for call in (provider.check(), harness.create(provider)):
        with pytest.raises(Misconfigured, match='set accelerator = "tcg"'):
            await call


async def test_a_machine_has_nothing_of_hostlers_environment_and_opens_no_port(
    harness, monkeypatch
):
    monkeypatch.setenv("FORGE_TOKEN", "hush")
    made = await harness.running(harness.provider())
    processes = local_host.processes(harness.directory(made.id))
    assert len(processes) == 2
    for process in processes:
        assert "FORGE_TOKEN" not in process.environ()
        assert not [c for c in process.net_connections() if c.status == psutil.CONN_LISTEN]


async def test_a_flooded_console_is_cut_to_its_end(harness):
    provider = harness.provider()
    made = await harness.running(provider)
    (console := harness.directory(made.id) / "console.log").write_text(
        "x" * machine.MAX_CONSOLE + "the end"
    )
    await provider.list()
    assert console.stat().st_size < MIB and (await provider.console(made)).endswith("the end")


@pytest.mark.parametrize("owner", ["box", "other"])
async def test_only_the_machine_that_fills_the_hosts_disk_is_stopped(harness, monkeypatch, owner):
    provider, other = harness.provider(), harness.provider(owner)
    greedy, modest = await harness.running(other), await harness.running(provider)
    for made, size in ((greedy, 8 * MIB), (modest, 4 * MIB)):
        with (harness.directory(made.id) / "disk.qcow2").open("ab") as disk:
            disk.write(os.urandom(size))
    os.truncate(harness.directory(modest.id) / "disk.qcow2", 64 * MIB)  # which takes no room
    monkeypatch.setattr(host, "LARGE_DISK", MIB)
    monkeypatch.setattr(host, "is_nearly_full", lambda _: True)
    watching = asyncio.create_task(provider.watch(lambda _: None))
    stopped = await harness.reaches(other, greedy, Power.STOPPED)
    await asyncio.sleep(3 * local_host.WATCH_INTERVAL)
    watching.cancel()
    assert stopped.shortage is Shortage.DISK
    assert (await provider.get(modest)).power is Power.RUNNING


async def test_hostler_itself_never_fills_the_disk(harness, monkeypatch):
    provider = harness.provider()
    idle, halted = await harness.running(provider), await harness.create(provider, EXITS)
    await harness.reaches(provider, halted, Power.STOPPED)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=host.MIN_FREE_DISK))
    for call in (provider.suspend(idle), provider.save_image(halted, "image")):
        with pytest.raises(NoCapacity, match="MiB free"):
            await call
    assert (await provider.get(idle)).power is Power.RUNNING and not await provider.list_images()
