"""The OpenStack provider's keys."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from hostler.providers.access import AccessOptions
from hostler.providers.checking import passable
from hostler.providers.cloud_init import UserData
from hostler.providers.port import ProviderConfig
from hostler.settings import Duration, FilePath, Secret, Size, Url

GIB = 1024**3
DISKS = "block_device_mapping_v2"
LEAST_MICROVERSION = 52  # the first to take tags at create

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
    zone: Name | None = None
    security_groups: tuple[Name, ...] = ()
    metadata_for_jobs: bool = False
    key_name: Name | None = None
    user_data: UserData | None = Field(default=None, repr=False)
    volume_size: Size | None = None
    volume_type: Name | None = None
    volume_zone: Name | None = None
    suspend_by: Literal["stop", "suspend", "shelve"] = "stop"
    create_options: dict[str, Any] = Field(default_factory=dict, repr=False)
    volume_options: dict[str, Any] = Field(default_factory=dict, repr=False)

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
    clouds_file: FilePath | None = None
    auth_url: Url | None = None
    application_credential_id: Name | None = None
    application_credential_secret: Secret | None = None
    region: Name | None = None
    ca_file: FilePath | None = None
    image: Name | None = None
    flavor: Name | None = None
    microversion: str = f"2.{LEAST_MICROVERSION}"
    # A change in an excluded key replaces no machine.
    concurrency: int = Field(default=16, ge=1, le=256, exclude=True)
    timeout: Duration = Field(default=60.0, gt=0, exclude=True)
    volume_timeout: Duration = Field(default=600.0, gt=0, exclude=True)

    @field_validator("microversion", mode="before")
    @classmethod
    def _new_enough(cls, version: object) -> object:
        # A bare 2.90 would be read as 2.9.
        match = isinstance(version, str) and re.fullmatch(r"2\.([1-9]\d{1,2})", version)
        if not match or int(match[1]) < LEAST_MICROVERSION:
            raise ValueError(f'must be "2.{LEAST_MICROVERSION}" or later, in quotes')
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
