"""Stop the machine that fills the engine's disk. Few engines have quotas, and none on volumes."""

import os
import re
import shutil
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hostler.providers.docker import leftovers
from hostler.providers.docker.container import MACHINE_LABEL
from hostler.providers.docker.engine import Engine, unless_missing
from hostler.providers.docker.limits import GIB, in_words

FLOOR = 2 * GIB  # or a tenth of a smaller disk
CONTAINERD = Path("/var/lib/containerd")  # the engine does not tell
REST = 30.0  # between counts that stop no machine, since each makes the engine walk every file
# Images take longest to count. Docker's API from 1.52 lists sizes only if asked to.
USAGE = "system/df?type=container&type=volume&verbose=1"
_ANONYMOUS = re.compile(r"[0-9a-f]{64}")


class Disk:
    """Watches free space.

    `machine_id` returns the machine that a container's labels name, or "".
    """

    def __init__(
        self, engine: Engine, floor: int | None, machine_id: Callable[[Mapping[str, str]], str]
    ) -> None:
        self._engine = engine
        self._floor = floor
        self._machine_id = machine_id
        self._counted_at, self._free_then = -REST, 0
        self.stopped: dict[str, str] = {}  # why, by machine

    async def paths(self) -> list[Path]:
        """Return a path on each of the engine's disks that hostler can see."""
        has = await self._engine.capabilities()
        if not str(self._engine.host).startswith("unix://"):
            return []
        roots = [Path(has.root), *([CONTAINERD] if has.in_containerd else [])]
        seen = [root for root in roots if os.access(root, os.F_OK)]
        return seen or ([Path("/")] if Path("/.dockerenv").exists() else [])

    async def guard(self) -> None:
        """If free space is below the floor, kill the machine that has written most."""
        if self._floor == 0 or not (paths := await self.paths()):
            return
        disks = [
            (disk.free, self._floor or min(FLOOR, disk.total // 10))
            for disk in map(shutil.disk_usage, paths)
        ]
        free, floor = min(disks, key=lambda disk: disk[0] - disk[1])
        is_resting = time.monotonic() < self._counted_at + REST and free >= self._free_then // 2
        if free >= floor or is_resting:
            return
        with self._engine.errors("find what fills the engine's disk"):
            client: Any = self._engine.client  # its volumes have no types
            usage = await client._query_json(USAGE)
            containers = await client._query_json("containers/json", params={"all": "1"})
            volumes = (await client.volumes.list())["Volumes"] or ()
            self._counted_at, self._free_then = time.monotonic(), free
            # If the largest has stopped, its removal makes room. If it is small, none is to blame,
            # but on a disk that was short from the start no machine can write as much as the floor.
            least = floor if free >= floor // 8 else floor // 8
            for machine, size in written(containers, volumes, usage).most_common(1):
                for row in containers if size >= least else ():
                    if self._machine_id(row["Labels"]) == machine and row["State"] == "running":
                        await self._stop(machine, row["Id"], size)

    async def _stop(self, machine: str, ref: str, size: int) -> None:
        self.stopped[machine] = (
            f"the disk is full: it had written {in_words(size)}, the most of any machine"
        )
        self._counted_at = -REST
        with unless_missing():
            await self._engine.client.containers.container(ref).kill()
        await leftovers.remove(self._engine, machine)


def written(containers: Sequence[Any], volumes: Sequence[Any], usage: Any) -> Counter[str]:
    """Return the bytes that each machine has written, with its jobs' containers and its volumes.

    A suspended machine writes nothing, and is left out. Only the sizes are taken from `usage`,
    since Podman gives no labels there.
    """
    layers = {row["Id"]: row.get("SizeRw") or 0 for row in _items(usage, "Container")}
    owners = {row["Name"]: (row["Labels"] or {}).get(leftovers.LABEL) for row in volumes}
    sizes: Counter[str] = Counter()
    for row in containers:
        if machine := row["Labels"].get(leftovers.LABEL) or row["Labels"].get(MACHINE_LABEL):
            sizes[machine] += layers.get(row["Id"], 0)
            names = (mount.get("Name", "") for mount in row["Mounts"] or ())
            owners |= dict.fromkeys(filter(_ANONYMOUS.fullmatch, names), machine)
    for row in _items(usage, "Volume"):
        if machine := owners.get(row["Name"]):
            sizes[machine] += max(0, row["UsageData"]["Size"])
    for row in containers:
        if row["State"] == "paused":
            del sizes[row["Labels"].get(MACHINE_LABEL, "")]
    return sizes


def _items(usage: Any, kind: str) -> Sequence[Any]:
    return (usage.get(f"{kind}Usage") or {}).get("Items") or usage.get(f"{kind}s") or ()
