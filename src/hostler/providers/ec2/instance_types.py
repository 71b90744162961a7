"""Read instance types and their sizes."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress

from hostler.core.sizes import Size
from hostler.errors import AdapterError, Misconfigured
from hostler.providers import sizing
from hostler.providers.ec2.api import Api, Json, filters

# Burstable types are left out because a long build uses up their credits, and the rest because
# they are priced for their disks or their networks.
_USUAL_FAMILIES = ("c*", "m*", "r*", "g*", "p*")
# EC2's own CurrentGeneration is false for some of the best buys, such as m6i, r7g and g5.
_OLD = re.compile(r"[cmr][1-4]\D|[gp][1-3]\D")
_OTHER_ACCELERATORS = ("FpgaInfo", "InferenceAcceleratorInfo", "MediaAcceleratorInfo", "NeuronInfo")


async def named(api: Api, names: Sequence[str]) -> list[Json]:
    """Return these types, in this order."""
    if not names:
        return []
    reply = await api.call("describe_instance_types", InstanceTypes=list(names))
    found = {each["InstanceType"]: each for each in reply["InstanceTypes"]}
    return [found[name] for name in names if name in found]


async def for_shapes(api: Api, patterns: Sequence[str] | None) -> list[Json]:
    """Return the region's virtual types that match, or the usual ones if there are no patterns."""
    if patterns is not None and not patterns:
        return []
    wanted = {"instance-type": [*map(str.lower, patterns or _USUAL_FAMILIES)]}
    found = await api.pages("describe_instance_types", "InstanceTypes", Filters=filters(wanted))
    return [each for each in found if _is_plain(each) and (patterns or _is_usual(each))]


async def offered_in(api: Api, zones: Collection[str]) -> set[str] | None:
    """Return the names of the types that any of the zones has, or None if that is not known."""
    if zones:
        with suppress(AdapterError):  # a fleet passes over a type that its zones lack
            found = await api.pages(
                "describe_instance_type_offerings",
                "InstanceTypeOfferings",
                LocationType="availability-zone",
                Filters=filters({"location": zones}),
            )
            return {each["InstanceType"] for each in found}
    return None


def architecture_of(kinds: Sequence[Json]) -> str | None:
    """Return the one architecture of these instance types, or None if there are no types."""
    by_architecture = {
        architecture: each["InstanceType"]
        for each in kinds
        for architecture in each["ProcessorInfo"]["SupportedArchitectures"]
        if architecture != "i386"
    }
    if len(by_architecture) > 1:
        mixed = " and ".join(f"{name} is {arch}" for arch, name in sorted(by_architecture.items()))
        raise Misconfigured(f"{mixed}; give each architecture a pool of its own")
    return next(iter(by_architecture), None)


def size_of(kind: Json) -> Size:
    return Size(
        kind["InstanceType"],
        cpu=kind["VCpuInfo"]["DefaultVCpus"],
        ram=kind["MemoryInfo"]["SizeInMiB"] / 1024,
        arch=sizing.arch_of(architecture_of([kind]) or ""),
        gpu=sum(each.get("Count", 0) for each in _gpus(kind)),
    )


def _gpus(kind: Json) -> Sequence[Json]:
    return kind.get("GpuInfo", {}).get("Gpus") or ()


def _is_plain(kind: Json) -> bool:
    """Return whether the type is virtual, and has no accelerator but whole GPUs."""
    if kind.get("BareMetal") or any(kind.get(key) for key in _OTHER_ACCELERATORS):
        return False
    return all(gpu.get("Count") for gpu in _gpus(kind))


def _is_usual(kind: Json) -> bool:
    """Return whether the type is recent, and any GPU of it is one that usual drivers serve."""
    makers = {gpu.get("Manufacturer") for gpu in _gpus(kind)}
    return makers <= {"NVIDIA"} and not _OLD.match(kind["InstanceType"])
