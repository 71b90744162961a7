"""Build a pool's launch template, and the fleet request for one instance."""

import base64
import hashlib
import json
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import ceil

from hostler.core.sizes import Arch, Size
from hostler.errors import Misconfigured
from hostler.guest.scripts import without_meter, without_optional
from hostler.providers import cloud_init, sizing
from hostler.providers.clouds import merged
from hostler.providers.ec2 import groups, images, instance_types, shapes
from hostler.providers.ec2.api import Api, Json, tag_list
from hostler.providers.ec2.config import GIB, HOP_LIMIT, METADATA, PROTECTIONS, Ec2Config
from hostler.providers.port import MachineRequest

MAX_USER_DATA = 16 * 1024
MAX_TAGS = 50
USUAL_DISK = 30  # GiB. A stock image has 8, which Docker and one job's images fill
_TAGGED = ("instance", "volume", "network-interface")


@dataclass(frozen=True, slots=True)
class Plan:
    """Everything that is resolved once for all of a pool's launches."""

    options: Ec2Config  # with the pool's keys, and what the user's launch template adds to them
    image: Json = field(repr=False)
    zones: Mapping[str, Sequence[str]]  # the subnets in each
    sizes: Sequence[Size]  # of the pool's own types
    owner_tags: Mapping[str, str]
    template: Json = field(repr=False)

    @property
    def template_name(self) -> str:
        """Return a name derived from the content, so a template is made once and never changes."""
        text = json.dumps([self.template, self.owner_tags], sort_keys=True, default=str)
        return f"hostler-{hashlib.sha256(text.encode()).hexdigest()[:24]}"

    def for_image(self) -> "Plan":
        """Return the plan of an instance whose disk outlasts its halt."""
        return replace(self, template=self.template | {"InstanceInitiatedShutdownBehavior": "stop"})

    def types(self, request: MachineRequest) -> Sequence[str]:
        """Return the instance types that the request may get, the most wanted first."""
        return [size.name for size in request.sizes] or self.options.instance_types

    def made(self, request: MachineRequest, launched: Json) -> tuple[Size, Sequence[str]]:
        """Return the size of an entry in a fleet's `Instances`, and the zones that it may be in."""
        chosen = launched.get("LaunchTemplateAndOverrides", {}).get("Overrides", {}) | launched
        name = chosen.get("InstanceType", "")
        size = next((s for s in request.sizes or self.sizes if s.name == name), Size(name))
        of_subnet = [zone for zone, ids in self.zones.items() if chosen.get("SubnetId") in ids]
        zone = chosen.get("AvailabilityZone")
        return size, [zone] if zone else of_subnet or [*self.zones]

    def fleet(self, request: MachineRequest, tags: Mapping[str, str], *, spot: bool) -> Json:
        options = self.options
        market = "spot" if spot else "on-demand"
        # EC2 refuses a fleet that has two subnets in one zone, so they take turns.
        turn = zlib.crc32(request.id.encode())
        places = [
            {"SubnetId": subnets[turn % len(subnets)]} for subnets in self.zones.values()
        ] or [{}]
        kinds: list[Json] = [
            {"InstanceType": name, "Priority": float(rank)}
            for rank, name in enumerate(self.types(request))
        ]
        all_tags = tag_list({"Name": request.id, **options.tags, **tags})
        template = {
            "LaunchTemplateName": self.template_name,
            "Version": "1",
            "LaunchTemplateSpecificationUserData": base64.b64encode(
                user_data(request, options)
            ).decode(),
        }
        common = {"ImageId": self.image["ImageId"], **self._with_root(sizing.to_make(request).disk)}
        overrides = [common | kind | place for kind in kinds or [{}] for place in places]
        strategies = {
            "SpotOptions": {"AllocationStrategy": "price-capacity-optimized"},
            "OnDemandOptions": {"AllocationStrategy": "prioritized" if kinds else "lowest-price"},
        }
        fleet = merged(strategies, options.fleet_options)
        del fleet["OnDemandOptions" if spot else "SpotOptions"]
        return fleet | {
            "Type": "instant",
            "ClientToken": f"{request.id}-{market}",
            "LaunchTemplateConfigs": [
                {"LaunchTemplateSpecification": template, "Overrides": overrides}
            ],
            "TargetCapacitySpecification": {
                "TotalTargetCapacity": 1,
                "DefaultTargetCapacityType": market,
            },
            "TagSpecifications": [
                {"ResourceType": kind, "Tags": all_tags} for kind in ("fleet", *_TAGGED)
            ],
        }

    def _with_root(self, gigabytes: float) -> Json:
        """Return the override for a root volume of this size, so that it needs no new template."""
        if not gigabytes:
            return {}
        if not (root := images.root_volume(self.image)):
            raise Misconfigured("a shape's `disk` needs an image whose root is an EBS volume")
        size = {"Ebs": {"VolumeSize": max(ceil(gigabytes), root["Ebs"].get("VolumeSize", 0))}}
        disks = [
            merged(disk, size) if disk.get("DeviceName") == root["DeviceName"] else disk
            for disk in self.template["BlockDeviceMappings"]
        ]
        return shapes.as_request({"BlockDeviceMappings": disks}, shapes.OVERRIDE)


def user_data(request: MachineRequest, options: Ec2Config) -> bytes:
    def packed(script: str) -> bytes:
        data = cloud_init.user_data(script, options.user_data, options.metadata_for_jobs)
        return cloud_init.within(MAX_USER_DATA, data, may_compress=True)

    unmeasured = without_meter(request.boot_script)
    for script in (request.boot_script, unmeasured):
        with suppress(Misconfigured):
            return packed(script)
    return packed(without_optional(unmeasured))  # a job with no figures or link is better than none


def require_keys(options: Ec2Config) -> None:
    if not options.image:
        raise Misconfigured("set `image` on the provider or on the pool")
    if not options.instance_types and "InstanceRequirements" not in options.template_options:
        raise Misconfigured("set `instance_types` on the provider or `size` on the pool")


async def with_users_template(api: Api, options: Ec2Config) -> Ec2Config:
    if not options.launch_template:
        return options
    return _on_top_of(await _users_template(api, options), options)


async def plan(
    api: Api, options: Ec2Config, owner_tags: Mapping[str, str], arch: Arch, *, dry_run: bool
) -> Plan:
    """Resolve the pool's image and subnets, for its own types or for shapes of this `arch`.

    Unless `dry_run`, also make any needed security group.
    """
    require_keys(options)
    own = [] if arch else await instance_types.named(api, options.instance_types)
    if arch:
        image = await images.for_shape(api, options.image or "", options, arch)
    else:
        architecture = instance_types.architecture_of(own)
        image = await images.find(api, options.image or "", options, architecture)
    zones = await by_zone(api, options.subnets)
    if not options.names_groups:
        interfaces = options.template_options.get("NetworkInterfaces", ())
        subnets = options.subnets or [i["SubnetId"] for i in interfaces if "SubnetId" in i]
        vpc = await groups.vpc_of(api, subnets)
        if ours := await groups.closed_group(
            api, vpc, options.ssh_sources, owner_tags, dry_run=dry_run
        ):
            options = options.model_copy(update={"security_groups": (ours,)})
    template = _template(options, image)
    if arch or options.instance_types:
        template.pop("InstanceRequirements", None)
    return Plan(options, image, zones, [*map(instance_types.size_of, own)], owner_tags, template)


async def by_zone(api: Api, subnets: tuple[str, ...]) -> dict[str, list[str]]:
    if not subnets:
        return {}
    found = (await api.call("describe_subnets", SubnetIds=[*subnets]))["Subnets"]
    zones: dict[str, list[str]] = {}
    for subnet in sorted(found, key=lambda each: subnets.index(each["SubnetId"])):
        zones.setdefault(subnet["AvailabilityZone"], []).append(subnet["SubnetId"])
    return zones


async def _users_template(api: Api, options: Ec2Config) -> Json:
    name = options.launch_template or ""
    key = "LaunchTemplateId" if name.startswith("lt-") else "LaunchTemplateName"
    version = options.launch_template_version
    which: Json = {key: name, "Versions": [version]}
    try:
        reply = await api.call("describe_launch_template_versions", **which)
    except Misconfigured as error:
        raise Misconfigured(f'the launch template "{name}": {error}') from None
    if not reply["LaunchTemplateVersions"]:
        raise Misconfigured(f'the launch template "{name}" has no version {version}')
    return shapes.as_request(
        reply["LaunchTemplateVersions"][0]["LaunchTemplateData"], shapes.TEMPLATE
    )


def _on_top_of(template: Json, options: Ec2Config) -> Ec2Config:
    """Return the options with the user's launch template merged in beneath them.

    A fleet cannot override all that hostler must, so that template is copied into hostler's own.
    """
    tags = {
        tag["Key"]: tag.get("Value", "")
        for entry in template.pop("TagSpecifications", ())
        if entry["ResourceType"] in _TAGGED
        for tag in entry["Tags"]
    }
    image, kind, own = (template.pop(key, "") for key in ("ImageId", "InstanceType", "UserData"))
    for key in ("InstanceMarketOptions", *PROTECTIONS):
        template.pop(key, None)
    if options.user_data is None:
        try:
            own = cloud_init.as_text(base64.b64decode(own))
        except ValueError as error:
            raise Misconfigured(f"the launch template's user data {error}") from None
    return options.model_copy(
        update={
            "image": options.image or image,
            "instance_types": options.instance_types or ((kind,) if kind else ()),
            "user_data": own if options.user_data is None else options.user_data,
            "tags": tags | options.tags,
            "template_options": merged(template, options.template_options),
        }
    )


def _template(options: Ec2Config, image: Json) -> Json:
    ours: Json = {
        "InstanceInitiatedShutdownBehavior": "terminate",
        "MetadataOptions": METADATA,
    }
    data = merged(options.template_options, ours)
    if options.key_name:
        data["KeyName"] = options.key_name
    if profile := options.instance_profile:
        data["IamInstanceProfile"] = {"Arn" if profile.startswith("arn:") else "Name": profile}
    if not options.metadata_for_jobs:
        data.pop("IamInstanceProfile", None)
        data["MetadataOptions"] = data["MetadataOptions"] | {HOP_LIMIT: 1}  # not for containers
    if disks := _disks(options, image):
        data["BlockDeviceMappings"] = disks
    ids = list(options.security_groups or data.get("SecurityGroupIds", ()))
    if options.security_groups:
        data.pop("SecurityGroups", None)
    if options.public_ip is None and not data.get("NetworkInterfaces"):
        return data | ({"SecurityGroupIds": ids} if ids else {})
    # With an interface, EC2 takes security groups only as part of it.
    data.pop("SecurityGroupIds", None)
    first, *others = (
        each if "NetworkInterfaceId" in each else each | {"DeleteOnTermination": True}
        for each in data.get("NetworkInterfaces") or [{}]
    )
    first = {"DeviceIndex": 0, **first}
    if ids:
        first["Groups"] = ids
    if "Groups" in first:  # an interface with none would join the VPC's default group
        shared = {"Groups": first["Groups"]}
        others = [each if "NetworkInterfaceId" in each else shared | each for each in others]
    if options.public_ip is not None:
        first["AssociatePublicIpAddress"] = options.public_ip
    if options.subnets:
        first.pop("SubnetId", None)
    return data | {"NetworkInterfaces": [first, *others]}


def _disks(options: Ec2Config, image: Json) -> list[Json]:
    """Return the block devices.

    Every EBS volume goes with its instance, whatever the image says.
    """
    root = image.get("RootDeviceName", "")
    in_image = {m["DeviceName"]: m["Ebs"] for m in image["BlockDeviceMappings"] if "Ebs" in m}
    disks: dict[str, Json] = {name: {"DeviceName": name, "Ebs": {}} for name in in_image}
    if root in in_image and in_image[root].get("VolumeType") in (None, "gp2", "standard"):
        disks[root]["Ebs"]["VolumeType"] = "gp3"  # cheaper and faster
    for given in options.template_options.get("BlockDeviceMappings", ()):
        name = given.get("DeviceName", "")
        disks[name] = merged(disks.get(name, {}), given) if "Ebs" in given else given
    ours: Json = {"DeleteOnTermination": True}
    if options.encrypted or options.kms_key:
        ours |= {"Encrypted": True} | ({"KmsKeyId": options.kms_key} if options.kms_key else {})
    result = {name: merged(d, {"Ebs": ours}) if "Ebs" in d else d for name, d in disks.items()}
    if options.disk_size:
        size = -(-options.disk_size // GIB)
        if root not in in_image or "Ebs" not in result[root]:
            raise Misconfigured("`disk_size` needs an image whose root is an EBS volume")
        if size < (least := in_image[root].get("VolumeSize", 0)):
            raise Misconfigured(f"`disk_size` is under the {least} GiB of the image")
        result[root]["Ebs"]["VolumeSize"] = size
    elif root in in_image and "Ebs" in result[root]:
        usual = max(USUAL_DISK, in_image[root].get("VolumeSize", 0))
        result[root]["Ebs"].setdefault("VolumeSize", usual)
    return list(result.values())
