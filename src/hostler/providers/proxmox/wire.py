"""The fields that hostler reads of Proxmox VE's replies."""

import re
from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import BaseModel, ConfigDict

from hostler.settings import parse_size

T = TypeVar("T")

_DRIVE = re.compile(r"(ide|sata|scsi|virtio|efidisk|tpmstate)\d+")


class Answer(BaseModel, Generic[T]):
    data: T


class Refusal(BaseModel):
    errors: dict[str, str] = {}  # by parameter


class Task(BaseModel):
    status: str = ""
    exitstatus: str = ""
    type: str = ""
    endtime: int | None = None  # only in a list of tasks


class Resource(BaseModel):
    """A node, a VM, or a storage on one node.

    A VM's id and node are fresh. All else lags by seconds, and is missing at first.
    """

    type: str
    node: str = ""
    status: str = ""
    vmid: int = 0
    name: str = ""
    storage: str = ""
    content: str = ""
    shared: bool = False
    mem: int = 0
    maxmem: int = 0  # a node's is shown only with Sys.Audit
    maxcpu: float = 0
    disk: int = 0
    maxdisk: int = 0


class Status(BaseModel):
    """A VM as its own node shows it, with no lag."""

    vmid: int
    name: str = ""
    status: str
    lock: str = ""
    template: bool = False


class Volume(BaseModel):
    volid: str


class Pool(BaseModel):
    poolid: str


def properties(value: str) -> dict[str, str]:
    """Parse "first,key=value,…". A first part that has no key gets the key ""."""
    pairs = (part.partition("=") for part in value.split(","))
    return dict((key, text) if equals else ("", key) for key, equals, text in pairs)


@dataclass(frozen=True, slots=True)
class Drive:
    key: str  # such as "scsi0"
    volume: str  # "STORAGE:NAME", or "none"
    is_cdrom: bool
    size: int

    @property
    def storage(self) -> str:
        return self.volume.partition(":")[0] if ":" in self.volume else ""

    @property
    def is_cloud_init(self) -> bool:
        return re.search(r"[:/](vm-\d+-)?cloudinit(\.\w+)?$", self.volume) is not None


class VmConfig(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    name: str = ""
    description: str = ""
    lock: str = ""
    template: bool = False
    protection: bool = False
    memory: str = "512"  # in MiB
    balloon: int = 0
    cores: int = 1
    sockets: int = 1
    vcpus: int = 0
    scsihw: str = "lsi"
    boot: str = ""
    arch: str = "x86_64"

    @property
    def memory_bytes(self) -> int:
        parts = properties(self.memory)
        return int(parts.get("") or parts.get("current") or 512) * 1024**2

    @property
    def drives(self) -> list[Drive]:
        return [
            Drive(
                key,
                parts.get("") or parts.get("file") or parts.get("volume", ""),
                parts.get("media") == "cdrom",
                parse_size(parts.get("size", 0)),
            )
            for key, parts in self._devices(_DRIVE)
        ]

    @property
    def networks(self) -> list[str]:
        """Return the bridge of each network card, followed by "/TAG" if it has a VLAN."""
        cards = (parts for _, parts in self._devices(re.compile(r"net\d+")) if "bridge" in parts)
        return ["/".join(filter(None, (card["bridge"], card.get("tag")))) for card in cards]

    def _devices(self, keys: re.Pattern[str]) -> list[tuple[str, dict[str, str]]]:
        settings = sorted((self.model_extra or {}).items())
        return [(key, properties(str(value))) for key, value in settings if keys.fullmatch(key)]
