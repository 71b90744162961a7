"""Turn an instance's metadata service off and on. Nothing on the instance can undo that."""

import asyncio

from hostler.errors import Misconfigured, Unavailable
from hostler.providers.ec2.api import Api, Json
from hostler.providers.ec2.faults import code_of
from hostler.providers.ec2.instances import Instances
from hostler.util.retries import delays

PAUSES = tuple(delays(0.25, 4, times=8))  # between looks at a change that is pending


def is_off(instance: Json) -> bool:
    return bool(instance.get("MetadataOptions", {}).get("HttpEndpoint") == "disabled")


async def turn_off(api: Api, instances: Instances, machine_id: str, ref: str) -> None:
    """Turn the service off, and return once EC2 has applied the change."""
    await _set(api, ref, "disabled")
    for pause in PAUSES:
        await asyncio.sleep(pause)
        instance = await instances.find.ask(machine_id) or {}
        if is_off(instance) and instance["MetadataOptions"].get("State") == "applied":
            return
    raise Unavailable(f"EC2 has not applied the change to {machine_id} yet")


async def turn_on(api: Api, ref: str) -> None:
    await _set(api, ref, "enabled")


async def prove_permission(api: Api, ref: str) -> None:
    await _set(api, ref, "disabled", DryRun=True)


async def _set(api: Api, ref: str, endpoint: str, **more: bool) -> None:
    options = {"InstanceId": ref, "HttpEndpoint": endpoint}
    try:
        await api.call("modify_instance_metadata_options", "ec2", **options, **more)
    except Misconfigured as error:
        if code_of(error) == "UnauthorizedOperation":
            raise Misconfigured(
                "hostler needs the permission ec2:ModifyInstanceMetadataOptions to keep the boot "
                "data from jobs; add it to the policy, or set metadata_for_jobs = true"
            ) from None
        if code_of(error) != "DryRunOperation":
            raise
