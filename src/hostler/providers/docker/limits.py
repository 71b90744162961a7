"""Work out the memory, CPU, process and disk limits of each machine. No I/O."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hostler.errors import Misconfigured
from hostler.providers.docker.config import ContainerOptions
from hostler.providers.docker.engine import Capabilities

MIB, GIB = 1024**2, 1024**3
MIN_SLOT_MEMORY = 2 * GIB  # with less, ordinary builds fail
PROCESSES = 4096
DISK = 40 * GIB
OOM_SCORE = 500  # if the host runs short all the same, the kernel takes a job before its servers
LOG = {"Type": "json-file", "Config": {"max-size": "50m"}}
_SHAPE_KEYS = {"cpus": "cpu", "memory": "ram"}
_OTHER_CPU_LIMITS = {"cpuquota", "cpuperiod"}  # the engine refuses these beside ours


@dataclass(frozen=True, slots=True)
class PoolResources:
    """The settings of a pool that bear on its limits."""

    machines: int
    options: ContainerOptions
    slots: int = 1
    shape_keys: Sequence[str] = ()

    def has(self, limit: str) -> bool:
        """Return whether any of its machines may have the limit that this option sets."""
        return getattr(self.options, limit) != 0 or _SHAPE_KEYS.get(limit) in self.shape_keys


@dataclass(frozen=True, slots=True)
class ResourcePlan:
    """Divides one engine's resources among the machines of its pools."""

    capabilities: Capabilities
    pools: Mapping[str, PoolResources]
    cap: int | None  # the provider's `max_machines`
    max_memory: int | None = None  # the provider's

    @property
    def min_slot_memory(self) -> int:
        return min(MIN_SLOT_MEMORY, self._for_jobs)

    @property
    def slot_memory(self) -> int:
        """Return the memory of a slot whose pool sets none: an even part of what is left."""
        sharing = self._largest_sum(lambda pool: pool.slots if pool.options.memory is None else 0)
        even = (self._for_jobs - self._promised(slot_memory=0)) // max(1, sharing)
        return max(even // MIB * MIB, self.min_slot_memory)

    @property
    def capacity(self) -> int:
        """Return the memory that machines share. It is enough for one machine of any pool."""
        limits = (self.memory_limit(pool.options, pool.slots) for pool in self.pools.values())
        return max([self._for_jobs, *limits])

    def memory_limit(self, options: ContainerOptions, slots: int) -> int:
        """Return the memory of a machine with these options, or 0 if it has no limit."""
        host = options.create_options.get("HostConfig", {})
        own = {key.lower(): value for key, value in host.items()}.get("memory")
        return own if isinstance(own, int) else self._memory(options, self.slot_memory, slots)

    @property
    def _for_jobs(self) -> int:
        """Return the engine's memory, less a part that is kept for the host."""
        total = self.capabilities.memory
        return (total - min(total // 2, max(GIB, total // 8))) // MIB * MIB

    def _promised(self, slot_memory: int) -> int:
        """Return the most memory that all machines together may use."""
        return self._largest_sum(lambda pool: self._memory(pool.options, slot_memory, pool.slots))

    def _most_in_use(self) -> int:
        """Return the most memory that the core lets all machines have at once."""
        keys = {key for pool in self.pools.values() for key in pool.shape_keys}
        promised = self._promised(self.slot_memory)
        if not keys and self.max_memory is None:
            return promised
        cap = self.capacity if self.max_memory is None else self.max_memory
        return cap if "ram" in keys else min(cap, promised)

    def _memory(self, options: ContainerOptions, slot_memory: int, slots: int) -> int:
        return (
            min(slot_memory * slots, self._for_jobs) if options.memory is None else options.memory
        )

    def _largest_sum(self, of_a_machine: Callable[[PoolResources], int]) -> int:
        """Return the largest sum of `of_a_machine` over the machines that may exist at once."""
        room, total = self.cap or sum(pool.machines for pool in self.pools.values()), 0
        for pool in sorted(self.pools.values(), key=of_a_machine, reverse=True):
            total += of_a_machine(pool) * min(pool.machines, room)
            room = max(0, room - pool.machines)
        return total

    def check(self) -> None:
        """Raise `Misconfigured` if a pool asks for more memory or CPUs than the engine has."""
        has, problems = self.capabilities, []
        for pool, wanted in self.pools.items():
            options = wanted.options
            if (memory := options.memory or 0) > has.memory:
                problems.append(
                    f"pool {pool} has memory = {in_words(memory)}, "
                    f"but the engine has only {in_words(has.memory)}"
                )
            if (options.cpus or 0) > has.cpus:
                problems.append(
                    f"pool {pool} has cpus = {options.cpus:g}, but the engine has only {has.cpus}"
                )
        if problems:
            raise Misconfigured("; ".join(problems))

    def advice(self) -> Iterator[str]:
        has = self.capabilities
        if unheld := [key for key in has.lacks if any(p.has(key) for p in self.pools.values())]:
            yield (
                f"the engine cannot apply {', '.join(unheld)}, so one job can take all that the "
                "host has; give it those cgroup controllers, which a rootless engine has only by "
                "delegation under cgroup v2"
            )
        if "memory" not in has.lacks and (promised := self._most_in_use()) > has.memory:
            remedy = "`max_machines` or `memory`" if self.max_memory is None else "`max_memory`"
            yield (
                f"its pools' machines may take {in_words(promised)} of memory together, and the "
                f"engine has {in_words(has.memory)}, so jobs that need theirs at once are killed; "
                f"lower {remedy}"
            )

    def limited(
        self, body: Mapping[str, Any], options: ContainerOptions, slot_memory: int, slots: int = 1
    ) -> dict[str, Any]:
        """Return the body of a create, with each limit that `create_options` has not set."""
        has, host = self.capabilities, body["HostConfig"]
        own = {key.lower(): value for key, value in host.items()}
        ours: dict[str, Any] = {"OomScoreAdj": OOM_SCORE}
        memory = own.get("memory", self._memory(options, slot_memory, slots))
        if memory and "memory" not in has.lacks:
            ours |= {"Memory": memory} | ({"MemorySwap": memory} if has.limits_swap else {})
        if "ipcmode" not in own:  # browsers outgrow the engine's 64 MB
            ours["ShmSize"] = (memory or has.memory) // 2
        cpus = _given(options.cpus, max(has.cpus - 1, has.cpus * 0.75))
        if cpus and "cpus" not in has.lacks and not own.keys() & _OTHER_CPU_LIMITS:
            ours["NanoCpus"] = round(cpus * 1e9)
        if "pids_limit" not in has.lacks:
            ours["PidsLimit"] = _given(options.pids_limit, PROCESSES * slots) or -1
        if has.logs_to_json:
            ours["LogConfig"] = LOG
        host = {key: value for key, value in ours.items() if key.lower() not in own} | host
        return {**body, "HostConfig": without_raw_sockets(host)}

    def quota(self, options: ContainerOptions) -> dict[str, Any]:
        """Return the HostConfig keys for a disk quota.

        Only a create shows if the engine has quotas.
        """
        size = _given(options.disk, DISK if self.capabilities.may_have_quotas else 0)
        return {"StorageOpt": {"size": str(size)}} if size else {}


def without_raw_sockets(host: dict[str, Any]) -> dict[str, Any]:
    """Drop the capability NET_RAW, with which a job could answer for another's address."""

    def names_them(capabilities: Sequence[str]) -> bool:
        return any(str(each).upper() in ("NET_RAW", "CAP_NET_RAW", "ALL") for each in capabilities)

    dropped = host.get("CapDrop", ())
    if host.get("Privileged") or names_them([*host.get("CapAdd", ()), *dropped]):
        return host
    return host | {"CapDrop": [*dropped, "NET_RAW"]}


def in_words(size: int) -> str:
    return f"{size / GIB:.1f} GiB" if size >= GIB else f"{size // MIB} MiB"


def _given(value: Any, default: Any) -> Any:
    return default if value is None else value
