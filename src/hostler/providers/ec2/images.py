"""Resolve a pool's `image` to an AMI of the right architecture."""

import re
from contextlib import suppress

from hostler.core.sizes import Arch
from hostler.errors import Misconfigured
from hostler.providers.ec2.api import Api, Json, filters, tag_of
from hostler.providers.ec2.config import IMAGE_TAG, InstanceOptions
from hostler.providers.ec2.faults import code_of

_PARAMETER = re.compile(r"(?:resolve:)?ssm:(.+)|(/.+|arn:[\w-]+:ssm:.+)")
_AMI = re.compile(r"ami-[0-9a-f]+")
ARCHITECTURES: dict[Arch, str] = {"x64": "x86_64", "arm64": "arm64"}
# AWS's public parameters come in pairs, whose paths differ in one of these words.
_WORDS = {"x86_64": ("amd64", "x86_64"), "arm64": ("arm64",)}
_WORD = re.compile(r"\b(amd64|x86_64|arm64)\b")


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


async def for_shape(api: Api, image: str, options: InstanceOptions, arch: Arch) -> Json:
    """Find the image for a shape's architecture, which may not be the one that its path names."""
    architecture = ARCHITECTURES[arch]
    if "/aws/service/" in image:
        for twin in (_WORD.sub(word, image) for word in _WORDS[architecture]):
            with suppress(Misconfigured):
                return await find(api, twin, options, architecture)
    return await find(api, image, options, architecture)


async def by_arch(api: Api, image: str, options: InstanceOptions) -> dict[Arch, Json]:
    """Return the image's AMI for each architecture that has one. Raise if none has."""
    found, errors = {}, []
    for arch in ARCHITECTURES:
        try:
            found[arch] = await for_shape(api, image, options, arch)
        except Misconfigured as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return found


def root_volume(image: Json) -> Json | None:
    """Return the mapping of the image's root, or None if that is not an EBS volume."""
    volumes = (each for each in image["BlockDeviceMappings"] if "Ebs" in each)
    return next(
        (each for each in volumes if each["DeviceName"] == image.get("RootDeviceName")), None
    )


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
    named = await api.pages("describe_images", "Images", Owners=owners, Filters=filters(wanted))
    found: list[Json] = [each for each in named if not tag_of(each, IMAGE_TAG)]  # not baked ones
    if not found:
        raise Misconfigured(
            f'no image named "{name}" for {architecture or "any architecture"} '
            f"is owned by {' or '.join(owners)}; see `image_owners` and `image_filters`"
        )
    return max(found, key=lambda image: (image["CreationDate"], image["Name"]))
