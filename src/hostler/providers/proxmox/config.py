"""The Proxmox provider's keys."""

import re
from typing import Any

from pydantic import Field, SecretStr, field_validator, model_validator

from hostler.errors import Misconfigured
from hostler.providers.checking import passable
from hostler.providers.cloud_init import UserData
from hostler.providers.clouds import Names
from hostler.providers.port import ProviderConfig
from hostler.settings import FilePath, Secret, Settings, Size, Url, parse_size
from hostler.util.addresses import is_in_clear

MIB, GIB = 1024**2, 1024**3
MIN_SIZE = 64 * MIB
API_PATH = "/api2/json"
_RESERVED = {
    **dict.fromkeys(("name", "description"), "it marks the VM as hostler's"),
    **dict.fromkeys(("cores", "sockets", "vcpus"), "use `cpus`"),
    **dict.fromkeys(("protection", "template", "lock"), "hostler could not delete the VM"),
    **dict.fromkeys(("delete", "revert", "digest"), "it is no setting of a VM"),
    "memory": "use `memory`",
    "onboot": "a machine that has stopped is deleted",
}


def parse_vm_size(size: str) -> dict[str, int]:
    """Return the options that a pool's `size`, such as "4cpu-8g", stands for."""
    found = re.fullmatch(r"([1-9]\d{0,3})v?cpus?-(\d{1,6}(?:\.\d{1,3})?[mgt]i?b?)", size.lower())
    if not found or (memory := parse_size(found[2])) < MIN_SIZE:
        raise Misconfigured(f'`size` must be CPUs and memory, like "4cpu-8g", not "{size[:60]}"')
    return {"cpus": int(found[1]), "memory": memory}


class VmOptions(Settings):
    """What the provider sets for all its VMs, and a pool may set for its own."""

    nodes: Names = ()
    """The nodes that machines may run on. Default: every node that can clone the template."""
    cpus: int | None = Field(default=None, ge=1, le=8192)
    """The number of virtual CPUs. A pool's `size` replaces it. Default: the template's."""
    memory: Size | None = None
    """The memory, such as `"8g"`. A pool's `size` replaces it. Default: the template's."""
    disk: Size = 32 * GIB
    """The boot disk grows to this size, if the template's is smaller. Default: `"32g"`."""
    full_clone: bool = False
    """Copy the template's disks for each machine. It is slow, and is for storage that has no linked
    clones, such as plain LVM."""
    user_data: UserData | None = Field(default=None, repr=False)
    """Your own cloud-init data, or `"file:PATH"`. hostler adds its boot script beside it."""
    create_options: dict[str, str | int | float] = Field(default_factory=dict, repr=False)
    """Any other setting of a VM, as `qm set` names it, such as `{ tags = "ci" }`."""

    @field_validator("memory", "disk")
    @classmethod
    def _has_a_unit(cls, size: int | None) -> int | None:
        if size is not None and size < MIN_SIZE:
            raise ValueError('must be at least 64MiB; write a unit, as in "8g"')
        return size

    @field_validator("create_options")
    @classmethod
    def _leaves_the_vm_ours(cls, options: dict[str, Any]) -> dict[str, Any]:
        return passable(options, _RESERVED)


class ProxmoxConfig(ProviderConfig, VmOptions):
    # A change in an excluded key replaces no machine.
    endpoint: Url = Field(exclude=True)
    """The address of any node of the cluster, such as `"https://pve1.example.org:8006"`."""
    token: Secret
    """An API token, as `USER@REALM!NAME=SECRET`."""
    ca_file: FilePath | None = Field(default=None, exclude=True)
    """The path of a copy of the cluster's `/etc/pve/pve-root-ca.pem`, or of another private CA."""
    fingerprint: str | None = Field(default=None, exclude=True)
    """The SHA-256 fingerprint of the endpoint's certificate. hostler then accepts that certificate
    and no other."""
    resource_pool: str = Field(pattern=r"^[\w.-]+(/[\w.-]+){0,2}$")
    """The Proxmox pool that the VMs join, on which the token has its privileges."""
    seed_storage: str = Field(pattern=r"^[A-Za-z][\w.-]*$")
    """A storage for ISO images, which holds each machine's boot data."""
    image: str | None = Field(default=None, min_length=1, coerce_numbers_to_str=True)
    """The name or id of the template, for pools that set no `image`."""
    memory_overcommit: float = Field(default=1.0, ge=0.1, le=10, exclude=True)
    """hostler fills a node up to its memory times this factor."""

    @field_validator("endpoint")
    @classmethod
    def _encrypted(cls, endpoint: str) -> str:
        if is_in_clear(endpoint):
            raise ValueError('must begin with "https://"')
        return endpoint.removesuffix(API_PATH)

    @field_validator("token")
    @classmethod
    def _whole_token(cls, token: SecretStr) -> SecretStr:
        text = token.get_secret_value().removeprefix("PVEAPIToken=")
        if not re.fullmatch(r"\S+@[\w.-]+![\w.-]+=[!-~]+", text):
            raise ValueError("must be the token's id and its secret, as USER@REALM!NAME=SECRET")
        return SecretStr(text)

    @field_validator("fingerprint")
    @classmethod
    def _sha256(cls, fingerprint: str | None) -> str | None:
        digits = fingerprint and fingerprint.strip().replace(":", "").lower()
        if digits is not None and not re.fullmatch(r"[0-9a-f]{64}", digits):
            raise ValueError("must be 32 hexadecimal pairs, as `pvenode cert info` prints them")
        return digits

    @model_validator(mode="after")
    def _one_way_to_trust(self) -> "ProxmoxConfig":
        if self.fingerprint and self.ca_file:
            raise ValueError("set `ca_file` or `fingerprint`, not both")
        return self
