"""The OpenStack provider's keys."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from hostler.providers.access import AccessOptions
from hostler.providers.checking import passable
from hostler.providers.cloud_init import UserData
from hostler.providers.clouds import Names
from hostler.providers.port import ProviderConfig
from hostler.settings import Duration, FilePath, Secret, Size, Url

GIB = 1024**3
DISKS = "block_device_mapping_v2"
MIN_MICROVERSION = 52  # the first to take tags at create

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=255)]

_RESERVED = {
    "name": "a server is named after its machine",
    "imageRef": "use `image`",
    "flavorRef": "use `flavor`",
    "user_data": "use `user_data`, which is merged with hostler's",
    **dict.fromkeys(("min_count", "max_count", "return_reservation_id"), "a machine is one server"),
}
_MERGED = {"metadata": dict, "tags": list, DISKS: list}


def _mergeable(options: dict[str, Any]) -> dict[str, Any]:
    for key, kind in _MERGED.items():
        if not isinstance(options.get(key, kind()), kind):
            raise ValueError(f"{key} must be {'a table' if kind is dict else 'a list'}")
    if not all(isinstance(disk, dict) for disk in options.get(DISKS, ())):
        raise ValueError(f"{DISKS} must be a list of tables")
    for mark in (*options.get("metadata", ()), *options.get("tags", ())):
        if str(mark).lower().startswith("hostler-"):
            raise ValueError(f'cannot set {mark}: marks that begin with "hostler-" are reserved')
    return options


class ServerOptions(AccessOptions):
    """What the provider sets for all its servers, and a pool may set for its own."""

    networks: tuple[Name, ...] = ()
    """Names or ids of the networks that each server joins. Default: Nova's choice."""
    zone: Name | None = None
    """The availability zone. For several zones, define a provider for each. Default: Nova's
    choice."""
    security_groups: tuple[Name, ...] = ()
    """Names or ids of security groups. A network without port security takes only `["default"]`,
    and filters nothing. Default: a group that hostler makes."""
    metadata_for_jobs: bool = False
    """Let jobs use the metadata service and the config drive, which hold the boot data."""
    key_name: Name | None = None
    """The name of a key pair."""
    shape_flavors: Names = Field(default=("*",), exclude=True)
    """The flavors that shapes may get besides the pool's own, such as `["c1.*", "g1.large"]`.
    Default: all."""
    user_data: UserData | None = Field(default=None, repr=False)
    """Your own cloud-init data, or `"file:PATH"`. hostler adds its boot script beside it."""
    volume_size: Size | None = None
    """Boot from a new volume of this size, in whole GiB."""
    volume_type: Name | None = None
    """The type of the boot volume. Default: Cinder's choice."""
    volume_zone: Name | None = None
    """The availability zone of the boot volume. Default: Cinder's choice."""
    suspend_by: Literal["stop", "suspend", "shelve"] = "stop"
    """How a server is suspended: `"stop"`, `"suspend"` (which keeps its memory) or `"shelve"`
    (which frees its host)."""
    create_options: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Any other field of a Nova server, or `"os:scheduler_hints"`, passed on unchanged. Metadata,
    tags and block devices are added to hostler's. A volume that Nova makes for such a block device
    is deleted with its server, unless you set `delete_on_termination = false`."""
    volume_options: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Any other field of the Cinder boot volume, passed on unchanged."""

    @field_validator("volume_size")
    @classmethod
    def _whole_gibibytes(cls, size: int | None) -> int | None:
        if size is not None and (not size or size % GIB):
            raise ValueError('must be whole GiB, with the unit, as in "40GiB"')
        return size

    @field_validator("create_options")
    @classmethod
    def _leaves_the_server_ours(cls, options: dict[str, Any]) -> dict[str, Any]:
        return _mergeable(passable(options, _RESERVED))

    @field_validator("volume_options")
    @classmethod
    def _leaves_the_volume_ours(cls, options: dict[str, Any]) -> dict[str, Any]:
        reserved = dict.fromkeys(("name", "size", "imageRef"), "hostler sets it")
        return _mergeable(passable(options, reserved))


class OpenStackConfig(ProviderConfig, ServerOptions):
    cloud: Name | None = None
    """The name of an entry in `clouds.yaml`, with any login method of openstacksdk. Default:
    `OS_CLOUD`."""
    clouds_file: FilePath | None = None
    """The path of `clouds.yaml`. A `secure.yaml` beside it is read too. Default: openstacksdk's
    usual paths, and the `OS_` variables."""
    auth_url: Url | None = None
    """Keystone's URL, to log in with an application credential and no `clouds.yaml`."""
    application_credential_id: Name | None = None
    """The id of that application credential."""
    application_credential_secret: Secret | None = None
    """The secret of that application credential."""
    region: Name | None = None
    """The region. Default: the one in `clouds.yaml`."""
    ca_file: FilePath | None = None
    """The path of the cloud's CA certificate. Default: the one in `clouds.yaml`."""
    image: Name | None = None
    """The name or id of the image for pools that set no `image`. Of several with one name, hostler
    takes the newest active one. A community or hidden image needs its id."""
    flavor: Name | None = None
    """The name or id of the flavor for pools that set no `size`."""
    microversion: str = f"2.{MIN_MICROVERSION}"
    """Nova's API microversion. Raise it for `create_options` that need a later one."""
    # A change in an excluded key replaces no machine.
    concurrency: int = Field(default=16, ge=1, le=256, exclude=True)
    """The most API calls of one kind at once."""
    timeout: Duration = Field(default=60.0, gt=0, exclude=True)
    """The time limit of one request."""
    volume_timeout: Duration = Field(default=600.0, gt=0, exclude=True)
    """How long Cinder may take to copy the image to a boot volume. This time also counts towards
    the pool's `boot_timeout`."""

    @field_validator("microversion", mode="before")
    @classmethod
    def _new_enough(cls, version: object) -> object:
        # A bare 2.90 would be read as 2.9.
        match = isinstance(version, str) and re.fullmatch(r"2\.([1-9]\d{1,2})", version)
        if not match or int(match[1]) < MIN_MICROVERSION:
            raise ValueError(f'must be "2.{MIN_MICROVERSION}" or later, in quotes')
        return version

    @model_validator(mode="after")
    def _one_way_to_log_in(self) -> Self:
        keys = ("auth_url", "application_credential_id", "application_credential_secret")
        missing = [key for key in keys if getattr(self, key) is None]
        if len(missing) < len(keys):
            if self.cloud or self.clouds_file:
                raise ValueError("set `cloud` and `clouds_file`, or `auth_url`, but not both")
            if missing:
                raise ValueError(f"an application credential also needs {' and '.join(missing)}")
        return self
