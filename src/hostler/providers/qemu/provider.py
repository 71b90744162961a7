"""The provider port on QEMU processes."""

import asyncio
import json
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from hostler.adapters import Installation, Pools, PoolView
from hostler.core.reports import MachineRef, Power, Sighting
from hostler.core.sizes import GB, Catalog
from hostler.core.spec import Site
from hostler.errors import AdapterError, Misconfigured, OutcomeUnknown, Unavailable
from hostler.providers import cloud_init, clouds, local_host, sizing
from hostler.providers.checking import check_each
from hostler.providers.nocloud import seed_iso
from hostler.providers.port import Created, MachineRequest, Provider, ProviderTraits, SavedImage
from hostler.providers.qemu import command, download, firewall, host, images, sizes
from hostler.providers.qemu.config import MachineOptions, QemuConfig, is_url
from hostler.providers.qemu.machine import BASE, Definition, Machine
from hostler.util.addresses import is_loopback

# A resumed machine's clock is behind, and its guest waits on a connection that has gone. So
# hostler sends the time, and this sets the clock and wakes the guest.
_AWAIT_RESUMES = f"""\
setsid sh -c 'while read -r now; do
date -s "@$now"
for stamp in /var/lib/hostler-*/state/guest; do read -r pid _ <"$stamp" && kill -USR1 "$pid"; done
done <{command.CLOCK_PORT}' >/dev/null 2>&1 &
"""


class Qemu(Provider[QemuConfig]):
    Config = QemuConfig
    PoolOptions = MachineOptions
    host_address = firewall.HOST

    def __init__(
        self, name: str, config: QemuConfig, installation: Installation, pools: Pools
    ) -> None:
        super().__init__(name, config, installation, pools)
        self._base = (config.directory or installation.data_dir / "qemu").absolute()
        # These directories stand for a cloud's tags: all that is in them is this provider's.
        self._machines = self._base / "machines" / installation.name / name
        self._saved = self._base / "saved" / installation.name / name
        self._images = images.Images(self._base / "images")
        self._creating: set[str] = set()
        self._launching = asyncio.Lock()  # so that each launch counts the memory of the last

    @property
    def traits(self) -> ProviderTraits:
        return ProviderTraits(
            halt_command=cloud_init.HALT,
            horizon=30.0,
            list_interval=5.0,
            can_suspend=True,
            shape_keys=("cpu", "ram", "disk", "arch", "image"),
            saves_images=True,
            concurrency=4,
            stock_images=True,
            reads_lag=False,
            ignores=("size",),
        )

    def validate(self, request: MachineRequest) -> None:
        for source in filter(is_url, self._sources(request.pool)):
            download.stated_digest(source)
        self._user_data(request)

    async def locate(self) -> Site:
        return {"directory": os.path.realpath(self._base)}

    async def create(self, request: MachineRequest) -> Created:
        config = sizes.shaped(self._config(request.pool), sizing.to_make(request))
        source = self._source(sizing.with_image(self._pool(request.pool), request.shape_image))
        machine = self._machine(request.id)
        host.require(config.accelerator)
        seed = seed_iso(request.id, self._user_data(request))
        endpoints = await asyncio.to_thread(sorted, self._open_endpoints(request.pool))
        with local_host.errors():
            self._machines.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A saved image never changes, so it needs no copy.
            image = Path(request.image or await self._images.get(source))
            machine.path.mkdir(mode=0o700)
        self._creating.add(request.id)
        try:
            with local_host.errors():
                disk = await self._make_disk(machine, image, config.disk)
                definition = Definition(command.for_machine(config), config.memory, endpoints)
                machine.define(definition, seed)
                await self._launch(machine)
        except AdapterError as error:
            # These errors promise that nothing was made.
            if not await local_host.call(machine.remove):
                raise OutcomeUnknown(str(error)) from error
            raise
        finally:
            self._creating.discard(request.id)
        return Created(request.id, sizes.size_of(config)._replace(disk=disk / GB))

    async def list(self) -> Sequence[Sighting]:
        def read_all() -> Sequence[Sighting]:
            paths = sorted(self._machines.iterdir()) if self._machines.exists() else []
            return [seen for path in paths if (seen := self._read(Machine(path)))]

        return await local_host.call(read_all)

    async def get(self, machine: MachineRef) -> Sighting | None:
        return await local_host.call(self._read, self._machine(machine.id))

    async def delete(self, machine: MachineRef) -> bool:
        return await local_host.call(self._machine(machine.id).remove)

    async def catalog(self, pool: str) -> Catalog:
        all_pools = [self._config(name) for name in self.pools]
        return await local_host.call(sizes.catalog, self._config(pool), all_pools, self._base)

    async def suspend(self, machine: MachineRef) -> None:
        await local_host.call(self._machine(machine.id).suspend)

    async def resume(self, machine: MachineRef) -> None:
        found = self._machine(machine.id)
        if found.is_suspended:
            await self._launch(found)
            await local_host.call(found.finish_resume)
        elif not found.is_running:
            raise Unavailable(f"machine {machine.id} has stopped")

    async def console(self, machine: MachineRef) -> str:
        found = self._machine(machine.id)
        text = await local_host.call(found.console)
        if not text and self.config.accelerator == "kvm" and found.is_running:
            return "hostler: it printed nothing; if this host is itself virtual, KVM may not work"
        return text

    async def save_image(self, machine: MachineRef, name: str) -> SavedImage:
        target = self._saved / f"{name}.qcow2"
        with local_host.errors():
            self._saved.mkdir(mode=0o700, parents=True, exist_ok=True)
            await images.convert(self._machine(machine.id).disk, target)
        return SavedImage(str(target), name)

    async def list_images(self) -> Sequence[SavedImage]:
        with local_host.errors():
            files = sorted(self._saved.iterdir()) if self._saved.exists() else []
        return [SavedImage(str(file), file.stem) for file in files]

    async def delete_image(self, image: SavedImage) -> bool:
        await local_host.call((self._saved / Path(image.id).name).unlink, True)
        return True

    async def watch(self, changed: Callable[[str], None]) -> None:
        """Name the machines that stop. It first fetches the pools' images, ahead of any job."""
        sources = {source for pool in self.pools for source in self._sources(pool)}
        fetching = asyncio.gather(*map(self._images.get, sources), return_exceptions=True)

        async def guard_and_list() -> Sequence[Sighting]:
            await local_host.call(self._guard_disk)
            return await self.list()

        try:
            await local_host.watch(guard_and_list, changed)
        finally:
            fetching.cancel()

    async def check(self) -> None:
        host.require(self.config.accelerator)
        local_host.require_writable(self._machines)
        await check_each(self.pools, self._check_pool)

    async def close(self) -> None:
        await self._images.close()

    async def _check_pool(self, pool: str) -> None:
        config = self._config(pool)
        host.require_memory(config.memory, 0)
        for file in filter(None, (config.kernel, config.initrd)):
            images.file_version(file)
        for source in self._sources(pool):
            if not is_url(source):
                images.file_version(Path(source))
            elif not self._images.has(source):
                await download.digest_of(source)

    def _config(self, pool: str) -> QemuConfig:
        return clouds.for_pool(self.config, self._pool(pool))

    def _pool(self, pool: str) -> PoolView:
        return self.pools.get(pool) or PoolView(pool)

    def _source(self, pool: PoolView) -> str:
        """Return the path or URL of the pool's image."""
        if not (own := (pool.image or "").strip()):
            return self.config.image or images.stock()
        return own if is_url(own) else str(pool.base_dir / os.path.expanduser(own))  # noqa: PTH111

    def _sources(self, pool: str) -> Iterator[str]:
        """Yield the source of the pool's image, and of each that its shapes may name."""
        return map(self._source, sizing.with_each_image(self._pool(pool)))

    def _user_data(self, request: MachineRequest) -> bytes:
        script = _AWAIT_RESUMES + request.boot_script
        return cloud_init.user_data(script, self._config(request.pool).user_data)

    def _open_endpoints(self, pool: str) -> Iterator[str]:
        """Yield the firewall's exceptions: what the pool's machines must reach, wherever it is."""
        yield from (f":{port}" for port in self._config(pool).host_ports)
        for url in map(urlsplit, self._pool(pool).must_reach):
            port = url.port or (443 if url.scheme == "https" else 80)
            with suppress(OSError, UnicodeError):  # then machines cannot resolve it either
                for address in socket.gethostbyname_ex(url.hostname or "")[2]:
                    yield f"{firewall.HOST if is_loopback(address) else address}:{port}"

    def _machine(self, machine_id: str) -> Machine:
        return Machine(local_host.directory_of(self._machines, machine_id))

    def _on_this_host(self) -> Sequence[Machine]:
        """Return the machines that share memory and disk: other providers' and builds' too."""
        return [Machine(path) for path in self._base.glob("machines/*/*/*")]

    def _guard_disk(self) -> None:
        """Stop the machine that is filling the host's disk, before every other job fails too."""
        if not (self._base.exists() and host.is_nearly_full(self._base)):
            return
        machines = self._on_this_host()
        largest = max((m for m in machines if m.is_running), key=Machine.disk_used, default=None)
        # One at a time: the next only once the last has been deleted.
        if any(machine.has_filled_disk for machine in machines):
            return
        if largest and largest.disk_used() > host.LARGE_DISK:
            largest.stop_for_disk()

    def _read(self, machine: Machine) -> Sighting | None:
        machine.trim_console()
        name = machine.path.name
        was_creating, seen = name in self._creating, machine.sighting()
        if seen and seen.power is Power.STOPPED and (was_creating or name in self._creating):
            return Sighting(name, Power.STARTING, name)
        return seen

    async def _make_disk(self, machine: Machine, image: Path, size: int) -> int:
        """Make a disk of this size, or of its image's if that is larger, and return its size."""
        if not image.exists():
            raise Misconfigured(f"image {image} does not exist")
        (machine.path / BASE).hardlink_to(image)
        described = json.loads(await host.qemu_img("info", "--output=json", machine.path / BASE))
        size = max(size, described["virtual-size"])
        await host.qemu_img("create", "-fqcow2", "-Fqcow2", "-b", BASE, machine.disk, str(size))
        return size

    async def _launch(self, machine: Machine) -> None:
        def launch_if_it_fits() -> None:
            if not machine.is_running:
                in_use = sum(m.definition.memory for m in self._on_this_host() if m.is_running)
                host.require_memory(machine.definition.memory, in_use)
                host.require_disk(machine.path)
                machine.launch()

        async with self._launching:
            await local_host.call(launch_if_it_fits)
        await local_host.call(machine.await_running)
