"""The local provider: each machine is a process tree on this host, in a directory of its own.

It isolates nothing. It is also the example to read before writing a provider. Note that it keeps no
state in memory: hostler may be killed at any line, so every answer is read from the machines.
"""

import fcntl
import os
import platform
import subprocess
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil
from pydantic import Field

from hostler.adapters import Installation, Pools
from hostler.core.reports import MachineRef, Power, Sighting
from hostler.core.sizes import GB, Catalog, Size
from hostler.core.spec import Site
from hostler.providers import local_host, local_workspaces, sizing
from hostler.providers.port import (
    ConnectInfo,
    MachineRequest,
    Provider,
    ProviderConfig,
    ProviderTraits,
)
from hostler.settings import Duration, FilePath

# The machine's first process. Its standard input is the locked file `alive`, which it keeps
# from its children: the lock is held exactly as long as it lives, whatever becomes of its pid.
FIRST_PROCESS = """
exec 3<&0 </dev/null
[ "$1" = 0 ] || sleep "$1" 3<&-
sh ../boot.sh 3<&-
echo $? > ../exit
"""


class LocalConfig(ProviderConfig):
    """The keys of [providers.NAME]. `hostler check` reports what this model refuses."""

    directory: FilePath | None = None
    """Each machine gets the directory `DIRECTORY/SERVER_NAME/PROVIDER/MACHINE`. Default: `machines`
    in `server.data_dir`."""
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    """Environment variables for every machine."""
    boot_delay: Duration = Field(default=0.0, ge=0)
    """A wait before the guest starts, to imitate a slow boot."""
    whole_instance: bool = False
    """Allow this provider to serve a forge whose scope is a whole instance or enterprise. Anyone
    who can push there can then read the administrator's token. `--provider local` sets it."""

    def host_names(self, options: object) -> tuple[str, ...]:
        return ("127.0.0.1",)


class Local(Provider[LocalConfig]):
    Config = LocalConfig

    def __init__(
        self, name: str, config: LocalConfig, installation: Installation, pools: Pools
    ) -> None:
        super().__init__(name, config, installation, pools)
        # The directory stands for a cloud's tags: every machine under it is this provider's.
        self._base = (config.directory or installation.data_dir / "machines").absolute()
        self._root = self._base / installation.name / name
        self._starting = threading.Lock()  # a half-made machine must not be read as stopped

    @property
    def traits(self) -> ProviderTraits:
        # No halt command: a machine that is done just exits.
        return ProviderTraits(
            horizon=10.0,
            list_interval=5.0,
            can_suspend=True,
            shape_keys=("cpu", "ram", "arch"),
            concurrency=4,
            docker_modes=("host",),
            shares_host=True,
            reads_lag=False,
            ignores=("image", "size"),
        )

    async def locate(self) -> Site:
        return {"directory": os.path.realpath(self._base)}

    async def create(self, request: MachineRequest) -> str:
        await local_host.call(self._start, self._path(request.id), request.boot_script)
        return request.id

    async def list(self) -> Sequence[Sighting]:
        def read_all() -> Sequence[Sighting]:
            paths = sorted(self._root.iterdir()) if self._root.exists() else []
            ours = (p for p in paths if p.name.startswith(f"{self.installation.name}-"))
            return [seen for seen in map(self._read, ours) if seen]

        return await local_host.call(read_all)

    async def get(self, machine: MachineRef) -> Sighting | None:
        return await local_host.call(self._read, self._path(machine.id))

    async def delete(self, machine: MachineRef) -> bool:
        path = self._path(machine.id)
        # The directory goes last, so that the machine stays listed until nothing else is left.
        if not await local_host.call(local_host.kill, path):
            return False
        if machine.pool in self.pools and self.pools[machine.pool].docker == "host":
            from hostler.providers.docker import leftovers

            engine = self.config.env.get("DOCKER_HOST", "unix:///var/run/docker.sock")
            await leftovers.try_to_remove(engine, machine.id)
        await local_host.call(local_workspaces.release, path)
        await local_host.call(local_host.remove_tree, path)
        return True

    async def catalog(self, pool: str) -> Catalog:
        # A shape only reserves a part of the host. Nothing holds its machine to that.
        cpu, ram = local_host.cpus(), psutil.virtual_memory().total / GB
        arch = sizing.arch_of(platform.machine())
        whole = Size(cpu=cpu, ram=ram, arch=arch)
        return Catalog(Size(arch=arch), limits=(whole,), host_cpu=cpu, host_ram=ram)

    async def suspend(self, machine: MachineRef) -> None:
        path = self._path(machine.id)
        await local_host.call((path / "suspended").touch)
        await local_host.call(local_host.freeze, path)

    async def resume(self, machine: MachineRef) -> None:
        path = self._path(machine.id)
        await local_host.call(local_host.thaw, path)
        await local_host.call((path / "suspended").unlink, True)

    async def connect_info(self, machine: MachineRef) -> ConnectInfo:
        return ConnectInfo("local", str(self._path(machine.id) / "home"))

    async def console(self, machine: MachineRef) -> str:
        return await local_host.call(local_host.tail, self._path(machine.id) / "console.log")

    async def watch(self, changed: Callable[[str], None]) -> None:
        await local_host.watch(self.list, changed)

    async def check(self) -> None:
        local_host.require_writable(self._root)
        await self.list()

    def _path(self, machine_id: str) -> Path:
        return local_host.directory_of(self._root, machine_id)

    def _start(self, path: Path, boot_script: str) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        with self._starting:
            path.mkdir(mode=0o700)
            try:
                process = self._boot(path, boot_script)
            except OSError:
                local_host.remove_tree(path)  # the error that we raise says: nothing was made
                raise
        threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie

    def _boot(self, path: Path, boot_script: str) -> subprocess.Popen[bytes]:
        own = {"HOME": path / "home", "TMPDIR": path / "tmp", "HOSTLER_DIR": path / "guest"}
        for directory in own.values():
            directory.mkdir()
        own["HOSTLER_RUNNERS"] = self._base / ".runners"  # fetched once for all machines
        own["HOSTLER_RUNNERS"].mkdir(exist_ok=True)
        own["HOSTLER_WORKSPACES"] = local_workspaces.claim(self._base, path)
        # The script holds a secret, so it goes in a file and not in arguments or variables.
        (path / "boot.sh").write_text(boot_script, encoding="utf-8")
        env: dict[str, str | Path] = {"PATH": local_host.search_path(), **self.config.env, **own}
        with (path / "alive").open("wb") as alive, (path / "console.log").open("ab") as console:
            fcntl.flock(alive, fcntl.LOCK_EX)
            return subprocess.Popen(
                ["/bin/sh", "-c", FIRST_PROCESS, path.name, f"{self.config.boot_delay:g}"],
                cwd=own["HOME"],
                env=env | {local_host.MARK: path.resolve()},
                stdin=alive,
                stdout=console,
                stderr=console,
                start_new_session=True,  # neither our exit nor a Ctrl-C reaches it
            )

    def _read(self, path: Path) -> Sighting | None:
        with self._starting:
            if local_host.is_locked(path / "alive"):
                power = Power.SUSPENDED if (path / "suspended").exists() else Power.RUNNING
                return Sighting(path.name, power, path.name)
            if not path.is_dir():
                return None
        code = local_host.tail(path / "exit").strip()
        detail = f"exit code {code}" if code.isdigit() else "killed"
        exit_code = int(code) if code.isdigit() else 137  # as after SIGKILL
        return Sighting(path.name, Power.STOPPED, path.name, detail, exit_code=exit_code)
