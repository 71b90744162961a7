"""The EC2 provider's keys."""

import re
from typing import Any, ClassVar, Literal, Self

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
IMAGE_TAG = f"{OUR_TAGS}image"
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
    """The accounts whose AMIs an `image` name may match."""
    image_filters: dict[str, Names] = Field(default_factory=dict)
    """Further filters for an `image` name, such as `{ "tag:stage" = "stable" }`."""
    instance_types: Names = Field(default=(), max_length=100)
    """Up to 100 instance types of one architecture. On-demand launches try them in order, and spot
    launches choose by price and capacity. Default: the pool's `size`, or the launch template's
    type."""
    shape_types: Names | None = Field(default=None, max_length=100, exclude=True)
    """The instance types that shapes may get besides the pool's own, such as `["m7*", "t3.*"]`.
    Default: the C, M and R families from generation 5, and G and P from 4."""
    market: Literal["on-demand", "spot-first", "spot-only"] = "on-demand"
    """`"on-demand"`, `"spot-first"` (on-demand when a spot launch fails) or `"spot-only"`."""
    subnets: Names = Field(default=(), max_length=100)
    """Up to 100 subnet ids. Each launch offers EC2 one subnet in every zone. Default: those of the
    default VPC."""
    security_groups: Names = ()
    """Security group ids. Default: a group that hostler makes."""
    public_ip: bool | None = None
    """Whether instances get a public address. Default: the subnet's setting."""
    metadata_for_jobs: bool | None = None
    """Let jobs use the metadata service, and so the instance's role and boot data. Default: `true`
    if the pool's own table names a role, else not set."""
    instance_profile: str | None = Field(default=None, min_length=1)
    """The name or ARN of an instance profile. Jobs get its role only with `metadata_for_jobs`."""
    key_name: str | None = Field(default=None, min_length=1)
    """The name of an EC2 key pair."""
    disk_size: Size | None = None
    """The size of the root volume, which is gp3 unless the image asks for a better type. Every EBS
    volume is deleted with its instance. Default: the launch template's, or else 30 GiB, or the
    image's if that is more."""
    encrypted: bool = True
    """Encrypt the root volume."""
    kms_key: str | None = Field(default=None, min_length=1)
    """The KMS key for that encryption. Default: the account's default key."""
    launch_template: str | None = Field(default=None, min_length=1)
    """The name or id of your own launch template. Its settings apply where hostler's keys are
    unset, and it may supply the image, the instance type and `user_data`. Its market options, and
    its protection from stops and termination, are ignored."""
    launch_template_version: str = "$Default"
    """A version number of `launch_template`, `"$Default"` or `"$Latest"`."""
    tags: dict[str, str] = Field(default_factory=dict)
    """Up to 45 tags for instances, volumes, network interfaces, fleets and baked images."""
    user_data: UserData | None = Field(default=None, repr=False)
    """Your own cloud-init data, or `"file:PATH"`. hostler adds its boot script beside it."""
    template_options: dict[str, Any] = Field(default_factory=dict)
    """Any other field of EC2's `RequestLaunchTemplateData`, passed on unchanged."""
    fleet_options: dict[str, Any] = Field(default_factory=dict)
    """Any other field of EC2's `CreateFleet`, passed on unchanged."""
    # A change in an excluded key replaces no machine.
    private_address: bool = Field(default=False, exclude=True)
    """Lease API: give callers the private address, even if the instance has a public one."""

    @property
    def names_role(self) -> bool:
        return bool(self.instance_profile or self.template_options.get("IamInstanceProfile"))

    @property
    def names_groups(self) -> bool:
        """Return whether the config names security groups, or an interface that has its own."""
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
    api_has_prices: ClassVar[bool] = True

    region: str | None = None
    """The AWS region. Default: the one that the AWS SDK finds."""
    profile: str | None = Field(default=None, min_length=1)
    """A profile in `~/.aws/config`, which may assume a role."""
    access_key_id: Secret | None = None
    """An access key's id. With neither this nor `profile`, the AWS SDK looks for credentials in the
    environment, in its files and in the host's role."""
    secret_access_key: Secret | None = None
    """The secret of `access_key_id`."""
    endpoint: Url | None = None
    """One URL for EC2, SSM and the price list. For separate ones, set `AWS_ENDPOINT_URL_EC2`,
    `AWS_ENDPOINT_URL_SSM` and `AWS_ENDPOINT_URL_PRICING`. Default: the region's."""
    request_share: float = Field(default=1.0, ge=0.01, le=100, exclude=True)
    """The multiple of AWS's default API rate limits that hostler may use, from 0.01 to 100."""
    image: str | None = Field(default=None, min_length=1)
    """The image for pools that set no `image`: an AMI id, `ssm:PARAMETER`, or a name pattern.
    Default: the launch template's."""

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
