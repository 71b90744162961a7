"""Resolve a pool's `image` to an AMI of the right architecture."""

import re
from collections.abc import Sequence

from hostler.errors import Misconfigured
from hostler.providers.ec2.api import Api, Json, filters, tag_of
from hostler.providers.ec2.config import IMAGE_TAG, InstanceOptions
from hostler.providers.ec2.faults import code_of

_PARAMETER = re.compile(r"(?:resolve:)?ssm:(.+)|(/.+|arn:[\w-]+:ssm:.+)")
_AMI = re.compile(r"ami-[0-9a-f]+")


async def architecture_of(api: Api, instance_types: Sequence[str]) -> str | None:
    """Return the one architecture of these instance types, or None if there are no types."""
    if not instance_types:
        return None
    reply = await api.call("describe_instance_types", InstanceTypes=list(instance_types))
    by_architecture = {
        architecture: each["InstanceType"]
        for each in reply["InstanceTypes"]
        for architecture in each["ProcessorInfo"]["SupportedArchitectures"]
        if architecture != "i386"
    }
    if len(by_architecture) > 1:
        mixed = " and ".join(f"{name} is {arch}" for arch, name in sorted(by_architecture.items()))
        raise Misconfigured(f"{mixed}; give each architecture a pool of its own")
    return next(iter(by_architecture), None)


async def find(api: Api, image: str, options: InstanceOptions, architecture: str | None) -> Json:
    if parameter := _PARAMETER.fullmatch(image):
        found = await _by_id(api, await _read_parameter(api, parameter[1] or parameter[2]))
    elif _AMI.fullmatch(image):
        found = await _by_id(api, image)
    else:
        found = await _newest(api, image, options, architecture)
    if architecture and found["Architecture"] != architecture:
        raise Misconfigured(
            f'the image "{image}" is for {found["Architecture"]}, '
            f"and the instance types are {architecture}"
        )
    return found


async def _read_parameter(api: Api, name: str) -> str:
    try:
        value = str((await api.call("get_parameter", "ssm", Name=name))["Parameter"]["Value"])
    except Misconfigured as error:
        if code_of(error) == "ParameterNotFound":
            raise Misconfigured(f'the image\'s SSM parameter "{name}" does not exist') from None
        raise
    if not _AMI.fullmatch(value.strip()):
        raise Misconfigured(f'the SSM parameter "{name}" does not hold the id of an AMI')
    return value.strip()


async def _by_id(api: Api, ami: str) -> Json:
    try:
        found: list[Json] = (await api.call("describe_images", ImageIds=[ami]))["Images"]
    except Misconfigured as error:
        if not code_of(error).startswith("InvalidAMIID."):
            raise
        found = []
    if not found:
        raise Misconfigured(f'no image "{ami}" is in this region, or shared with this account')
    if found[0]["State"] != "available":
        raise Misconfigured(f'the image "{ami}" is {found[0]["State"]}')
    return found[0]


async def _newest(api: Api, name: str, options: InstanceOptions, architecture: str | None) -> Json:
    wanted = {"name": [name], "state": ["available"], **options.image_filters}
    if architecture:
        wanted["architecture"] = [architecture]
    # Always with owners: anybody can publish an image under any name.
    owners = list(options.image_owners)
    found = await api.pages("describe_images", "Images", Owners=owners, Filters=filters(wanted))
    found = [each for each in found if not tag_of(each, IMAGE_TAG)]  # baked from such an image
    if not found:
        raise Misconfigured(
            f'no image named "{name}" for {architecture or "any architecture"} '
            f"is owned by {' or '.join(owners)}; see `image_owners` and `image_filters`"
        )
    return max(found, key=lambda image: (image["CreationDate"], image["Name"]))
