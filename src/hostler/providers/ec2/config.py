"""The EC2 provider's keys."""

import re
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from hostler.providers.access import PRIVATE, AccessOptions
from hostler.providers.cloud_init import UserData
from hostler.providers.clouds import Names
from hostler.providers.ec2 import shapes
from hostler.providers.port import ProviderConfig
from hostler.settings import Secret, Size, Url

GIB = 1024**3
OUR_TAGS = "hostler:"
INSTALLATION_TAG = f"{OUR_TAGS}installation"
HOP_LIMIT = "HttpPutResponseHopLimit"
METADATA = {"HttpEndpoint": "enabled", "HttpTokens": "required"}
PROTECTIONS = ("DisableApiTermination", "DisableApiStop")  # each forbids a termination
_RESERVED = {
    "ImageId": "use `image`",
    "InstanceType": "use `instance_types`",
    "UserData": "use `user_data`",
    "InstanceMarketOptions": "use `market`",
    "InstanceInitiatedShutdownBehavior": "a machine that halts must be terminated",
    **dict.fromkeys(PROTECTIONS, "hostler must be able to delete its machines"),
    **dict.fromkeys(
        (
            "ClientToken",
            "DryRun",
            "LaunchTemplateConfigs",
            "TagSpecifications",
            "TargetCapacitySpecification",
            "Type",
        ),
        "hostler sets it; for tags, use `tags`",
    ),
}


class InstanceOptions(AccessOptions):
    """What the provider sets for all its instances, and a pool may set for its own."""

    image_owners: Names = Field(default=("self",), min_length=1)
    image_filters: dict[str, Names] = Field(default_factory=dict)
    instance_types: Names = Field(default=(), max_length=100)
    market: Literal["on-demand", "spot-first", "spot-only"] = "on-demand"
    subnets: Names = Field(default=(), max_length=100)
    security_groups: Names = ()
    public_ip: bool | None = None
    metadata_for_jobs: bool | None = None
    instance_profile: str | None = Field(default=None, min_length=1)
    key_name: str | None = Field(default=None, min_length=1)
    disk_size: Size | None = None
    encrypted: bool = True
    kms_key: str | None = Field(default=None, min_length=1)
    launch_template: str | None = Field(default=None, min_length=1)
    launch_template_version: str = "$Default"
    tags: dict[str, str] = Field(default_factory=dict)
    user_data: UserData | None = Field(default=None, repr=False)
    template_options: dict[str, Any] = Field(default_factory=dict)
    fleet_options: dict[str, Any] = Field(default_factory=dict)
    # A change in an excluded key replaces no machine.
    private_address: bool = Field(default=False, exclude=True)

    @property
    def names_role(self) -> bool:
        return bool(self.instance_profile or self.template_options.get("IamInstanceProfile"))

    @property
    def names_groups(self) -> bool:
        """Or an interface that was made beforehand, and has its own."""
        given = self.template_options
        first: dict[str, Any] = next(iter(given.get("NetworkInterfaces", ())), {})
        of_template = given.get("SecurityGroupIds") or given.get("SecurityGroups")
        of_interface = first.get("Groups") or first.get("NetworkInterfaceId")
        return bool(self.security_groups or of_template or of_interface)

    @property
    def ssh_sources(self) -> tuple[str, ...]:
        if self.ssh_from is not None:
            return self.ssh_from
        return PRIVATE if self.key_name or self.template_options.get("KeyName") else ()

    @field_validator("subnets", "security_groups")
    @classmethod
    def _ids(cls, ids: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        prefix = "subnet-" if info.field_name == "subnets" else "sg-"
        if not all(re.fullmatch(f"{prefix}[0-9a-f]+", each) for each in ids):
            raise ValueError(f'must be ids, such as "{prefix}0123456789abcdef0"')
        return ids

    @field_validator("disk_size")
    @classmethod
    def _whole_disk(cls, size: int | None) -> int | None:
        if size is not None and size < GIB:
            raise ValueError('must be at least 1GiB; write a unit, as in "50g"')
        return size

    @field_validator("launch_template_version", mode="before")
    @classmethod
    def _version(cls, version: object) -> str:
        text = str(version).strip().lstrip("$").capitalize()
        if not re.fullmatch(r"Default|Latest|[1-9][0-9]*", text):
            raise ValueError('must be a number, "$Default" or "$Latest"')
        return text if text.isdigit() else f"${text}"

    @field_validator("tags")
    @classmethod
    def _tags(cls, tags: dict[str, str]) -> dict[str, str]:
        for key, value in tags.items():
            if key.lower().startswith((OUR_TAGS, "aws:")):
                raise ValueError(f'keys cannot begin with "{OUR_TAGS}" or "aws:"')
            if not 0 < len(key) <= 128 or len(value) > 256:
                raise ValueError("a key has 1 to 128 characters, and a value up to 256")
        return tags

    @field_validator("template_options", "fleet_options")
    @classmethod
    def _passed_through(cls, options: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        for key in options.keys() & _RESERVED.keys():
            raise ValueError(f"cannot set {key}: {_RESERVED[key]}")
        if options:
            for_fleet = info.field_name == "fleet_options"
            shapes.check(options, shapes.FLEET if for_fleet else shapes.TEMPLATE)
        metadata = options.get("MetadataOptions", {})
        if any(metadata.get(key, value) != value for key, value in METADATA.items()):
            raise ValueError("cannot turn off IMDSv2, since the metadata holds the boot script")
        return options


class Ec2Config(ProviderConfig, InstanceOptions):
    region: str | None = None
    profile: str | None = Field(default=None, min_length=1)
    access_key_id: Secret | None = None
    secret_access_key: Secret | None = None
    endpoint: Url | None = None
    request_share: float = Field(default=1.0, ge=0.01, le=100, exclude=True)
    image: str | None = Field(default=None, min_length=1)

    @field_validator("region")
    @classmethod
    def _region(cls, region: str | None) -> str | None:
        if region is not None and not re.fullmatch(r"[a-z-]+-\d+", region := region.lower()):
            raise ValueError('must be a region, such as "eu-west-1", and not a zone')
        return region

    @model_validator(mode="after")
    def _one_identity(self) -> Self:
        if (self.access_key_id is None) != (self.secret_access_key is None):
            raise ValueError("set both access_key_id and secret_access_key, or neither")
        if self.access_key_id and self.profile:
            raise ValueError("set either profile or access_key_id")
        return self
